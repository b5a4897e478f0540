--- Writing a body that a function gives piece by piece, in a request or a reply.
local tw = require "tidewheel"

local WINDOW = 32 * 1024 -- how far a body function may run ahead of the client, unless it `spools`

---Formatting one costs as much as writing a small piece.
local size_lines = setmetatable({}, {
  __index = function(known, size)
    local line = ("%x\r\n"):format(size)
    if size <= 256 then known[size] = line end
    return line
  end,
})

---@async
---@param out tw.Outlet|tw.Connection
local function write_piece(out, piece, chunked, window)
  local written
  if chunked then
    written = out:write(size_lines[#piece], piece, "\r\n")
  else
    written = out:write(piece)
  end
  if out:unsent() >= window then return out:flush() end
  tw.pace()
  return written
end

---@async
---@param out tw.Outlet|tw.Connection
---@param next_piece async fun(): string?
---@param length? integer
---@return integer? bytes # nil unless it finished
return function(out, next_piece, length, chunked)
  local total, last = 0, nil
  -- Only a connection has a spool and a quota. An HTTP/2 stream would keep it all in memory.
  local spools = type(next_piece) == "table" and rawget(next_piece, "spools")
  local window = spools and out.write == tw.Connection.write and math.huge or WINDOW
  for piece in next_piece do
    if type(piece) ~= "string" then error("a body function returned a " .. type(piece), 0) end
    total = total + #piece
    if length and total > length then
      error(("the body is longer than its content-length of %d"):format(length), 0)
    elseif #piece == 0 then
      tw.pace()
    elseif total == length then
      last = piece -- held back until the function has agreed that it is the last
    elseif not write_piece(out, piece, chunked, window) then
      return nil
    end
  end
  if length and total < length then
    error(("the body ended at %d of its content-length of %d"):format(total, length), 0)
  end
  return out:write(chunked and "0\r\n\r\n" or last or "") and total
end
