--- The HTTP/2 server (RFC 9113), which an HTTP/1.1 connection becomes: a fiber to each request.
local Body = require "tidewheel.http.server.body"
local access = require "tidewheel.http.server.access"
local exchange = require "tidewheel.http.server.exchange"
local http2 = require "tidewheel.core.http2"
local log = require "tidewheel.log"
local reply = require "tidewheel.http.server.reply"
local tw = require "tidewheel"
local wire = require "tidewheel.core.http"

local CLOSE, CONTINUE = wire.CLOSE, wire.CONTINUE

---Where a connection keeps its session, out of the way of an app's fields.
local SESSION = setmetatable({}, { __name = "session" })

---A request's body, read as if whatever has arrived were a chunk.
---@class tw.Http2Body: tw.Http1Body
---@field conn tw.Http2Stream
---@field length integer # as announced, or -1
local StreamBody = setmetatable({}, Body)
StreamBody.__index = StreamBody

---@return tw.Http2Body
local function body_of(stream, limits, length, withheld)
  local body = Body.new(stream, -1, withheld, limits) --[[@as tw.Http2Body]]
  body.length = length
  return setmetatable(body, StreamBody)
end

function StreamBody:invite()
  if self.withheld then self.conn:invite() end
  self.withheld = false
end

---@async
function StreamBody:next_chunk()
  local stream = self.conn
  local unread = stream:unread()
  self.left = unread > 0 and unread or self:await(stream.await_input)
  self.announced, self.done = self.announced + self.left, self.left == 0
end

---All of a chunk has come, so this fails only if the stream has been reset.
function StreamBody:take(size) return self.conn:read(size) or self:fail(400) end

---@async
function StreamBody:read(max_body, whole)
  if self.length > max_body and not self.abandoned then self:fail(413) end
  return Body.read(self, max_body, whole)
end

---What is left unread costs the other streams nothing.
function StreamBody.skippable() return true end

---@class tw.Http2: tw.Protocol
local Http2 = tw.protocol "http2"

Http2["tw.sealed"] = true
Http2.limits = { idle_timeout = false } -- the session keeps it, so that a PING renews nothing

---A request finds the same things in `req.conn` under either version.
function Http2:configure()
  for key, value in pairs(self["tw.origin"]) do
    if self[key] == nil then self[key] = value end
  end
end

---@async
---@param conn tw.Http2
---@param stream tw.Http2Stream
local function serve(conn, stream)
  local req, flags, length = stream:request(conn)
  if not req then
    local status = flags
    return access.refusal(conn, status, stream["tw.respond"](stream, 0, reply.status(status)))
  end

  local source = length and body_of(stream, conn["tw.limits"], length, flags & CONTINUE ~= 0)
  local sent = exchange(conn, stream, req, flags, source)
  if source then source:finish(false) end
  if not sent then return end
  stream:finish()
  if sent & CLOSE ~= 0 then conn:on_drain() end
end

---@param conn tw.Http2
local function close_session(conn)
  if conn[SESSION] then conn[SESSION]:close() end
end

function Http2:init()
  self[SESSION] = false -- nothing may need memory between the session's making and its keeping
  self:defer(close_session)
  self[SESSION] = http2.session(self, self["tw.origin"]["tw.limits"], serve)
end

---@async
function Http2:event_step()
  local open, problem = self[SESSION]:step()
  if open then return end
  if problem then log.debug("%s dropped: %s", self, problem) end
  self:close()
end

---The connection closes once the requests that the client has sent by now are answered.
function Http2:on_drain()
  if self[SESSION] then self[SESSION]:go_away() end
end

---A reply can be waiting for its window with no fiber left, so the closing is left to the session.
---@async
function Http2:goodbye()
  self:on_drain()
  tw.await_sleep(math.huge)
end

return Http2
