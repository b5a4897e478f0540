--- Transactions on an SQLite store's file. They block, and may run on any thread.
local attempt = require "tidewheel.news.attempt"
local changes = require "tidewheel.news.sql.changes"
local disk = require "tidewheel.core.disk"
local kind_of = require "tidewheel.news.kind_of"
local schema = require "tidewheel.news.sql.sqlite_schema"
local seal = require "tidewheel.news.sql.sqlite_seal"
local search_index = require "tidewheel.news.sql.sqlite_search"
local sqlite = require "tidewheel.core.sqlite"
local system = require "tidewheel.core.system"

local WRITER_SETTINGS = [[
  PRAGMA page_size = 8192;
  PRAGMA journal_mode = WAL;
  PRAGMA synchronous = FULL;
  PRAGMA fullfsync = ON;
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
---@field parameters? string # for SQLite, as in a URI
---@field writer integer # the shelf that keeps a connection for commits
---@field reader integer # and the one for queries

local sqlite_file = { WRITER_SETTINGS = WRITER_SETTINGS, READER_SETTINGS = READER_SETTINGS }

local function check_io(result, problem) return result or error { code = "io", message = problem } end

---Makes a file if there is none. SQLite would let everyone read it.
---@param path string
---@param model? string # whose mode it gets, instead of being for its owner alone
function sqlite_file.make(path, model) check_io(sqlite.make_file(path, model)) end

---A connection that has read nothing yet. Closing it never moves the log into the file, which may
---have been replaced by then.
---@param file { path: string, parameters: string? }
function sqlite_file.attach(file)
  local name = file.path:gsub("[%%?#]", function(char) return ("%%%02X"):format(char:byte()) end)
  local db = sqlite.open(("file:%s?%s"):format(name:gsub("^/+", "/"), file.parameters or ""))
  db:keep_log(true)
  return db
end

---Makes the file's path the one that is the same from any folder and by any link.
---@param file tw.news.SqliteFile
---@param create? boolean
function sqlite_file.locate(file, create)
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
  local db <close> = sqlite_file.attach(file)
  file.path = db:rows("PRAGMA database_list")[1].file -- which reads nothing
end

---@param file tw.news.SqliteFile
---@param settings string
function sqlite_file.connect(file, settings)
  local db = sqlite_file.attach(file)
  local ok, failure =
    pcall(db.script, db, ("PRAGMA busy_timeout = %d; %s"):format(file.timeout, settings))
  if ok then return db end
  db:close()
  error(failure, 0)
end

---Before 3.51.3, SQLite can lose a commit when two connections write or checkpoint at once. So the
---lock covers the checkpoint that follows a commit, which SQLite's own write lock does not.
---@param file tw.news.SqliteFile
---@return any lock # to be closed
function sqlite_file.lock(file)
  sqlite_file.make(file.path .. "-lock", file.path)
  local lock, problem = disk.lock(file.path .. "-lock", file.timeout)
  if lock == false then error { code = "busy", message = "another writer holds its lock" } end
  return check_io(lock, problem)
end

---@return any result, boolean has_upgraded # so the log has private fields that the store has not
local function transact(db, fn, ...)
  db:row "BEGIN IMMEDIATE"
  local cookie = db:row "PRAGMA schema_version"
  local was_old = schema.migrate(db) or schema.is_upgrading(db)
  local result = fn(db, ...)
  local has_upgraded = was_old and not schema.is_upgrading(db)
  seal.renew(db, cookie)
  db:row "COMMIT"
  return result, has_upgraded
end

---The log has earlier versions of pages, and so has the file until the log is moved into it.
---The commit that follows leaves a seal in the new log.
---@return boolean is_done # false if a reader has held on to the log
local function empty_log(db)
  if db:row "PRAGMA wal_checkpoint(TRUNCATE)" ~= 0 then return false end
  transact(db, changes.apply, {})
  return true
end

---After a failure the connection is closed, which rolls back.
---@param file tw.news.SqliteFile
local function as_writer(file, fn, ...)
  if file.parameters then
    error { code = "read_only", message = "its disk was full when it was opened" }
  end
  local _lock <close> = sqlite_file.lock(file)
  local db <close> = sqlite.take(file.writer) or sqlite_file.connect(file, WRITER_SETTINGS)
  if seal.matches_log(db, file.path) == false then error(seal.REPLACED) end
  local result, has_upgraded = fn(db, ...)
  if has_upgraded then empty_log(db) end
  db:shelve(file.writer)
  return result
end

---Calls `fn(db, ...)` in the write transaction.
---@param file tw.news.SqliteFile
function sqlite_file.write(file, fn, ...) return as_writer(file, transact, fn, ...) end

---SQLite zeroes what it deletes, but not the copy that a row leaves behind when it moves to another
---page. Only rewriting the file is sure to take those out.
local function wipe(db, rewrite)
  if not rewrite then return empty_log(db) end
  empty_log(db) -- first, since there may be no room for the rest
  transact(db, search_index.merge)
  db:script "VACUUM"
  return empty_log(db)
end

---Takes what has been deleted out of the store's files.
---@param file tw.news.SqliteFile
---@param rewrite? boolean # takes time and room in proportion to the store
function sqlite_file.erase(file, rewrite)
  os.remove(file.path .. "-wal.old")
  return as_writer(file, wipe, rewrite)
    or error { code = "busy", message = "a long read, such as a backup, still needs the old text" }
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
---@param method "row"|"rows"|"page"|"slice"
function sqlite_file.query(file, method, ...)
  local db <close> = sqlite.take(file.reader) or sqlite_file.connect(file, READER_SETTINGS)
  local results = table.pack(db[method](db, ...))
  db:shelve(file.reader)
  return table.unpack(results, 1, results.n)
end

---Blocks for up to the search's timeout, so a server calls it on a pool thread.
---@param file tw.news.SqliteFile
---@param search tw.news.Search
---@return tw.news.Found
function sqlite_file.search(file, search)
  local db <close> = sqlite.take(file.reader) or sqlite_file.connect(file, READER_SETTINGS)
  db:row "BEGIN"
  local function matches(...)
    db:limit_time(search.timeout)
    local ok, rows = pcall(search_index.matches, ...) ---@type boolean, any
    -- Only a plain table keeps its fields on the way to the loop.
    if not ok then error(rows.code == "timeout" and { code = "timeout" } or rows, 0) end
    db:limit_time(file.timeout)
    return rows
  end
  local found = require "tidewheel.news.sql.search"(db, matches, search)
  db:row "COMMIT"
  db:shelve(file.reader)
  return found
end

return sqlite_file
