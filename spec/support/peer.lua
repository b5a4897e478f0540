--- The other end of a connection, on LuaSocket and LuaSec so that it shares no stream code with
--- what it tests. It takes bytes from the kernel only when asked. Its waits park the fiber.
local socket = require "socket"
local ssl = require "ssl"
local tw = require "tidewheel"
local unix = require "socket.unix"

local peer = {}

local PASSING = { timeout = true, wantread = true, wantwrite = true, closed = true }

local Peer = {}
Peer.__index = Peer

---Adopts a connected LuaSocket object.
function peer.wrap(sock)
  sock:settimeout(0)
  if tostring(sock):match "^tcp" then sock:setoption("tcp-nodelay", true) end
  return setmetatable({ socket = sock, input = "" }, Peer)
end

---Connects to "host:port", "[host]:port" or "unix:path": peer | nil, message.
function peer.connect(address)
  local path = address:match "^unix:(.*)"
  local sock = path and unix.stream() or socket.tcp()
  sock:settimeout(5)
  local host, port = address:match "^%[?(.-)%]?:(%d+)$"
  local connected, problem = sock:connect(path or host, port)
  if connected then return peer.wrap(sock) end
  sock:close()
  return nil, problem
end

function Peer:getfd() return self.socket:getfd() end

---Waits if `problem` means "would block", and says whether it did.
function Peer:retry(problem, on_timeout)
  local waits = { timeout = on_timeout, wantread = tw.await_read, wantwrite = tw.await_write }
  return waits[problem] and waits[problem](self) == 1
end

---After a fatal TLS error, LuaSec's next call would spin for ever, so it is not made.
local function transfer(self, method, ...)
  if self.broken then return nil, self.broken, method == "send" and 0 or "" end
  local result, problem, partial = self.socket[method](self.socket, ...)
  if problem and not PASSING[problem] then self.broken = problem end
  return result, problem, partial
end

---Sends everything: true | nil, message.
function Peer:write(...)
  local data, sent = table.concat { ... }, 0
  while true do
    local done, problem, last = transfer(self, "send", data, sent + 1)
    if done then return true end
    sent = last
    if not self:retry(problem, tw.await_write) then return nil, problem end
  end
end

---Whatever has come, up to `max` bytes | nil, message.
function Peer:read_some(max)
  max = max or 1 << 18
  while self.input == "" do
    local data, problem, partial = transfer(self, "receive", max)
    self.input = data or partial
    if self.input == "" and not self:retry(problem, tw.await_read) then return nil, problem end
  end
  local data = self.input:sub(1, max)
  self.input = self.input:sub(max + 1)
  return data
end

---Exactly `size` bytes; fails if the input ends first.
function Peer:read(size)
  local pieces, missing = {}, size
  while missing > 0 do
    local piece = self:read_some(math.min(missing, 1 << 18))
    if not piece then error(("input ended %d bytes short of %d"):format(missing, size), 2) end
    pieces[#pieces + 1], missing = piece, missing - #piece
  end
  return table.concat(pieces)
end

---The next line without its CRLF, or nil if the input ends first. A bare LF ends no line.
function Peer:read_line()
  local text = ""
  while true do
    local piece = self:read_some(1024)
    text = text .. (piece or "")
    local stop = text:find("\r\n", 1, true)
    if stop or not piece then
      self.input = text:sub(stop and stop + 2 or 1) .. self.input
      return stop and text:sub(1, stop - 1)
    end
  end
end

---Everything up to the end of input, be that a FIN or a reset.
function Peer:read_all()
  local pieces = {}
  repeat
    local piece = self:read_some()
    pieces[#pieces + 1] = piece
  until not piece
  return table.concat(pieces)
end

---Sends a line and returns the line that answers it.
function Peer:ask(line)
  assert(self:write(line, "\r\n"))
  return self:read_line()
end

---Whether nothing arrives, not even the end of input, for `ms`.
function Peer:is_silent(ms)
  return self.input == "" and not self.socket:dirty() and tw.await_read(self, ms or 30) == -1
end

---Writes `text` a byte at a time, `ms` apart, until a write fails. Returns the bytes sent.
function Peer:trickle(text, ms)
  for i = 1, #text do
    if not self:write(text:sub(i, i)) then return i - 1 end
    tw.await_sleep(ms)
  end
  return #text
end

---Shakes hands. `params` are LuaSec's, by default those of a client that checks nothing.
function Peer:start_tls(params)
  params = params or {}
  params.mode, params.protocol = params.mode or "client", params.protocol or "any"
  self.socket = assert(ssl.wrap(self.socket, params))
  self.socket:settimeout(0)
  while true do
    local done, problem = self.socket:dohandshake()
    if done then return true end
    if not self:retry(problem) then return nil, problem end
  end
end

---Sends FIN and goes on reading.
function Peer:shutdown() assert(self.socket:shutdown "send") end

---Closes with RST.
function Peer:reset()
  assert(self.socket:setoption("linger", { on = true, timeout = 0 }))
  self:close()
end

function Peer:close() self.socket:close() end
Peer.__close = Peer.close

return peer
