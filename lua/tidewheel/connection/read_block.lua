--- `conn:read_block`: the dot-terminated text of NNTP, SMTP and POP3.
local Connection = require("tidewheel.core").connection
local dot = require "tidewheel.core.dot"

local SMALL_PIECE <const> = 4096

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
  local decoder, text, size = dot.decoder(), {}, 0
  repeat
    local piece, is_last, code = dot.read(conn, decoder)
    if not piece then return nil, tostring(is_last), code end
    size = size + #piece
    if size <= max then
      -- Small ones are joined as they come, since a slow sender's pieces may be a byte each.
      while text[1] and #text[#text] <= #piece and #piece < SMALL_PIECE do
        piece = table.remove(text) .. piece
      end
      text[#text + 1] = piece
    elseif not is_last and size - max > (max_skip or conn["tw.limits"].max_skip) then
      Connection.close(conn)
      break
    end
  until is_last
  if size > max then return nil, "read_block: block too long", "too_long" end
  return table.concat(text)
end
