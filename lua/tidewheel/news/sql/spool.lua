--- Copies an SQL store's large articles to temporary files, one at a time and each once.
local dot = require "tidewheel.core.dot"
local line_ends = require "tidewheel.news.mail.line_ends"
local open = require "tidewheel.core.open"
local record = require "tidewheel.news.mail.record"
local tw = require "tidewheel"

local KEPT = 4 -- files that stay when their last reader has gone, for the next
local STEP = 64 * 1024 -- that is worked on without giving others a turn
-- An engine may pass over the whole body to reach a slice, so their number is what is fixed.
local SLICES, MIN_SLICE = 32, 512 * 1024

local FIND = "SELECT article, tab_field(fields, 4), bytes FROM overview WHERE place = ?1"
local HEAD = "SELECT replaced, head, line_ends FROM articles WHERE id = ?1"

---Part of an article's stored body, read off the loop; nil if the article is gone.
---@alias tw.news.Slice async fun(id: integer, offset: integer, size: integer): string?

---@class tw.news.Spool
---@field private db tw.news.Database
---@field private slow_row async fun(sql: string, ...): ...
---@field private slice tw.news.Slice
---@field private turn tw.Mutex
---@field private in_use table<string, tw.news.Spooled>
---@field private latest tw.news.Spooled[]
local Spool = {}
Spool.__index = Spool

---@param db tw.news.Database
---@param slow_row async fun(sql: string, ...): ... # as `db:row`, but never on the loop
---@param slice tw.news.Slice
---@return tw.news.Spool
function Spool.new(db, slow_row, slice)
  return setmetatable({
    db = db,
    slow_row = slow_row,
    slice = slice,
    turn = tw.mutex(),
    in_use = setmetatable({}, { __mode = "v" }),
    latest = {},
  }, Spool)
end

---@async
---@private
---@return tw.news.Spooled? # nil if the article is removed meanwhile
function Spool:copy(id, bytes, mended)
  local replaced, head, note = self.slow_row(HEAD, id)
  if not head then return nil end
  head = record.text { replaced = replaced, head = mended or head, body = "", line_ends = "" }
  local file = assert(open.temporary())
  assert(file:write(head))
  local decoder, restore = dot.decoder(), line_ends.restorer((note:gsub("!$", "")))
  local length, from = math.max(bytes // SLICES + 1, MIN_SLICE), 0
  repeat
    local slice = self.slice(id, from, length)
    if not slice then return nil end
    for at = 1, #slice, STEP do
      assert(file:write(restore(decoder:feed(slice:sub(at, at + STEP - 1)), false)))
      tw.pace()
    end
    from = from + length
  until #slice < length
  assert(file:flush())
  local size = file:seek() - #head - (note:find "!$" and 1 or 0)
  return { head = head, file = file, offset = #head, size = size, shared = {} }
end

---@async
---@param place integer
---@param mended? string # in place of the stored head
---@return tw.news.Spooled?
function Spool:get(place, mended)
  local id, message_id, bytes = self.db:row(FIND, place)
  if not id then return nil end
  local key = id .. message_id -- a restored store may use the id for another
  if self.in_use[key] then return self.in_use[key] end
  local _turn <close> = self.turn:guard()
  if self.in_use[key] then return self.in_use[key] end
  local large = self:copy(id, bytes, mended)
  if not large then return nil end
  self.in_use[key] = large
  table.insert(self.latest, 1, large)
  self.latest[KEPT + 1] = nil
  return large
end

---As the program ends, the collector may have closed it already.
local function close(file) return io.type(file) == "file" and file:close() end

---Files that a thread is parsing are left to the collector, like those that nobody reads any more.
function Spool:close()
  for key, large in pairs(self.in_use) do
    local shared = large.shared
    if shared.parts or not shared.turn then close(large.file) end
    if shared.parts then close(shared.parts.file) end
    self.in_use[key] = nil
  end
end

return Spool
