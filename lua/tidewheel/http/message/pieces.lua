--- Bodies that are made a piece at a time.
local reply = require "tidewheel.http.server.reply"

local SIZE = 32 * 1024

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

return pieces
