--- `ngx.socket`: OpenResty's cosockets.
local Datagrams = require "tidewheel.compat.datagrams"
local Stream = require "tidewheel.compat.stream"
local common = require "tidewheel.compat.common"
local pool = require "tidewheel.compat.ngx.pool"

local TIMEOUT, KEEPALIVE, POOL_SIZE = 60000, 60000, 30 -- OpenResty's defaults

local socket = {}

---What `lua_ssl_trusted_certificate` is to nginx: a PEM file. By default, the system's.
---@type string?
socket.trusted_certificate = nil

local function gather(data, pieces)
  local kind = type(data)
  if kind == "table" then
    for _, part in ipairs(data) do
      gather(part, pieces)
    end
  elseif kind == "string" or kind == "number" then
    pieces[#pieces + 1] = data
  else
    error(("bad argument #1 to 'send' (strings or lists of them expected, got %s)"):format(kind), 0)
  end
  return pieces
end

local function flatten(data)
  return type(data) == "string" and data or table.concat(gather(data, {}))
end

---To OpenResty, 0 asks for the default.
local function timeout(ms)
  return assert(tonumber(ms), "bad timeout value") > 0 and tonumber(ms) or TIMEOUT
end

---@class tw.Cosocket
---@field link? tw.CompatKept # while it is connected
---@field pool string
---@field pool_size? integer
---@field connect_timeout number
---@field send_timeout number
---@field patience tw.CompatPatience # for reads
local Tcp = {}

function Tcp:settimeouts(connect, send, read)
  local read_timeout = timeout(read)
  self.connect_timeout, self.send_timeout = timeout(connect), timeout(send)
  self.patience = function() return read_timeout end
end

function Tcp:settimeout(ms) self:settimeouts(ms, ms, ms) end

function Tcp:close()
  if not self.link then return nil, "closed" end
  self.link.stream:close()
  self.link = nil
  return 1
end

local refuse_backlog = common.lacking("connect's backlog", "limit the callers with tw.semaphore")

---@async
function Tcp:connect(host, port, options)
  local is_unix = type(host) == "string" and host:find "^unix:"
  local address = is_unix and host or common.address(host, port)
  options = (is_unix and type(port) == "table" and port) or options or {}
  if options.backlog then refuse_backlog() end
  self:close()
  self.pool, self.pool_size = tostring(options.pool or address), options.pool_size
  self.link = pool.take(self.pool)
  if self.link then
    self.link.reuses = self.link.reuses + 1
    return 1
  end
  local stream, problem = Stream.connect(address, self.connect_timeout)
  if not stream then return nil, problem end
  self.link = { stream = stream, reuses = 0 }
  return 1
end

---@async
function Tcp:sslhandshake(_, name, verify)
  local link = self.link
  if not link then return nil, "closed" end
  local wanted = verify and (name or true) or nil
  if not link.stream.conn:is_secure() then
    local options = { host = name, verify = verify and true or false }
    options.ca = verify and socket.trusted_certificate or nil
    local secured, problem = link.stream:start_tls(options, self.connect_timeout)
    if not secured then return self:fail(problem) end
    link.verified = wanted
  elseif wanted and wanted ~= link.verified then
    return self:fail "the pooled connection was not verified for this name (give it its own pool)"
  end
  return true -- sessions resume by themselves, so there is none to hand over
end

---@package
function Tcp:fail(problem, partial)
  self:close()
  return nil, problem, partial
end

---A read that times out may be tried again. Any other failure closes the socket.
---@param self tw.Cosocket
local function outcome(self, bytes, problem, partial)
  if bytes then return bytes end
  if problem == "timeout" then return nil, problem, partial end
  return self:fail(problem, partial)
end

---@async
function Tcp:send(data)
  if not self.link then return nil, "closed" end
  local bytes = flatten(data)
  local sent, problem = self.link.stream:send(bytes, self.send_timeout)
  if not sent then return self:fail(problem) end
  return #bytes
end

---@async
function Tcp:receive(pattern)
  if not self.link then return nil, "closed" end
  return outcome(self, self.link.stream:receive(pattern, self.patience))
end

---@async
function Tcp:receiveany(max)
  if not self.link then return nil, "closed" end
  if not (tonumber(max) and max >= 1) then error("bad argument #1 to 'receiveany' (bad max)", 2) end
  return outcome(self, self.link.stream:read_some(math.floor(max), self.patience))
end

---Returns a reader of the text up to `mark`. Given a size, the reader returns that text in pieces,
---and then nil once.
function Tcp:receiveuntil(mark, options)
  if mark == "" then return nil, "pattern is empty" end
  local ending, has_ended = options and options.inclusive and mark or "", false
  ---@async
  return function(size)
    if has_ended then
      has_ended = false
      return nil, nil, nil
    end
    if not self.link then return nil, "closed" end
    size = size and size > 0 and math.floor(size) or nil
    local bytes, found, partial = self.link.stream:read_until(mark, self.patience, size)
    if not bytes then return outcome(self, nil, found, partial) end
    has_ended = found and size ~= nil
    return found and bytes .. ending or bytes
  end
end

---@async
function Tcp:setkeepalive(ms, size)
  local link = self.link
  if not link then return nil, "closed" end
  if link.stream.conn:unsent() > 0 then
    local flushed, problem = link.stream:flush(self.send_timeout)
    if not flushed then return self:fail(problem) end
  end
  if link.stream:is_busy() then return nil, "socket busy" end
  if link.stream:unread() > 0 then return self:fail "unread data in buffer" end
  if link.stream.conn:is_closed() then return self:fail "closed" end
  self.link = nil
  pool.put(self.pool, link, self.pool_size or size or POOL_SIZE, ms ~= 0 and (ms or KEEPALIVE))
  return 1
end

function Tcp:getreusedtimes()
  if not self.link then return nil, "closed" end
  return self.link.reuses
end

function Tcp:shutdown()
  if not self.link then return nil, "closed" end
  self.link.stream.conn:shutdown()
  return 1
end

---Tidewheel tunes its own sockets, so an option is accepted and has no effect.
function Tcp:setoption() return true end

Tcp.bind = common.lacking("a cosocket's bind", "the system chooses the source address")
Tcp.getoption = common.lacking("a cosocket's getoption", "it tunes its own sockets")
Tcp.setclientcert =
  common.lacking("setclientcert", "give tls.cert to tw.connect or the HTTP client")

local TCP = { __name = "cosocket", __index = Tcp, __close = Tcp.close }

---@return tw.Cosocket
function socket.tcp()
  local self = setmetatable({}, TCP)
  self:settimeout(TIMEOUT)
  return self
end

socket.stream = socket.tcp

---@async
function socket.connect(...)
  local self = socket.tcp()
  local connected, problem = self:connect(...)
  return connected and self, problem
end

---@class tw.UdpCosocket
---@field datagrams? tw.CompatDatagrams
---@field timeout? number
local Udp = {}

function Udp:settimeout(ms) self.timeout = timeout(ms) end

function Udp:close()
  if not self.datagrams then return nil, "closed" end
  self.datagrams:close()
  self.datagrams = nil
  return 1
end

---@async
function Udp:setpeername(host, port)
  self:close()
  local datagrams, problem = Datagrams.open(nil, common.address(host, port))
  self.datagrams = datagrams
  return datagrams and 1, problem
end

---@async
function Udp:send(data)
  if not self.datagrams then return nil, "closed" end
  local sent, problem = self.datagrams:send(flatten(data))
  return sent and 1, problem
end

---@async
function Udp:receive(size)
  if not self.datagrams then return nil, "closed" end
  local data, problem = self.datagrams:receive(size, self.timeout or TIMEOUT)
  return data, not data and problem or nil
end

local UDP = { __name = "cosocket", __index = Udp, __close = Udp.close }

---@return tw.UdpCosocket
function socket.udp() return setmetatable({}, UDP) end

return socket
