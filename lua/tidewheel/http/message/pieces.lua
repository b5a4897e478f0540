--- Bodies that are made a piece at a time.
local reply = require "tidewheel.http.server.reply"
local tw = require "tidewheel"

local SIZE = 32 * 1024
local WINDOW = 32 * 1024 -- how far a body function may run ahead of the client, unless it `spools`

local pieces = {}

---@alias tw.NextPiece async fun(): string?

---Gives out strings and file ranges, in pieces small enough to work on within a turn.
---@param parts (string|tw.FileBody)[]
---@return fun(): string?
function pieces.of(parts)
  local index, done = 1, 0
  return function()
    local part, piece = parts[index], nil
    if not part then return nil end
    local length = type(part) == "string" and #part or part.length
    if type(part) == "string" then
      piece = part:sub(done + 1, done + SIZE)
    elseif length > 0 then
      assert(part.file:seek("set", part.offset + done))
      local problem
      piece, problem = part.file:read(math.min(SIZE, length - done))
      if not piece then error(problem or "a file shrank while it was being sent", 0) end
    end
    done = done + #(piece or "")
    if done == length then
      index, done = index + 1, 0
    end
    return piece or ""
  end
end

local Closing = {}

---@async
function Closing.__call(body) return body.next_piece() end

function Closing.__close(body)
  local _source <close> = reply.closable(body.source)
  if body.finish then body.finish() end
end

---A body function that has something to let go of, however the reply ends.
---@param next_piece tw.NextPiece
---@param source? any # is closed, if it can be
---@param finish? function # is called before that
---@return tw.NextPiece
function pieces.closing(next_piece, source, finish)
  local body = setmetatable({ next_piece = next_piece, source = source, finish = finish }, Closing)
  if type(source) == "table" then
    body.spools, body.nudge = rawget(source, "spools"), rawget(source, "nudge")
  end
  return body --[[@as tw.NextPiece]]
end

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

---Writes such a body, in a request or a reply.
---@async
---@param out tw.Outlet|tw.Connection
---@param next_piece async fun(): string?
---@param length? integer
---@return integer? bytes # nil unless it finished
function pieces.write(out, next_piece, length, chunked)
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

return pieces
