--- The servers that may feed this one.
local Rights = require "tidewheel.nntp.rights"
local schema = require "tidewheel.schema"
local tw = require "tidewheel"

local peers = {}

---A peer is known by its address, its login or both.
---@class tw.nntp.Peer
---@field name string
---@field has_address? fun(address: string): boolean
---@field user? string
---@field groups string # a wildmat for those that it may feed

local function check_address(list)
  local ok, problem = pcall(tw.networks, list)
  return ok and list or nil, ("is wrong: %s"):format(problem)
end

peers.SCHEMA = schema.map {
  of = schema.record {
    fields = {
      address = schema.either {
        of = { schema.string(), schema.list { of = schema.string() } },
        check = check_address,
      },
      user = schema.string(),
      groups = schema.derive(Rights.WILDMAT, { default = "*" }),
    },
    check = function(peer)
      return (peer.address or peer.user) and peer, "needs address, user or both"
    end,
  },
}

---Makes the function that says which peer a connection is: the first by name that it fits.
---@param options table<string, table>
---@return fun(conn: tw.Nntp): tw.nntp.Peer?
function peers.finder(options)
  local list = {}
  for name, peer in pairs(options) do
    local has_address = peer.address and tw.networks(peer.address)
    list[#list + 1] = schema.merge(peer, { name = name, has_address = has_address })
  end
  table.sort(list, function(a, b) return a.name < b.name end)

  return function(conn)
    for _, peer in ipairs(list) do
      local address_fits = not peer.has_address or peer.has_address(conn:peer())
      if address_fits and (not peer.user or peer.user == conn["tw.user"]) then return peer end
    end
  end
end

return peers
