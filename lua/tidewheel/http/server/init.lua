--- The HTTP/1.1 server (RFC 9112): one request to each step.
local Body = require "tidewheel.http.server.body"
local access = require "tidewheel.http.server.access"
local departure = require "tidewheel.http.server.departure"
local exchange = require "tidewheel.http.server.exchange"
local reply = require "tidewheel.http.server.reply"
local schema = require "tidewheel.schema"
local site = require "tidewheel.http.apps.site"
local tw = require "tidewheel"
local wire = require "tidewheel.core.http"

local MAX_LATE_REPLIES = 100 -- to a client that pipelines while the worker drains

local CLOSE, CONTINUE, SWITCHED = wire.CLOSE, wire.CONTINUE, wire.SWITCHED

local PREFACE = "PRI * HTTP/2.0\r\n" -- how it begins (RFC 9113 section 3.4)

---@class tw.Http: tw.Protocol, tw.Outlet
---@field ["tw.app"] tw.App
---@field ["tw.read_request"] tw.ReadRequest
---@field ["tw.http2"]? tw.Http2
---@field ["tw.late_replies"]? integer # sent since the worker began to drain
local Http = tw.protocol "http"

Http.patient, Http["tw.sealed"] = true, true
Http.schema = schema.merge(site.SCHEMA, {
  forwarded = schema.record {
    "Whose [forwarded headers](cluster.md#forwarded-headers) to believe: `{ from = { ... } }`",
    fields = {
      from = schema.derive(require("tidewheel.options").PROXIES, { required = true }),
      header = schema.string { default = "x-forwarded-for" },
    },
  },
  http2 = schema.boolean { "Speak [HTTP/2](http.md#http2) to clients that ask", shown = "`true`" },
})
Http.limits = {
  max_line = schema.size { "The request line; 414", default = "8KiB" },
  max_head = schema.size { "The request's head, and likewise its trailers; 431", default = "32KiB" },
  max_fields = schema.count { "Header fields; 431", default = 100 },
  max_body = schema.size { "Unless `http.max_body` gives a route another; 413", default = "1MiB" },
  max_chunk_line = schema.size { "A chunk's size line; 400", default = "256B" },
  min_body_rate = schema.size { "A second, after the first `body_timeout`; 408", default = "1KiB" },
  first_timeout = schema.duration { "For the first head, TLS included", default = "15s" },
  line_timeout = schema.duration { "To finish a later head that has begun", default = "15s" },
  body_timeout = schema.duration { "A stall in the request's body; 408", default = "30s" },
  idle_timeout = schema.duration { "Between requests; an app may take longer", default = "75s" },
  max_streams = schema.count { "HTTP/2: requests under way on one connection", default = 100 },
  upload_window = schema.size { "HTTP/2: a body may be this far ahead of the app", default = "1MiB" },
  max_resets = schema.count { "HTTP/2: reset streams, at once or in 30 s", default = 1000 },
  max_idle_frames = schema.count { "HTTP/2: frames that serve no request, likewise", default = 1000 },
  max_continuations = schema.count { "HTTP/2: further frames of one head", default = 8 },
}

---@param conn tw.Http
local function follow_alpn(conn)
  if conn:tls_info().alpn == "h2" then conn:become(conn["tw.http2"]) end
end

---@param class tw.Http
local function offer_http2(class, options)
  local built = pcall(require, "tidewheel.core.http2")
  if options.http2 and not built then error("http2: this build is without nghttp2", 0) end
  if options.http2 == false or not built then return end
  class["tw.http2"] = require "tidewheel.http.server.http2"
  if not options.tls then return end
  options.tls.alpn = options.tls.alpn or { "h2", "http/1.1", "http/1.0" }
  class.init = follow_alpn
end

---@async
---@param conn tw.Http
---@param status integer
local function refuse(conn, status)
  if
    status == 505
    and conn["tw.http2"]
    and not conn:is_secure()
    and conn:peek(#PREFACE) == PREFACE
  then
    return conn:become(conn["tw.http2"])
  end
  access.refusal(conn, status, conn["tw.respond"](conn, CLOSE, reply.status(status)))
  conn:close()
end

function Http:configure(options)
  self["tw.app"], self["tw.respond"] = site.make(options), wire.write_response
  if self.access_log then access.is_timed = true end
  local limits = self["tw.limits"]
  limits.max_fields = limits.max_fields or math.maxinteger
  self["tw.read_request"] =
    wire.request_reader(limits.max_line, limits.max_head, limits.max_fields, limits.max_chunk_line)
  if options.forwarded then require "tidewheel.http.server.forwarded"(self, options.forwarded) end
  offer_http2(self, options)
end

---@param options table
---@return string[]
function Http.describe_options(options) return require "tidewheel.http.apps.site.describe"(options) end

---Requests that have come already are answered first, so only the last reply says "close".
---@async
---@param conn tw.Http
local function write_last_response(conn, flags, status, ...)
  conn["tw.late_replies"] = conn["tw.late_replies"] + 1
  local goes_on = status == 101
    or (conn:unread() > 0 and conn["tw.late_replies"] < MAX_LATE_REPLIES)
  return wire.write_response(conn, goes_on and flags or flags | CLOSE, status, ...)
end

---The listener's writer is replaced, so that no request has to ask whether the worker drains.
function Http:on_drain()
  local class = getmetatable(self)
  class["tw.respond"], class["tw.late_replies"] = write_last_response, 0
end

Http.on_half_close = departure.watch

---HTTP/1.1 has no words for it: an idle connection is just closed.
function Http.goodbye() end

---Decides what becomes of the connection after a reply.
---@async
---@param conn tw.Http
---@param source? tw.Http1Body
---@param sent? integer # the reply's flags
local function conclude(conn, flags, source, sent, successor)
  local all_read = not source or source.done
  local reusable = sent and sent & CLOSE == 0 or false
  if source then reusable = source:finish(reusable) end
  if reusable then
    if sent & SWITCHED ~= 0 then conn:become(successor) end
  elseif all_read and flags & CLOSE ~= 0 then
    conn:hang_up()
  else
    conn:close()
  end
end

---@async
---@param conn tw.Http
---@param text? string # all of the body, if it came with the head
local function serve_with_body(conn, req, flags, length, text)
  local source = text and Body.arrived(text) or Body.new(conn, length, flags & CONTINUE ~= 0)
  -- Unread input may be this request's own body, and then in a drain the request is the last.
  local asked = not text and conn["tw.late_replies"] and flags | CLOSE or flags
  local sent, successor = exchange(conn, conn, req, asked, source)
  if sent ~= 0 or not source.done then return conclude(conn, flags, source, sent, successor) end
end

---@async
function Http:event_step()
  local req, flags, length, text = self["tw.read_request"](self)
  if not req then
    if math.type(flags) then return refuse(self, flags) end
    return self:close()
  end

  if length then return serve_with_body(self, req, flags, length, text) end
  local sent, successor = exchange(self, self, req, flags)
  if sent ~= 0 then return conclude(self, flags, nil, sent, successor) end
end

return Http
