--- Writing a reply whose body is a file or comes in pieces.
local departure = require "tidewheel.http.server.departure"
local reply = require "tidewheel.http.server.reply"
local tw = require "tidewheel"
local wire = require "tidewheel.core.http"
local write_pieces = require("tidewheel.http.message.pieces").write

local CHUNKS, HEAD_ONLY = wire.CHUNKS, wire.HEAD_ONLY
local bodies = departure.bodies

---Open while a body is owed. A client must never take a part for the whole, and where only the
---end of the connection marks the end of the body, that takes a reset. So it does after a probe,
---since a lenient client would take a zero and a close for the last chunk.
---@class tw.OwedBody
---@field out tw.Outlet
---@field source any # what the app returned
---@field framing "chunks"|"length"|false
---@field finished boolean
---@field zeros? integer # how many tidewheel.http.server.departure has written as probes
local Unfinished = {}

---@param body tw.OwedBody
function Unfinished.__close(body)
  bodies[body.out] = nil
  if body.finished then return end
  if body.framing and not body.zeros then return body.out:close() end
  body.out:abort()
end

local JSON_HINT = " (for JSON, return just http.json(value))"

---As an outlet's "tw.respond". The body is closed however this ends.
---@async
---@param out tw.Outlet
---@param flags integer
---@param status integer
---@param headers? tw.Headers
---@param body any
---@return integer? flags
---@return integer? length
local function write_stream(out, flags, status, headers, body)
  if io.type(body) then body = reply.file(body) end
  local _source <close> = reply.closable(body)
  local is_file = reply.is_file(body)
  if not is_file and not tw.is_callable(body) then
    local hint = (type(body) == "table" or math.type(body)) and JSON_HINT or ""
    error(("a body must be a string, a file or a function, not a %s%s"):format(type(body), hint), 0)
  end

  -- It is made first, since there may be no memory for it once the head has left.
  local owed <close> =
    setmetatable({ out = out, source = body, framing = false, finished = true }, Unfinished)
  local sent, length =
    out["tw.respond"](out, flags, status, headers, is_file and body.length or nil)
  if not sent or sent & HEAD_ONLY ~= 0 then return sent end
  local chunked = sent & CHUNKS ~= 0
  owed.finished, owed.framing = false, chunked and "chunks" or length and "length" or false
  if is_file then
    local problem
    owed.finished, problem = out:write_file(body.file, body.offset, body.length)
    if not owed.finished and not out:is_closed() then error(problem, 0) end
  else
    bodies[out] = owed
    length = write_pieces(out, body, length, chunked)
    owed.finished = length ~= nil
  end
  return owed.finished and sent or nil, length
end

return write_stream
