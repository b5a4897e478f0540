--- LuaSocket's client sockets, for TCP and Unix streams.
local Stream = require "tidewheel.compat.stream"
local common = require "tidewheel.compat.common"
local timeouts = require "tidewheel.compat.luasocket.timeouts"

---The methods are all in one table, because ssl.https copies them with `pairs`.
---@class tw.CompatTcp: tw.CompatTimed
---@field stream? tw.CompatStream
---@field unix? boolean
local Tcp = { settimeout = timeouts.set, gettimeout = timeouts.get }

local tcp = { methods = Tcp }

local function phrase(problem) return problem == "connection reset by peer" and "closed" or problem end

---@async
function Tcp:connect(host, port)
  if self.stream then return nil, "already connected" end
  local address = self.unix and "unix:" .. host or common.address(host, port)
  local stream, problem = Stream.connect(address, timeouts.once(self))
  if not stream then return nil, problem end
  self.stream = stream
  return 1
end

---@async
function Tcp:receive(pattern, prefix)
  prefix = prefix or ""
  if not self.stream then return nil, "closed", prefix end
  local count = tonumber(pattern)
  if count and count > 0 then pattern = math.max(count - #prefix, 0) end
  local bytes, problem, partial = self.stream:receive(pattern, timeouts.patience(self))
  if not bytes then return nil, phrase(problem), prefix .. partial end
  if bytes == "" and pattern == "*a" then return nil, "closed", prefix end
  return prefix .. bytes
end

---@async
---@return integer? last # the index of the last byte that was sent
---@return string? phrase
---@return integer? last
function Tcp:send(data, first, last)
  if type(data) ~= "string" and type(data) ~= "number" then
    error(("bad argument #1 to 'send' (string expected, got %s)"):format(type(data)), 2)
  end
  data, first = tostring(data), first or 1
  local skipped = math.max(first < 0 and #data + first or first - 1, 0)
  local bytes = (first ~= 1 or last) and data:sub(first, last) or data
  if not self.stream then return nil, "closed", skipped end
  local sent, problem = self.stream:send(bytes, timeouts.once(self))
  if not sent then return nil, phrase(problem), skipped end
  return skipped + #bytes
end

function Tcp:close()
  if self.stream then self.stream:close() end
  self.stream = nil
  return 1
end

function Tcp:shutdown(side)
  if side == nil or side == "both" then return Tcp.close(self) end
  if side == "send" and self.stream then self.stream.conn:shutdown() end
  return 1
end

function Tcp:dirty() return self.stream ~= nil and self.stream:unread() > 0 end

function Tcp:getstats()
  return self.stream and self.stream.received or 0, self.stream and self.stream.sent or 0
end

function Tcp:getpeername()
  if not self.stream then return nil, "closed" end
  return tcp.split(self.stream.conn:peer())
end

function Tcp:getfamily() return select(3, Tcp.getpeername(self)) == "inet6" and "inet6" or "inet4" end

---Tidewheel tunes its own sockets, so an option is accepted and has no effect.
function Tcp:setoption() return 1 end

for name, remedy in pairs {
  bind = "serve with tw.listen",
  listen = "serve with tw.listen",
  accept = "serve with tw.listen",
  getfd = "wait with socket.select",
  setfd = "make a connection of a descriptor with tw.adopt",
  getoption = "it tunes its own sockets",
  setstats = "count the bytes yourself",
  getsockname = "a connection knows only its peer",
} do
  Tcp[name] = common.lacking("LuaSocket's " .. name, remedy)
end

---@param address string
---@return string host
---@return integer? port
---@return string? family
function tcp.split(address)
  local bracket, host, port = address:match "^(%[?)(.-)%]?:(%d+)$"
  if not host then return address end
  return host, math.tointeger(port), bracket == "" and "inet" or "inet6"
end

---The metatable for sockets with these methods. Libraries look for `name` in `tostring`.
---@param name string
---@param methods table
---@return metatable
function tcp.class(name, methods)
  return { __name = name, __index = methods, __close = methods.close }
end

tcp.CLASS = tcp.class("tcp{client}", Tcp)

---@return tw.CompatTcp
function tcp.new() return setmetatable({}, tcp.CLASS) end

---@return tw.CompatTcp
function tcp.unix() return setmetatable({ unix = true }, tcp.CLASS) end

return tcp
