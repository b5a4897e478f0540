--- The SQLite store: one file that several processes share.
--- Reads run on the loop and never wait for a writer. Writes take turns through a lock file.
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
  PRAGMA busy_timeout = 0;
  PRAGMA query_only = ON;
  PRAGMA cache_size = -8192;
]]

local store = {}

---Before 3.51.3, SQLite can lose a commit when two connections write or checkpoint at once. So the
---lock covers the checkpoint that follows a commit, which SQLite's own write lock does not.
---Each transaction has its own connection, as it may run on any thread; closing it rolls back.
local function write(path, timeout, fn, ...)
  local lock <close>, problem = disk.lock(path .. "-lock", timeout)
  if lock == false then error { code = "busy", message = "another writer holds its lock" } end
  if not lock then error { code = "io", message = problem } end

  local db <close> = sqlite.open(path)
  db:script(("PRAGMA busy_timeout = %d; %s BEGIN IMMEDIATE"):format(timeout, WRITER_SETTINGS))
  schema.migrate(db)
  local result = fn(db, ...)
  db:script "COMMIT"
  return result
end

local function read(path, timeout, fn, ...)
  local db <close> = sqlite.open(path)
  db:script(("%s PRAGMA busy_timeout = %d; BEGIN"):format(READER_SETTINGS, timeout))
  return fn(db, ...)
end

---Applies changes in one durable transaction. It blocks, so a server calls it on a pool thread.
---@param path string
---@param timeout integer
---@param list tw.news.Change[]
---@return tw.news.Result[]? results, string? message, string? code
function store.commit(path, timeout, list)
  return SqlStore.attempt("write to", path, write, path, timeout, changes.apply, list)
end

---Readies the file. Returns its real path, which is the same from any folder and through any link.
local function prepare(path, create, timeout)
  if not create and not disk.kind(path) then
    local message = "there is no such file (`tidewheel news import` makes a store)"
    error { code = "not_found", message = message }
  end
  -- With a folder in front, no name has a special meaning to SQLite.
  local db <close> = sqlite.open(path:find "^/" and path or "./" .. path, create)
  db:script(("PRAGMA busy_timeout = %d"):format(timeout))
  local real_path = db:row "SELECT file FROM pragma_database_list WHERE name = 'main'"
  if schema.version(db) < #schema.STEPS then write(real_path, timeout, changes.apply, {}) end
  return real_path
end

local function connect(path, options)
  local timeout = options.lock_timeout or LOCK_TIMEOUT
  local real_path = prepare(path, options.create, timeout)
  local db = sqlite.open(real_path)
  -- Only the first read can find the file locked, by a process that is closing or recovering it.
  db:script(
    ("PRAGMA busy_timeout = %d; SELECT * FROM counters; %s"):format(timeout, READER_SETTINGS)
  )

  db:share_snapshots()

  local function commit(list)
    db:end_snapshot() -- or the log could not be emptied while a fiber imports
    return store.commit(real_path, timeout, list)
  end
  ---@async
  local function commit_async(list)
    return tw.offload("tidewheel.news.sqlite", "commit", real_path, timeout, list)
  end
  local opened = SqlStore.new(db, options.server_name or "localhost", commit, commit_async)
  opened.location, opened.label, opened.is_read_only = real_path, path, db:is_read_only()
  function opened.writing(fn, ...) return write(real_path, timeout, fn, ...) end
  function opened.reading(fn, ...) return read(real_path, timeout, fn, ...) end
  for _, suffix in ipairs { "", "-wal", "-shm", "-lock" } do
    local kind, identity = disk.kind(real_path .. suffix)
    if kind then opened.files[identity] = true end
  end
  return opened
end

---@param path string
---@param options tw.news.Options
---@return tw.news.SqlStore? store, string? message, string? code
function store.open(path, options)
  local opened, message, code = SqlStore.attempt("open the store", path, connect, path, options)
  if code ~= "read_only" then return opened, message, code end
  return nil, message .. " (even to read it, this user must be able to write to its folder)", code
end

return store
