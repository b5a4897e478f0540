--- Host names, resolved as every other program on the system resolves them.
local core = require "tidewheel.core"
local lookup = require "tidewheel.core.lookup"

local names = {}

---The address that each outgoing connection was asked for, where that had a name in it. It is
---not a field, since a connection's first field costs it a table.
---@type table<tw.Connection, string>
names.dialled = setmetatable({}, { __mode = "k" })

---@async
---@param name string
---@return string[]? hosts # IP addresses, best first
---@return string? message
---@return string? code
function names.resolve(name) return lookup.hosts(name) end

---What is no name is left for the socket calls, which take it or say what is wrong with it.
---@param address any
---@return string? name
---@return string? port
function names.split(address)
  if type(address) ~= "string" or address:find "^unix:" then return nil end
  local name, port = address:match "^([%w_.-]+):(%d+)$"
  if name and not name:find "^[%d.]+$" and tonumber(port) <= 65535 then return name, port end
end

---The numeric addresses that "host:port" stands for, best first.
---@param address string
---@param blocking? boolean
---@return string[]? addresses
---@return string? message
---@return string? code
function names.expand(address, blocking)
  local name, port = names.split(address)
  if not name then return { address } end
  local hosts, problem, code = lookup.hosts(name, blocking)
  if not hosts then return nil, problem, code end
  local addresses = {}
  for i, host in ipairs(hosts) do
    addresses[i] = (host:find ":" and "[%s]:%s" or "%s:%s"):format(host, port)
  end
  return addresses
end

---One address, for where there is no trying them in turn: IPv4 if there is one, or IPv6 if that
---is preferred. Outside a fiber, as before `tw.run`, the lookup blocks.
---@param address string
---@param prefer_v6? boolean
---@return string? address
---@return string? message
---@return string? code
function names.pick(address, prefer_v6)
  local addresses, problem, code = names.expand(address, not core.current())
  if not addresses or not addresses[2] then return addresses and addresses[1], problem, code end
  for _, candidate in ipairs(addresses) do
    if (candidate:find "^%[" ~= nil) == (prefer_v6 or false) then return candidate end
  end
  return addresses[1]
end

return names
