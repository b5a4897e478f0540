--- The SQLite store: one file that several processes share.
--- Reads run on the loop, and never wait there for a writer or the disk. Writes take turns through
--- a lock file.
local SqlStore = require "tidewheel.news.sql_store"
local changes = require "tidewheel.news.sql_changes"
local disk = require "tidewheel.core.disk"
local schema = require "tidewheel.news.sqlite_schema"
local sqlite = require "tidewheel.core.sqlite"
local tw = require "tidewheel"

local LOCK_TIMEOUT = 10000

local WRITER_SETTINGS = [[
  PRAGMA page_size = 8192;
  PRAGMA journal_mode = WAL;
  PRAGMA synchronous = FULL;
  PRAGMA secure_delete = ON;
  PRAGMA cache_size = -16384;
  PRAGMA journal_size_limit = 33554432;
]]
local READER_SETTINGS = [[
  PRAGMA query_only = ON;
  PRAGMA cache_size = -8192;
  PRAGMA mmap_size = 0;
]] -- a mapped page that is not in memory would stall the loop, and a bad one kill it

---What any thread needs to reach a store.
---@class tw.news.SqliteFile
---@field path string
---@field timeout integer
---@field shelf integer # keeps the writer's connection

local store = {}

local function check_io(result, problem) return result or error { code = "io", message = problem } end

---@param file tw.news.SqliteFile
local function connect(file, settings)
  local db = sqlite.open(file.path)
  local ok, failure =
    pcall(db.script, db, ("PRAGMA busy_timeout = %d; %s"):format(file.timeout, settings))
  if ok then return db end
  db:close()
  error(failure, 0)
end

---Before 3.51.3, SQLite can lose a commit when two connections write or checkpoint at once. So the
---lock covers the checkpoint that follows a commit, which SQLite's own write lock does not.
---After a failure the connection is closed, which rolls back.
---@param file tw.news.SqliteFile
local function write(file, fn, ...)
  check_io(sqlite.make_file(file.path .. "-lock", file.path))
  local lock <close>, problem = disk.lock(file.path .. "-lock", file.timeout)
  if lock == false then error { code = "busy", message = "another writer holds its lock" } end
  check_io(lock, problem)

  local db <close> = sqlite.take(file.shelf) or connect(file, WRITER_SETTINGS)
  db:row "BEGIN IMMEDIATE"
  schema.migrate(db)
  local result = fn(db, ...)
  db:row "COMMIT"
  db:shelve(file.shelf)
  return result
end

---@param file tw.news.SqliteFile
local function read(file, fn, ...)
  local db <close> = connect(file, READER_SETTINGS .. "BEGIN")
  return fn(db, ...)
end

---Applies changes in one durable transaction. It blocks, so a server calls it on a pool thread.
---@param file tw.news.SqliteFile
---@param list tw.news.Change[]
---@return tw.news.Result[]? results, string? message, string? code
function store.commit(file, list)
  return SqlStore.attempt("write to", file.path, write, file, changes.apply, list)
end

---Makes, on a pool thread, a query that has to wait for the disk.
---@param file tw.news.SqliteFile
---@param method "row"|"rows"|"page"
function store.query(file, method, ...)
  return read(file, function(db, ...) return db[method](db, ...) end, ...)
end

---Readies the file, and makes its path the one that is the same from any folder and by any link.
---@param file tw.news.SqliteFile
local function prepare(file, create)
  if create then
    check_io(sqlite.make_file(file.path)) -- SQLite would let everyone read it
  elseif not disk.kind(file.path) then
    local message = "there is no such file (`tidewheel news import` makes a store)"
    error { code = "not_found", message = message }
  end
  -- With a folder in front, no name has a special meaning to SQLite.
  if not file.path:find "^/" then file.path = "./" .. file.path end
  local db <close> = connect(file, "")
  file.path = db:row "SELECT file FROM pragma_database_list WHERE name = 'main'"
  local is_current, is_read_only = schema.version(db) == #schema.STEPS, db:is_read_only()
  -- Some ways of making a backup leave it without a write-ahead log.
  if not is_current or not is_read_only and db:row "PRAGMA journal_mode" ~= "wal" then
    write(file, changes.apply, {})
  elseif not is_read_only then
    connect(file, WRITER_SETTINGS):shelve(file.shelf) -- descriptors may be short when a post comes
  end
end

---@param file tw.news.SqliteFile
local function open(file, options)
  prepare(file, options.create)
  -- Only the first read can find the file locked, by a process that is closing or recovering it.
  local db = connect(file, READER_SETTINGS .. "SELECT * FROM counters; PRAGMA busy_timeout = 0")
  ---@async
  local function offload(name, ...) return tw.offload("tidewheel.news.sqlite", name, file, ...) end
  ---@async
  local function query_async(...) return offload("query", ...) end
  ---@async
  local function commit_async(list) return offload("commit", list) end
  local function commit(list)
    db:end_snapshot() -- or the log could not be emptied while a fiber imports
    return store.commit(file, list)
  end
  db:serve(query_async)

  local opened = SqlStore.new(db, options.server_name or "localhost", commit, commit_async)
  opened.location, opened.is_read_only = file.path, db:is_read_only()
  function opened.writing(fn, ...) return write(file, fn, ...) end
  function opened.reading(fn, ...) return read(file, fn, ...) end
  for _, suffix in ipairs { "", "-wal", "-shm", "-lock" } do
    local kind, identity = disk.kind(file.path .. suffix)
    if kind then opened.files[identity] = true end
  end
  return opened
end

---@param path string
---@param options tw.news.Options
---@return tw.news.SqlStore? store, string? message, string? code
function store.open(path, options)
  local shelf, number = sqlite.shelf()
  local file = { path = path, timeout = options.lock_timeout or LOCK_TIMEOUT, shelf = number }
  local opened, message, code = SqlStore.attempt("open the store", path, open, file, options)
  if not opened then
    shelf:close()
    local remedy = " (even to read it, this user must be able to write to its folder)"
    return nil, code == "read_only" and message .. remedy or message, code
  end
  opened.label = path
  function opened:close()
    shelf:close()
    SqlStore.close(self)
  end
  return opened
end

return store
