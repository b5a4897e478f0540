--- The servers that may feed this one.
local networks = require "tidewheel.networks"
local wildmat = require "tidewheel.core.wildmat"

local peers = {}

---A peer is known by its address, its login or both.
---@class tw.nntp.Peer
---@field name string
---@field has_address? fun(address: string): boolean
---@field user? string
---@field groups string # a wildmat for those that it may feed

local KEYS = { address = true, user = true, groups = true }

---@return tw.nntp.Peer
local function check(name, peer)
  local where = ("peers[%q]"):format(tostring(name))
  if type(name) ~= "string" or type(peer) ~= "table" or not (peer.address or peer.user) then
    error(where .. " must be a name with a table that has address, user or both", 0)
  end
  for key in pairs(peer) do
    if not KEYS[key] then error(("%s.%s is not address, user or groups"):format(where, key), 0) end
  end
  local groups = peer.groups or "*"
  if type(groups) ~= "string" or groups:find "%s" or not wildmat.is_valid(groups) then
    error(where .. '.groups must be a wildmat such as "lists.*"', 0)
  end
  local has_address = peer.address and networks.matcher(peer.address)
  return { name = name, has_address = has_address, user = peer.user, groups = groups }
end

---Makes the function that says which peer a connection is: the first by name that it fits.
---Raises on a mistake.
---@param options table<string, table>
---@return fun(conn: tw.Nntp): tw.nntp.Peer?
function peers.finder(options)
  local list = {}
  for name, peer in pairs(options) do
    list[#list + 1] = check(name, peer)
  end
  table.sort(list, function(a, b) return a.name < b.name end)

  return function(conn)
    for _, peer in ipairs(list) do
      local address_fits = not peer.has_address or peer.has_address(conn:peer())
      if address_fits and (not peer.user or peer.user == conn.user) then return peer end
    end
  end
end

return peers
