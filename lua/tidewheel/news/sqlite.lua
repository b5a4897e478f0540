--- The SQLite store: one file that several processes share.
--- Reads run on the loop, and never wait there for a writer or the disk. Writes take turns through
--- a lock file.
local SqlStore = require "tidewheel.news.sql_store"
local attempt = require "tidewheel.news.attempt"
local changes = require "tidewheel.news.sql_changes"
local kind_of = require "tidewheel.news.kind_of"
local schema = require "tidewheel.news.sqlite_schema"
local sqlite = require "tidewheel.core.sqlite"
local sqlite_file = require "tidewheel.news.sqlite_file"
local system = require "tidewheel.core.system"
local tw = require "tidewheel"

local LOCK_TIMEOUT = 10000

local store = {}

---Readies the file, and makes its path the one that is the same from any folder and by any link.
---@param file tw.news.SqliteFile
local function prepare(file, create)
  if create then
    local folder = file.path:match "^(.*/)"
    if folder and select(3, system.stat(folder)) == "not_found" then
      error { code = "io", message = "there is no folder " .. folder }
    end
    sqlite_file.make(file.path)
  elseif not kind_of(file.path) then
    local message = "there is no such file (`tidewheel news import` makes a store)"
    error { code = "not_found", message = message }
  end
  -- With a folder in front, no name has a special meaning to SQLite.
  if not file.path:find "^/" then file.path = "./" .. file.path end
  local db <close> = sqlite_file.connect(file, "")
  file.path = db:row "SELECT file FROM pragma_database_list WHERE name = 'main'"
  local is_current, is_read_only = schema.version(db) == #schema.STEPS, db:is_read_only()
  -- Some ways of making a backup leave it without a write-ahead log.
  if not is_current or not is_read_only and db:row "PRAGMA journal_mode" ~= "wal" then
    sqlite_file.write(file, changes.apply, {})
  elseif not is_read_only then -- now, since descriptors may be short when a post comes
    sqlite_file.connect(file, sqlite_file.WRITER_SETTINGS):shelve(file.writer)
  end
end

---@param file tw.news.SqliteFile
local function open(file, options)
  prepare(file, options.create)
  sqlite_file.query(file, "row", "SELECT * FROM counters") -- which leaves its connection ready
  -- Only the first read can find the file locked, by a process that is closing or recovering it.
  local db = sqlite_file.connect(
    file,
    sqlite_file.READER_SETTINGS .. "SELECT * FROM counters; PRAGMA busy_timeout = 0"
  )
  ---@async
  local function offload(name, ...) return tw.offload("tidewheel.news.sqlite_file", name, file, ...) end
  local disk_turn = tw.mutex() -- a slow disk takes one thread and one connection, not all
  ---@async
  local function query_async(...)
    local _turn <close> = disk_turn:guard()
    return offload("query", ...)
  end
  ---@async
  local function commit_async(list) return offload("commit", list) end
  local function commit(list)
    db:end_snapshot() -- or the log could not be emptied while a fiber imports
    return sqlite_file.commit(file, list)
  end
  db:serve(query_async)

  local opened = SqlStore.new(db, options.server_name or "localhost", commit, commit_async)
  opened.location, opened.is_read_only = file.path, db:is_read_only()
  function opened.writing(fn, ...) return sqlite_file.write(file, fn, ...) end
  function opened.reading(fn, ...) return sqlite_file.read(file, fn, ...) end
  for _, suffix in ipairs { "", "-wal", "-shm", "-lock" } do
    local kind, identity = kind_of(file.path .. suffix)
    if kind then opened.files[identity] = true end
  end
  return opened
end

---@param path string
---@param options tw.news.Options
---@return tw.news.SqlStore? store, string? message, string? code
function store.open(path, options)
  local file, shelves = { path = path, timeout = options.lock_timeout or LOCK_TIMEOUT }, {}
  shelves[1], file.writer = sqlite.shelf()
  shelves[2], file.reader = sqlite.shelf()
  local function clear_shelves()
    shelves[1]:close()
    shelves[2]:close()
  end
  local opened, message, code = attempt("open the store", path, open, file, options)
  if not opened then
    clear_shelves()
    local remedy = " (even to read it, this user must be able to write to its folder)"
    return nil, code == "read_only" and message .. remedy or message, code
  end
  opened.label = path
  function opened:close()
    clear_shelves()
    SqlStore.close(self)
  end
  return opened
end

return store
