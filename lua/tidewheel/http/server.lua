--- The HTTP/1.1 server (RFC 9112): one request to each step.
local Body = require "tidewheel.http.body"
local Request = require "tidewheel.http.request"
local core = require "tidewheel.core"
local errors = require "tidewheel.errors"
local protocol = require "tidewheel.protocol"
local reply = require "tidewheel.http.reply"
local schema = require "tidewheel.schema"
local wire = require "tidewheel.core.http"
local write_stream = require "tidewheel.http.stream"

local read_request, write_response = wire.read_request, wire.write_response
local CLOSE, CONTINUE, ESCAPED = wire.CLOSE, wire.CONTINUE, wire.ESCAPED
local setmetatable, type, xpcall = setmetatable, type, xpcall

---@class tw.Http: tw.Protocol
---@field app tw.App
local Http = protocol.new "http"

Http.patient = true
Http.schema = {
  app = schema.code "The [app](http.md): a Lua file, a module or a value",
}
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
}

function Http:configure(options)
  if not core.is_callable(options.app) then error("app must be a router or a function", 0) end
  self.app = options.app
  self.limits.max_fields = self.limits.max_fields or math.maxinteger
end

---@async
---@param conn tw.Http
---@param source? tw.Http1Body
---@return integer? flags # nil if the connection is lost
local function respond(conn, source, flags, status, headers, body)
  local whole = type(body) == "string" or body == nil
  if source then
    -- A body function may yet read the request, and then it is too late to ask for it.
    local may_read = not whole and not source.failure and core.is_callable(body)
    if may_read then
      source:invite()
    elseif not source:skippable() then
      flags = flags | CLOSE
    end
  end
  if whole then return write_response(conn, flags, status, headers, body or "") end
  return write_stream(conn, flags, status, headers, body)
end

---@async
---@param conn tw.Http
local function exchange(conn, req, source, flags) return respond(conn, source, flags, conn.app(req)) end

---@async
---@param conn tw.Http
---@param req tw.Request
local function answer_failure(conn, req, source, flags, err)
  local traceback = errors.traceback()
  if errors.is_cancellation(err) and core.interrupted() then error(err, 0) end
  local expected = reply.is_failure(err)
  if not expected then errors.report(err, traceback, conn, req.method .. " " .. req.target) end
  return respond(
    conn,
    source,
    flags,
    reply.status(expected and err.status or 500, expected and err.message or nil)
  )
end

---@async
function Http:event_step()
  local limits = self.limits
  local method, path, head, flags, length =
    read_request(self, limits.max_line, limits.max_head, limits.max_fields)
  if not method then
    if math.type(path) then write_response(self, CLOSE, reply.status(path)) end
    return self:close()
  end

  local req = setmetatable({ method = method, path = path, head = head, conn = self }, Request)
  local source = length and Body.new(self, length, flags & CONTINUE ~= 0)
  if source then req.body_source = source end
  if flags & ESCAPED ~= 0 then req.escaped = true end
  local ok, sent = xpcall(exchange, errors.trace, self, req, source, flags)
  if not ok then sent = answer_failure(self, req, source, flags, sent) end

  local all_read = not source or source.done
  local reusable = sent and sent & CLOSE == 0
  if source then reusable = source:finish(reusable) end
  if reusable then return end
  if all_read and flags & CLOSE ~= 0 then return self:hang_up() end
  self:close()
end

return Http
