--- Large articles, which are read from a temporary file so that they need not be in memory.
--- All who read one at about the same time share the file.
local tw = require "tidewheel"

local LARGE = 256 * 1024
local PIECE = 8 * 1024 -- which takes a third of a millisecond to compress

---@class tw.news.Spooled
---@field head string # in LF lines, with the blank one
---@field file file* # has the whole text. It is shared: seek before each read, and never close it
---@field offset integer # of the body
---@field size integer # of the body
---@field shared { turn: tw.Mutex?, parts: tw.news.Parts? } # the first reader to need them decodes

local spooled = {}

---An article as `store:text` gives it, or in a file if it is large and the store can put it there.
---@async
---@param store tw.news.Store
---@param group string
---@param number integer
---@return string|tw.news.Spooled|nil
function spooled.text(store, group, number)
  if not (store.spool and tw.current()) then return (store:text(group, number)) end
  return store:text(group, number, LARGE) or store:spool(group, number)
end

---Iterates over a range of a shared file.
---@param owner { file: file* } # is kept, and so can be shared, for as long as this is
---@param offset integer
---@param size integer
---@param first? string # a piece to give before it
---@return fun(): string?
function spooled.range(owner, offset, size, first)
  local stop = offset + size
  return function()
    local piece = first
    if not piece and offset < stop then
      assert(owner.file:seek("set", offset))
      piece = assert(owner.file:read(math.min(PIECE, stop - offset)))
      offset = offset + #piece
    end
    first = nil
    return piece
  end
end

---Iterates over the text.
---@param large tw.news.Spooled
---@return fun(): string?
function spooled.pieces(large) return spooled.range(large, large.offset, large.size, large.head) end

return spooled
