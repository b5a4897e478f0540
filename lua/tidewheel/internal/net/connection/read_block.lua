--- `conn:read_block`: the dot-terminated text of NNTP, SMTP and POP3.
local Connection = require("tidewheel.core").connection
local dot = require "tidewheel.core.dot"

---Its place is kept on the connection, so that a call that is cancelled can be made again.
---@async
---@param conn tw.Connection
local function skip(conn, most)
  local skipped = conn["tw.skipped"] or { decoder = dot.decoder(), size = 0 }
  conn["tw.skipped"] = skipped
  repeat
    local piece, is_last, code = dot.read(conn, skipped.decoder)
    if not piece then return nil, tostring(is_last), code end
    skipped.size = skipped.size + #piece
    if not is_last and skipped.size > most then Connection.close(conn) end
  until is_last or skipped.size > most
  conn["tw.skipped"] = nil
  return nil, "read_block: block too long", "too_long"
end

---Reads up to a line that holds one dot, and takes the stuffing off. A block of over `max` bytes
---gives "too_long" and is skipped; if it goes on for `max_skip` more, the connection is closed.
---@async
---@param conn tw.Connection
---@param max integer
---@param max_skip? integer # limits.max_skip
---@return string? text
---@return string? message
---@return string? code
return function(conn, max, max_skip)
  if not math.type(max) then error("bad argument #1 to 'read_block' (a size expected)", 2) end
  if not conn["tw.skipped"] then
    local text, problem, code = dot.read_whole(conn, max)
    if text then return text end
    if text == nil then return nil, problem, code end
  end
  return skip(conn, max + 0.0 + (max_skip or conn["tw.limits"].max_skip or math.huge))
end
