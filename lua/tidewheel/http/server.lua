--- The HTTP/1.1 server (RFC 9112): one request to each step.
local Body = require "tidewheel.http.body"
local Request = require "tidewheel.http.request"
local core = require "tidewheel.core"
local errors = require "tidewheel.errors"
local protocol = require "tidewheel.protocol"
local reply = require "tidewheel.http.reply"
local wire = require "tidewheel.core.http"
local write_stream = require "tidewheel.http.stream"

local read_request, write_response = wire.read_request, wire.write_response
local CLOSE, CONTINUE, ESCAPED = wire.CLOSE, wire.CONTINUE, wire.ESCAPED
local setmetatable, type, xpcall = setmetatable, type, xpcall

---@class tw.Http: tw.Protocol
---@field app tw.App
local Http = protocol.new "http"

Http.patient = true
Http.limits = {
  max_line = "8KiB", -- the request line; 414
  max_head = "32KiB", -- 431
  max_fields = 100, -- 431
  max_body = "1MiB", -- 413
  max_chunk_line = "256B",
  min_body_rate = "1KiB", -- a second
  first_timeout = "15s",
  line_timeout = "15s", -- here, to finish a head that has begun
  body_timeout = "30s",
  idle_timeout = "75s",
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
