--- The article numbers of a public-inbox. They are not in git, but in its two SQLite files.
local kind_of = require "tidewheel.news.kind_of"
local sqlite = require "tidewheel.core.sqlite"
local zlib = require "tidewheel.core.zlib"

local ROWS_PER_PAGE = 1024
local GZIP_HEADER = "\31\139\8\0\0\0\0\0\0\3"

---Where the numbers and the overview are, in versions 2 and 1.
local LAYOUTS = {
  { "/msgmap.sqlite3", "/xap15/over.sqlite3" },
  { "/public-inbox/msgmap.sqlite3", "/public-inbox/xapian15/over.sqlite3" },
}

---@class tw.news.InboxIndex
---@field high integer # the last number that the inbox had given out when this was opened
---@field private overview string
local Index = {}
Index.__index = Index

local function query(path, ...)
  local ok, result = pcall(function(...)
    local name = path:gsub("%W", function(char) return ("%%%02X"):format(char:byte()) end)
    local db <close> = sqlite.open("file:" .. name .. "?mode=ro")
    db:script "PRAGMA busy_timeout = 60000"
    return db:rows(...)
  end, ...)
  -- Without its code, the failure is this source's and not the store's.
  return ok and result or error { message = result.message, origin = path }
end

---@param path string # of the inbox
---@return tw.news.InboxIndex? # nil if it has not been indexed
function Index.open(path)
  for _, layout in ipairs(LAYOUTS) do
    local numbers, overview = path .. layout[1], path .. layout[2]
    if kind_of(numbers) and kind_of(overview) then
      local row = query(numbers, "SELECT seq FROM sqlite_sequence WHERE name = 'msgmap'")[1]
      return setmetatable({ high = row and row.seq or 0, overview = overview }, Index)
    end
  end
end

---A row's data is lines in zlib's wrapping (RFC 1950), and the sixth is the blob's hash.
local function hash_in(data)
  local inflater <close> = zlib.inflater()
  local gzipped, text, used = GZIP_HEADER .. data:sub(3, -5), "", 0
  repeat
    local piece
    piece, used = inflater:feed(gzipped, used)
    text = text .. (piece or "")
  until not piece or piece == ""
  return text:match(("[^\n]*\n"):rep(5) .. "(%x+)\n")
end

---Calls `found` with the blob and the number of each article that is numbered above `after`.
---@param after integer
---@param found fun(hash: string?, number: integer)
function Index:each(after, found)
  local sql = "SELECT num, ddd FROM over WHERE num > ?1 ORDER BY num LIMIT ?2"
  repeat
    local rows = query(self.overview, sql, after, ROWS_PER_PAGE)
    for _, row in ipairs(rows) do
      after = row.num
      found(hash_in(row.ddd or ""), row.num)
    end
  until #rows < ROWS_PER_PAGE
end

return Index
