--- Transactions on an SQLite store's file. They block, and may run on any thread.
local attempt = require "tidewheel.news.attempt"
local changes = require "tidewheel.news.sql_changes"
local disk = require "tidewheel.core.disk"
local schema = require "tidewheel.news.sqlite_schema"
local sqlite = require "tidewheel.core.sqlite"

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
---@field writer integer # the shelf that keeps a connection for commits
---@field reader integer # and the one for queries

local sqlite_file = { WRITER_SETTINGS = WRITER_SETTINGS, READER_SETTINGS = READER_SETTINGS }

local function check_io(result, problem) return result or error { code = "io", message = problem } end

---Makes a file if there is none. SQLite would let everyone read it.
---@param path string
---@param model? string # whose mode it gets, instead of being for its owner alone
function sqlite_file.make(path, model) check_io(sqlite.make_file(path, model)) end

---@param file tw.news.SqliteFile
---@param settings string
function sqlite_file.connect(file, settings)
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
function sqlite_file.write(file, fn, ...)
  sqlite_file.make(file.path .. "-lock", file.path)
  local lock <close>, problem = disk.lock(file.path .. "-lock", file.timeout)
  if lock == false then error { code = "busy", message = "another writer holds its lock" } end
  check_io(lock, problem)

  local db <close> = sqlite.take(file.writer) or sqlite_file.connect(file, WRITER_SETTINGS)
  db:row "BEGIN IMMEDIATE"
  schema.migrate(db)
  local result = fn(db, ...)
  db:row "COMMIT"
  db:shelve(file.writer)
  return result
end

---@param file tw.news.SqliteFile
function sqlite_file.read(file, fn, ...)
  local db <close> = sqlite_file.connect(file, READER_SETTINGS .. "BEGIN")
  return fn(db, ...)
end

---Applies changes in one durable transaction. It blocks, so a server calls it on a pool thread.
---@param file tw.news.SqliteFile
---@param list tw.news.Change[]
---@return tw.news.Result[]? results, string? message, string? code
function sqlite_file.commit(file, list)
  return attempt("write to", file.path, sqlite_file.write, file, changes.apply, list)
end

---Makes, on a pool thread, a query that has to wait for the disk.
---@param file tw.news.SqliteFile
---@param method "row"|"rows"|"page"
function sqlite_file.query(file, method, ...)
  local db <close> = sqlite.take(file.reader) or sqlite_file.connect(file, READER_SETTINGS)
  local results = table.pack(db[method](db, ...))
  db:shelve(file.reader)
  return table.unpack(results, 1, results.n)
end

return sqlite_file
