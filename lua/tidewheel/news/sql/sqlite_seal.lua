--- Tells whether a write-ahead log belongs to the file beside it. SQLite takes that on trust, and
--- would apply the log of a killed or running server to a backup that has been copied into place.
---
--- Each commit writes a seal to the one row of `counters`, which is the file's second page. The
--- seal names the state before the commit and the state after it, so a log lists every state that
--- its own file can be in. A copy by VACUUM INTO or by SQLite's backup interface keeps the seal,
--- but has another schema cookie. The formats are at https://sqlite.org/fileformat2.html.
local seal = {}

local FORMAT = "seal %016x %016x %016x %08x %08x"
local PATTERN = "seal (%x+) (%x+) (%x+) (%x+) (%x+)"
local FILE_HEADER, LOG_HEADER, FRAME_HEADER = 100, 32, 24
local PAGE_SIZE_AT, COOKIE_AT, FIRST_CELL_AT = 17, 41, 9
local NO_SUCH_FILE = 2 -- ENOENT

seal.REPLACED = setmetatable({
  code = "replaced",
  message = "its file was replaced while it was open (reload the server)",
  outage = true,
}, { __tostring = function(failure) return "the news store: " .. failure.message end })

---A file without a seal has 0 for its lineage and state.
---@class tw.news.FileState
---@field lineage integer # is the same in a store and in the copies of its file
---@field state integer # rises with each commit, by a random amount
---@field cookie integer

---@return integer lineage, integer before, integer after, integer? cookie_before, integer? cookie
local function parse(text, at)
  local numbers = { text:match(PATTERN, at) }
  for index, digits in ipairs(numbers) do
    numbers[index] = tonumber(digits, 16)
  end
  return numbers[1] or 0, numbers[2] or 0, numbers[3] or 0, numbers[4], numbers[5]
end

local function parse_page(page) return parse(page, (">I2"):unpack(page, FIRST_CELL_AT) + 1) end

---@param db tw.sqlite.Database # in the write transaction
---@param cookie integer # the schema cookie when that began
function seal.renew(db, cookie)
  local old, random, step = db:row "SELECT seal, random() | 1, random() & 0xFFFFFF FROM counters"
  local lineage, _, state = parse(old, 1)
  local new = FORMAT:format(
    lineage ~= 0 and lineage or random,
    state,
    state + 1 + step,
    cookie,
    db:row "PRAGMA schema_version"
  )
  db:row("UPDATE counters SET seal = ?1", new)
end

---The state of the file itself, without its log.
---@param db tw.sqlite.Database
---@return tw.news.FileState
function seal.of_file(db)
  local header = db:read_file(0, FILE_HEADER)
  local size = (">I2"):unpack(header, PAGE_SIZE_AT)
  size = size == 1 and 65536 or math.max(size, 512)
  local lineage, _, state = parse_page(db:read_file(size, size))
  return { lineage = lineage, state = state, cookie = (">I4"):unpack(header, COOKIE_AT) }
end

---Iterates over the number and the content of the first two pages, each time that a log has one.
---@param log file*
local function first_pages(log)
  local header = log:read(LOG_HEADER) or ""
  local size = #header == LOG_HEADER and (">I4"):unpack(header, 9) or 0
  local at = LOG_HEADER
  return function()
    while size >= 512 and size <= 65536 and log:seek("set", at) do
      at = at + FRAME_HEADER + size
      local frame = log:read(FRAME_HEADER) or ""
      if frame:sub(9, 16) ~= header:sub(17, 24) then return nil end -- from before it was restarted
      local number = (">I4"):unpack(frame)
      local page = number <= 2 and log:read(size)
      if page and #page == size then return number, page end
    end
  end
end

---Only the holder of the store's lock can trust a "false": a writer changes both files in turn.
---@param db tw.sqlite.Database
---@param path string
---@return boolean? # nil if the log has no commit of a store's
function seal.matches_log(db, path)
  local file = seal.of_file(db)
  local log <close>, problem, errno = io.open(path .. "-wal", "rb")
  if errno == NO_SUCH_FILE then return nil end
  if not log then error { code = "io", message = problem } end
  log:setvbuf "no"
  local has_state, has_cookie, verdict = false, false, nil
  for number, page in first_pages(log) do
    if number == 1 then
      has_cookie = has_cookie or (">I4"):unpack(page, COOKIE_AT) == file.cookie
    else
      local _, before, after, cookie_before, cookie = parse_page(page)
      has_state = has_state or before == file.state or after == file.state
      has_cookie = has_cookie or not cookie or cookie_before == file.cookie or cookie == file.cookie
      verdict = false
    end
    if has_state and has_cookie then return true end
  end
  return verdict
end

return seal
