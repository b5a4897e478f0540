--- Reading an HTTP/1.1 request body: by length or in chunks (RFC 9112 sections 6 and 7).
local reply = require "tidewheel.http.server.reply"
local tw = require "tidewheel"
local wire = require "tidewheel.core.http"

local PIECE = 64 * 1024
local WHOLE_PIECE = 16 * 1024 * 1024
local MAX_SKIPPED = 64 * 1024 -- past this, a new connection is cheaper than reading on

local GONE = "the request is over, and its body is gone"

---@class tw.Http1Body: tw.BodySource
---@field conn tw.Connection
---@field limits table<string, any>
---@field chunked boolean
---@field left integer # of the body, or of the current chunk
---@field announced integer # all that the client has said is coming
---@field withheld boolean # the client waits for 100 Continue
---@field waited number # milliseconds spent waiting for it
---@field in_chunk? boolean # a CRLF comes before the next size line
---@field in_trailers? boolean
---@field done? boolean
---@field abandoned? boolean
local Body = {}
Body.__index = Body

---@param conn tw.Connection
---@param length integer # -1 if chunked
---@param withheld boolean
---@param limits? table # the connection's
---@return tw.Http1Body
function Body.new(conn, length, withheld, limits)
  local left = length > 0 and length or 0
  local body = {
    conn = conn,
    limits = limits or conn["tw.limits"],
    chunked = length < 0,
    left = left,
    announced = left,
    withheld = withheld,
    waited = 0,
    done = false,
  }
  return setmetatable(body, Body)
end

---@param status integer
function Body:fail(status)
  self.failure = status
  reply.fail(status)
end

---Calls `read(conn, ...)`. The client may stall for body_timeout at a time, and must keep up
---min_body_rate overall once that first allowance is used.
---@async
function Body:await(read, ...)
  local conn, limits = self.conn, self.limits
  local began = tw.now()
  while true do
    local unread, allowance = conn:unread(), limits.body_timeout or nil
    if allowance and limits.min_body_rate > 0 then
      local earned = (self.announced - self.left + unread) * 1000 / limits.min_body_rate
      allowance = allowance + math.min(earned - self.waited, 0)
    end
    local result, more, _, timeout =
      tw.within(allowance and math.max(allowance, 1), read, conn, ...)
    local now = tw.now()
    self.waited, began = self.waited + now - began, now
    if not timeout then return result or self:fail(math.type(more) and more or 400), more end
    if conn:unread() == unread or allowance < limits.body_timeout then self:fail(408) end
  end
end

---Sends the 100 Continue that the client may be waiting for.
---@async
function Body:invite()
  if self.withheld then self.conn:write "HTTP/1.1 100 Continue\r\n\r\n" end
  self.withheld = false
end

---Each part is marked as done once read, so that a cancelled read can be tried again.
---@async
---@return string? data # of chunks that had come whole
function Body:next_chunk()
  local limits = self.limits
  if not self.in_trailers then
    local data, size =
      self:await(wire.read_chunks, limits.max_chunk_line, self.in_chunk, limits.lenient)
    self.left, self.in_chunk, self.in_trailers = size or 0, true, size == 0
    self.announced = self.announced + #data
    self.announced = self.announced + math.min(self.left, math.maxinteger - self.announced)
    if data ~= "" then return data end
  end
  if self.in_trailers then
    local max_fields = limits.max_fields or math.maxinteger
    self:await(wire.skip_trailers, limits.max_head, max_fields, limits.lenient)
    self.done = true
  end
end

---Up to `size` bytes of data, or with `whole` all of them.
---@async
---@param size integer
---@param whole? boolean
---@return string
function Body:take(size, whole)
  local conn = self.conn
  return conn:unread() >= size and conn:read(size)
    or self:await(whole and conn.read or conn.read_some, size)
end

---@async
---@param max_body number
---@param whole? boolean # the caller keeps every piece, so fewer and larger ones are better
---@return string?
function Body:read(max_body, whole)
  if self.done then return nil end
  if self.abandoned then error(GONE, 2) end
  if self.failure then self:fail(self.failure) end
  if self.withheld and self.announced <= max_body then self:invite() end
  local piece = self.left == 0 and self.chunked and self:next_chunk() or nil
  if self.announced > max_body then self:fail(413) end
  if piece or self.done then return piece end

  local left, most = self.left, whole and WHOLE_PIECE or PIECE
  piece = self:take(left < most and left or most, whole)
  self.left = self.left - #piece
  self.done = self.left == 0 and not self.chunked
  return piece
end

---False if the connection cannot go on after the reply, because of what is left unread.
---@return boolean
function Body:skippable()
  return self.done or not (self.failure or self.withheld or self.left > MAX_SKIPPED)
end

---@async
local function discard(body)
  local max = body.announced - body.left + MAX_SKIPPED
  repeat
  until not body:read(max)
end

---Ends the request: reads what the app left, so that it cannot pass for the next request.
---@async
---@param reusable boolean # false if the connection is to close anyway
---@return boolean reusable
function Body:finish(reusable)
  if self.done then return reusable end
  reusable = reusable and self:skippable() and pcall(discard, self)
  self.done, self.abandoned = false, true
  return reusable
end

---A body that came whole with its head, so that the connection has no more of it.
---@class tw.ArrivedBody: tw.Http1Body
---@field text string
local Arrived = setmetatable({ left = 0, announced = 0, failure = false, abandoned = false }, Body)
Arrived.__index = Arrived

---@param text string
---@return tw.ArrivedBody
function Body.arrived(text) return setmetatable({ text = text, done = false }, Arrived) end

---@param max_body number
---@return string?
function Arrived:read(max_body)
  if self.done then return nil end
  if self.abandoned then error(GONE, 2) end
  local text = self.text
  if self.failure or #text > max_body then self:fail(413) end
  self.done = true
  return text ~= "" and text or nil
end

return Body
