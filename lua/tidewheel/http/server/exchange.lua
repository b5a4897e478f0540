--- One request and its reply, whatever the HTTP version.
local access = require "tidewheel.http.server.access"
local amendments = require "tidewheel.http.server.amendments"
local departure = require "tidewheel.http.server.departure"
local reply = require "tidewheel.http.server.reply"
local request = require "tidewheel.http.server.request"
local tw = require "tidewheel"
local wire = require "tidewheel.core.http"
local write_stream = require "tidewheel.http.server.stream"

local BEHIND, CLOSE = wire.BEHIND, wire.CLOSE
local now, record = tw.now, access.record
local trace, type, xpcall = tw.trace, type, xpcall

---Where a reply goes: an HTTP/1.1 connection or an HTTP/2 stream. The methods are a connection's.
---@class tw.Outlet
---@field ["tw.respond"] async fun(self, flags: integer, ...): integer?, integer?
---@field write async fun(self, ...: string): true?
---@field write_file async fun(self, file: file*, offset: integer, length: integer): true?, string?
---@field flush async fun(self): true?
---@field unsent fun(self): integer
---@field is_closed fun(self): boolean
---@field close fun(self)
---@field abort fun(self)

---@async
---@param out tw.Outlet
---@param req tw.Request
local function switch(out, req, flags, headers, handler)
  local version = request.version(req)
  if version ~= "1.1" then
    error(("HTTP/%s cannot switch protocols with a 101"):format(version), 0)
  elseif not tw.is_callable(handler) and not (type(handler) == "table" and handler.event_step) then
    error("the body of a 101 must be the handler that takes the connection", 0)
  end
  request.body(req) -- it comes before the new protocol's bytes
  return out["tw.respond"](out, flags, 101, headers, ""), handler
end

---@async
---@param out tw.Outlet
---@param req tw.Request
---@param source? tw.BodySource
local function respond(out, req, source, flags, status, headers, body)
  if status == 101 then return switch(out, req, flags, headers, body) end
  local whole = type(body) == "string" or body == nil
  if source then
    -- A body function may yet read the request, and then it is too late to ask for it.
    local may_read = not whole and not source.failure and tw.is_callable(body)
    if may_read then
      source:invite()
    elseif not source:skippable() then
      flags = flags | CLOSE
    end
  end
  if whole then return out["tw.respond"](out, flags, status, headers, body or "") end
  return write_stream(out, flags, status, headers, body)
end

---@async
---@param conn tw.Http
---@param out tw.Outlet
local function answer(conn, out, req, flags)
  local status, headers, body = conn["tw.app"](req)
  if amendments.in_use then headers = amendments.apply(req, status, headers, body) end
  if status == 101 or type(body) ~= "string" then
    return status, respond(out, req, nil, flags, status, headers, body)
  end
  return status, out["tw.respond"](out, flags, status, headers, body)
end

---@async
---@param conn tw.Http
local function answer_with_body(conn, out, req, flags)
  local _uploads <close>, source = req, req["tw.source"]
  local status, headers, body = conn["tw.app"](req)
  if amendments.in_use then headers = amendments.apply(req, status, headers, body) end
  if status == 101 or not source.done or type(body) ~= "string" then
    return status, respond(out, req, source, flags, status, headers, body)
  end
  return status, out["tw.respond"](out, flags, status, headers, body)
end

---@async
---@param failure tw.HttpFailure
local function respond_as_raised(out, req, source, flags, failure)
  local status, headers, body = amendments.shape(
    req,
    failure.field,
    reply.status(failure.status, failure.message, failure.headers)
  )
  headers = amendments.apply(req, status, headers, body)
  return status, respond(out, req, source, flags, status, headers, body)
end

local BUSY = reply.failure(503, nil, { ["retry-after"] = "1" })

---For a request that finds the worker behind. Only HTTP/1 leaves doubt that its client is there.
---@async
local function answer_in_turn(conn, out, req, flags)
  local source, admit = req["tw.source"], out == conn and departure.admit or tw.admit
  if not admit(conn) then return respond_as_raised(out, req, source, flags, BUSY) end
  return (source and answer_with_body or answer)(conn, out, req, flags)
end

---The reply to an error may fail too, as for a malformed header, and is then followed by a 500.
---Each time that even that fails, it is tried with less of the app's code.
---@async
---@param out tw.Outlet
---@param req tw.Request
local function answer_failure(out, req, source, flags, err, started, is_retry)
  local conn = req["tw.conn"]
  if reply.is_failure(err) then
    tw.traceback() -- which nobody needs
  elseif tw.report(err, conn, access.describe(req)) then
    err = tw.is_outage(err) and BUSY or reply.failure(500)
  else -- the client has left
    if started then record(req, started) end
    error(err, 0)
  end
  local ok, status, sent, more = xpcall(respond_as_raised, trace, out, req, source, flags, err)
  if ok then return status, sent, more end
  if is_retry and not amendments.give_up(req) then error(status, 0) end
  return answer_failure(out, req, source, flags, status, started, true)
end

---@async
---@param conn tw.Connection
---@param out tw.Outlet
---@param req tw.Request
---@param source? tw.BodySource
---@return integer? flags # of the reply; nil if it could not be finished
---@return any successor # with `SWITCHED`, the connection's next handler
local function exchange(conn, out, req, flags, source)
  local run = answer
  if source then
    req["tw.source"], run = source, answer_with_body
  end
  if flags & BEHIND ~= 0 then run = answer_in_turn end
  local started = access.is_timed and now()
  local ok, status, sent, more = xpcall(run, trace, conn, out, req, flags)
  if not ok then
    status, sent, more = answer_failure(out, req, source, flags, status, started)
  end
  if started then record(req, started, status, more, sent) end
  return sent, more
end

return exchange
