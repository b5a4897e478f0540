--- The SQLite store: one file that several processes share.
--- Reads run on the loop, and never wait there for a writer or the disk. Writes take turns through
--- a lock file.
local Spool = require "tidewheel.news.sql.spool"
local SqlStore = require "tidewheel.news.sql.store"
local attempt = require "tidewheel.news.attempt"
local changes = require "tidewheel.news.sql.changes"
local kind_of = require "tidewheel.news.kind_of"
local log = require "tidewheel.log"
local replacement = require "tidewheel.news.sql.sqlite_replacement"
local schema = require "tidewheel.news.sql.sqlite_schema"
local seal = require "tidewheel.news.sql.sqlite_seal"
local sqlite = require "tidewheel.core.sqlite"
local sqlite_file = require "tidewheel.news.sql.sqlite_file"
local tw = require "tidewheel"

local LOCK_TIMEOUT = 10000

local store = {}

---Even a reader makes the index of the log, a file of 32 KiB. On a full disk SQLite can keep that
---in memory instead, for as long as no writer has the store open.
---@param file tw.news.SqliteFile
local function first_read(file)
  local ok, db = pcall(sqlite_file.connect, file, "SELECT count(*) FROM sqlite_master")
  if ok then return db end
  local failure = db --[[@as { code: string, message: string }]]
  if failure.code ~= "io" and failure.code ~= "full" then error(failure, 0) end
  file.parameters = "mode=ro&readonly_shm=1"
  local is_readable, reader = pcall(sqlite_file.connect, file, "SELECT count(*) FROM sqlite_master")
  if not is_readable then error(failure, 0) end
  log.warn(
    "%s is open for reading only, since its disk seems to be full: %s",
    file.path,
    failure.message
  )
  return reader
end

---@param file tw.news.SqliteFile
local function prepare(file)
  local db <close> = first_read(file)
  local is_current, is_read_only = schema.version(db) == #schema.STEPS, db:is_read_only()
  if file.parameters and not is_current then
    error { code = "full", message = "its disk has no room to upgrade it from an older format" }
  end
  -- Some ways of making a backup leave it without a write-ahead log.
  if not is_current or not is_read_only and db:row "PRAGMA journal_mode" ~= "wal" then
    sqlite_file.write(file, changes.apply, {})
  elseif not is_read_only then -- now, since descriptors may be short when a post comes
    sqlite_file.connect(file, sqlite_file.WRITER_SETTINGS):shelve(file.writer)
  end
end

---@param file tw.news.SqliteFile
local function open(file, options)
  sqlite_file.locate(file, options.create)
  replacement.drop_stale_log(file)
  prepare(file)
  sqlite_file.query(file, "row", "SELECT * FROM counters") -- which leaves its connection ready
  -- Only the first read can find the file locked, by a process that is closing or recovering it.
  local db = sqlite_file.connect(
    file,
    sqlite_file.READER_SETTINGS .. "SELECT * FROM counters; PRAGMA busy_timeout = 0"
  )
  local opened
  local is_same_file = replacement.watch(file, db, function() opened.bases = {} end)
  local function check()
    if not is_same_file() then error(seal.REPLACED) end
  end
  local function refuse() return attempt("write to", file.path, error, seal.REPLACED) end
  ---@async
  local function offload(name, ...)
    return tw.offload("tidewheel.news.sql.sqlite_file", name, file, ...)
  end
  local disk_turn = tw.mutex() -- a slow disk takes one thread and one connection, not all
  ---@async
  local function query_async(...)
    local _turn <close> = disk_turn:guard()
    return offload("query", ...)
  end
  ---@async
  local function commit_async(list)
    if not is_same_file() then return refuse() end
    return offload("commit", list)
  end
  local function blocking(write, ...)
    check()
    db:end_snapshot() -- or the log could not be emptied while a fiber imports
    return write(file, ...)
  end
  local function commit(list)
    return attempt("write to", file.path, blocking, sqlite_file.write, changes.apply, list)
  end
  db:serve(query_async, check)

  opened = SqlStore.new(db, options.server_name or "localhost", commit, commit_async)
  opened.location, opened.is_read_only = file.path, db:is_read_only()
  ---@async
  local function slow_row(...) return offload("query", "row", ...) end
  ---@async
  local function slice(...) return offload("query", "slice", "articles", "body", ...) end
  opened.large = Spool.new(db, slow_row, slice)
  opened.integrity_check = "PRAGMA integrity_check"
  function opened.writing(fn, ...) return blocking(sqlite_file.write, fn, ...) end
  function opened.reading(fn, ...) return blocking(sqlite_file.read, fn, ...) end
  ---@async
  function opened.searching(search)
    check()
    return tw.current() and offload("search", search) or sqlite_file.search(file, search)
  end
  function opened.erase(rewrite)
    return attempt("wipe", file.path, blocking, sqlite_file.erase, rewrite)
  end
  ---The last connection to close moves the log into the file, so a stopped store is one file.
  function opened.release_log() db:keep_log(not is_same_file()) end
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
  local is_closed = false
  function opened.close()
    if is_closed then return end
    is_closed = true
    clear_shelves()
    pcall(opened.release_log) -- after a failure the log stays, which is safe
    SqlStore.close(opened)
  end
  -- It runs before the connection's, and `open_as_is` adds to what it does.
  opened.finalizer = setmetatable({}, { __gc = function() opened.close() end })
  return opened
end

---Opens a store without upgrading it. One that needs an upgrade is read from a temporary copy.
---@param path string
---@param options tw.news.Options
---@return tw.news.SqlStore? store, string? message, string? code
function store.open_as_is(path, options)
  local file = { path = path, timeout = options.lock_timeout or LOCK_TIMEOUT }
  local copy, message, code = attempt("open the store", path, function()
    sqlite_file.locate(file)
    replacement.drop_stale_log(file)
    local db <close> = first_read(file)
    local version = schema.version(db)
    if version == 0 then error { code = "corrupt", message = "it is empty" } end
    if version == #schema.STEPS and not schema.is_upgrading(db) then return path end
    local name = os.tmpname()
    local ok, failure = pcall(db.row, db, "VACUUM INTO ?1", name)
    return ok and name or os.remove(name) and error(failure, 0)
  end)
  if not copy then return nil, message, code end
  if copy == path then return store.open(path, options) end
  local opened
  opened, message, code = store.open(copy, options)
  if not opened then
    replacement.remove(copy)
    return nil, message, code
  end
  local close = opened.close
  function opened.close()
    close(opened)
    replacement.remove(copy)
  end
  opened.label = path
  return opened
end

return store
