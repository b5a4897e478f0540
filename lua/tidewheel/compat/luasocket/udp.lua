--- LuaSocket's UDP sockets.
local Datagrams = require "tidewheel.compat.datagrams"
local common = require "tidewheel.compat.common"
local tcp = require "tidewheel.compat.luasocket.tcp"
local timeouts = require "tidewheel.compat.luasocket.timeouts"

---@class tw.CompatUdp: tw.CompatTimed
---@field datagrams? tw.CompatDatagrams
---@field bound? string
local Udp = { settimeout = timeouts.set, gettimeout = timeouts.get }

function Udp:close()
  if self.datagrams then self.datagrams:close() end
  self.datagrams = nil
  return 1
end

---@async
---@param socket tw.CompatUdp
local function reopen(socket, address, peer)
  socket:close()
  local datagrams, problem = Datagrams.open(address, peer)
  if not datagrams then return nil, problem end
  socket.datagrams = datagrams
  return 1
end

---@async
function Udp:setsockname(host, port)
  self.bound = common.address(host == "*" and "0.0.0.0" or host, port)
  return reopen(self, self.bound)
end

---@async
function Udp:setpeername(host, port)
  return reopen(self, self.bound, host ~= "*" and common.address(host, port) or nil)
end

function Udp:getsockname()
  if not self.datagrams then return nil, "closed" end
  return tcp.split(self.datagrams.udp.address)
end

---@async
function Udp:sendto(data, host, port)
  if host and not self.datagrams then
    local opened, problem = reopen(self, host:find ":" and "[::]:0" or nil)
    if not opened then return nil, problem end
  end
  if not self.datagrams then return nil, "closed" end
  local sent, problem = self.datagrams:send(data, host and common.address(host, port))
  return sent and #data, problem
end

---@async
function Udp:send(data) return self:sendto(data) end

---@async
function Udp:receivefrom(size)
  if not self.datagrams then return nil, "closed" end
  local data, sender = self.datagrams:receive(size, timeouts.once(self))
  if not data then return nil, sender end
  local host, port = tcp.split(sender)
  return data, host, port
end

---@async
function Udp:receive(size)
  local data, problem = self:receivefrom(size)
  return data, not data and problem or nil
end

for _, name in ipairs { "setoption", "getoption", "getfd", "getpeername", "getfamily" } do
  Udp[name] = common.lacking("LuaSocket's udp:" .. name, "use tw.udp")
end

local CLASS = tcp.class("udp{socket}", Udp)

---@return tw.CompatUdp
return function() return setmetatable({}, CLASS) end
