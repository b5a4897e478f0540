--- A connection with the reads that LuaSocket and OpenResty share. A read that fails returns a
--- phrase and what it had taken so far.
local common = require "tidewheel.compat.common"
local tw = require "tidewheel"

local PIECE = 64 * 1024
local SHARED = "two fibers are using one socket, so it has been closed "
  .. "(give each fiber its own client, or guard this one with tw.mutex)"

---@class tw.CompatStream
---@field conn tw.Connection
---@field sent integer
---@field received integer
---@field package input string # taken from the connection, and unread from `at` on
---@field package at integer
---@field package reading boolean
---@field package writing boolean
local Stream = {}
Stream.__index = Stream

---Gives the time that one wait may take, in milliseconds, or nil for no limit.
---@alias tw.CompatPatience fun(): number?

---The stream owns the connection from the first, so that the collector closes it after any error.
---@async
---@param stream tw.CompatStream
local function dial(stream, address)
  local conn, problem, code = tw.connect(address, { timeout = false })
  stream.conn = conn or false --[[@as tw.Connection]]
  return conn, problem, code
end

---@async
---@param address string
---@param ms? number
---@return tw.CompatStream? stream
---@return string? phrase
function Stream.connect(address, ms)
  local stream = setmetatable({
    conn = false,
    sent = 0,
    received = 0,
    input = "",
    at = 1,
    reading = false,
    writing = false,
  }, Stream)
  local conn, problem = common.within(ms, dial, stream, address)
  if not conn then return nil, problem end
  conn:set_timeouts { idle = false } -- the libraries have timeouts of their own
  return stream, nil
end

function Stream:close()
  if self.conn then self.conn:close() end
end

Stream.__gc = Stream.close -- libraries leave a socket to the collector when they raise

---Blocking code could share a client safely. Here each fiber would get the other's replies.
---@param stream tw.CompatStream
local function refuse_sharing(stream)
  stream:abort()
  error(SHARED, 0)
end

function Stream:abort()
  self.input, self.at = "", 1
  self.conn:abort()
end

---A library that is cancelled stops in mid-exchange, and its next request would get the reply to
---this one. So the connection does not survive a cancellation.
---@async
---@param stream tw.CompatStream
---@param side "reading"|"writing"
local function wait(stream, side, ms, method, argument)
  if stream[side] then refuse_sharing(stream) end
  stream[side] = true
  local ok, result, problem = pcall(common.within, ms, method, stream.conn, argument)
  stream[side] = false
  if ok then return result, problem end
  stream:abort()
  error(result, 0)
end

function Stream:is_busy() return self.reading or self.writing end

---@return integer # the bytes that a read can have without waiting
function Stream:unread() return #self.input - self.at + 1 + self.conn:unread() end

---Adds the next piece to the unread input.
---@async
---@param stream tw.CompatStream
---@param patience tw.CompatPatience
local function fill(stream, patience)
  local conn = stream.conn
  local ms = conn:unread() == 0 and patience() or nil
  local piece, problem = wait(stream, "reading", ms, conn.read_some, PIECE)
  if not piece then return nil, problem end
  stream.input, stream.at = stream.input:sub(stream.at) .. piece, 1
  stream.received = stream.received + #piece
  return true
end

---@param stream tw.CompatStream
local function take(stream, count)
  local at = stream.at
  local bytes = stream.input:sub(at, at + math.min(count, #stream.input) - 1)
  stream.at = at + #bytes
  return bytes
end

---Up to `max` bytes, and at least one.
---@async
---@param max integer
---@param patience tw.CompatPatience
---@return string? bytes
---@return string? phrase
function Stream:read_some(max, patience)
  if self.reading then refuse_sharing(self) end
  if self.at > #self.input then
    local filled, problem = fill(self, patience)
    if not filled then return nil, problem end
  end
  return take(self, max)
end

---@async
---@param count integer
---@param patience tw.CompatPatience
---@return string? bytes
---@return string? phrase
---@return string? partial
function Stream:read(count, patience)
  if not self.reading and count <= #self.input - self.at + 1 then return take(self, count) end
  local pieces = {}
  while count > 0 do
    local piece, problem = self:read_some(count, patience)
    if not piece then return nil, problem, table.concat(pieces) end
    pieces[#pieces + 1], count = piece, count - #piece
  end
  return table.concat(pieces)
end

---The bytes before `mark`, which is skipped. Given `max`, it stops there if the mark comes later.
---@async
---@param mark string
---@param patience tw.CompatPatience
---@param max? integer
---@return string? bytes
---@return any found # a boolean, or the phrase
---@return string? partial
function Stream:read_until(mark, patience, max)
  if self.reading then refuse_sharing(self) end
  local pieces, room = nil, max or math.maxinteger
  while true do
    local start = self.input:find(mark, self.at, true)
    -- Without the mark, the last bytes stay unread: they may be the start of it.
    local before = math.max((start or #self.input - #mark + 2) - self.at, 0)
    local piece, found = take(self, math.min(before, room)), start ~= nil and before <= room
    room = room - #piece
    if found then self.at = self.at + #mark end
    if found or room == 0 then return pieces and table.concat(pieces) .. piece or piece, found end
    pieces = pieces or {}
    pieces[#pieces + 1] = piece
    local filled, problem = fill(self, patience)
    if not filled then return nil, problem, table.concat(pieces) .. take(self, #mark) end
  end
end

local function without_returns(text) return text:find("\r", 1, true) and text:gsub("\r", "") or text end

---What `receive` does in both libraries: a count of bytes, "*l" for a line without any CR, or
---"*a" for everything up to the end of input.
---@async
---@param pattern? integer|string
---@param patience tw.CompatPatience
---@return string? bytes
---@return string? phrase
---@return string? partial
function Stream:receive(pattern, patience)
  local count = tonumber(pattern)
  if count and count >= 0 then return self:read(math.floor(count), patience) end
  local kind = pattern == nil and "*l" or tostring(pattern):sub(1, 2)
  if kind == "*l" then
    local line, problem, partial = self:read_until("\n", patience)
    if line then return without_returns(line) end
    return nil, problem, without_returns(partial)
  end
  if kind ~= "*a" then
    error(
      ([[bad argument #1 to 'receive' (a count, "*l" or "*a" expected, got %s)]]):format(pattern),
      3
    )
  end
  local _, problem, all = self:read(math.maxinteger, patience)
  if problem == "closed" and not self.conn:is_closed() then return all end
  return nil, problem, all
end

---@async
---@param ms? number
---@return true? ok
---@return string? phrase
function Stream:flush(ms)
  return wait(self, "writing", ms, function(conn) return conn:flush() end)
end

---Queues all of `bytes` or none. The time limit is on the wait for earlier output to leave.
---@async
---@param bytes string
---@param ms? number
---@return true? ok
---@return string? phrase
function Stream:send(bytes, ms)
  local ok, problem = true, nil ---@type true?, string?
  if self.conn:unsent() > PIECE then
    ok, problem = self:flush(ms)
  end
  if ok then
    ok, problem = wait(self, "writing", nil, self.conn.write, bytes)
  end
  if not ok then return nil, problem end
  self.sent = self.sent + #bytes
  return true
end

---@async
---@param options tw.TlsOptions
---@param ms? number
---@return true? ok
---@return string? phrase
function Stream:start_tls(options, ms)
  self.input, self.at = "", 1 -- what came in clear must not pass for part of the session
  return wait(self, "reading", ms, self.conn.start_tls, options)
end

return Stream
