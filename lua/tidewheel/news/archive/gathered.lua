--- A body that is made in small pieces, sent in large ones.
local ENOUGH = 64 * 1024

---Most pages then fit in one string, which has a length and takes the faster compressor.
---@async
---@param next_piece tw.NextPiece # is not called again after nil
---@return string|tw.NextPiece
local function gathered(next_piece)
  local ended = false
  ---@async
  local function gather()
    local pieces, size = {}, 0
    while not ended and size < ENOUGH do
      local piece = next_piece()
      pieces[#pieces + 1], size, ended = piece, size + #(piece or ""), not piece
    end
    return pieces[1] and table.concat(pieces)
  end
  local first = gather() ---@type string?
  if ended then return first or "" end
  ---@async
  return function()
    local piece = first or gather()
    first = nil
    return piece
  end
end

return gathered
