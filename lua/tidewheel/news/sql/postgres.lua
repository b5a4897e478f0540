--- The PostgreSQL store: a schema that servers on any number of machines share.
--- Writers take turns through one lock, which is held until the commit shows. So numbers are given
--- out in the order in which readers see them, which a sequence would not promise.
local Database = require "tidewheel.news.sql.postgres_database"
local Spool = require "tidewheel.news.sql.spool"
local SqlStore = require "tidewheel.news.sql.store"
local changes = require "tidewheel.news.sql.changes"
local postgres = require "tidewheel.postgres"
local schema = require "tidewheel.news.sql.schema"

local LOCK_TIMEOUT, CONNECTIONS = 10000, 4
local REPLY_TIME = 2000 -- past the wait for the lock, so that its own failure is the one reported
local WRITE_LOCK = 0x54574E53 -- "TWNS"

local SETTINGS = {
  search_path = "tidewheel_news",
  default_transaction_isolation = "read committed", -- a writer must see what the last one did
  idle_in_transaction_session_timeout = "30s", -- a frozen server must not keep the lock
  -- Every statement goes by an index, and a plan made for an empty table must suit a full one.
  plan_cache_mode = "force_generic_plan",
  enable_seqscan = false,
  enable_bitmapscan = false,
  enable_hashjoin = false,
  enable_mergejoin = false,
  jit = false,
}

local SLICE = "SELECT substr(body, ?2, ?3) FROM articles WHERE id = ?1"

local TAKE_TURN = [[
  SELECT pg_advisory_xact_lock($1), CASE WHEN current_setting('synchronous_commit') = 'off'
    THEN set_config('synchronous_commit', 'on', true) END]]

local BEGIN_READING = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY"
local ALLOW_SEARCH = [[
  SELECT set_config('statement_timeout', ?1, true), set_config('enable_bitmapscan', 'on', true),
    set_config('work_mem', '32MB', true)]]

-- Mail is bytes in any encoding, so every string is a bytea, which also sorts as in SQLite.
local TYPES = { INTEGER = "bigint", TEXT = "bytea" }

local FOUNDATION = [[
  CREATE TABLE format (version bigint NOT NULL, identity uuid NOT NULL);
  INSERT INTO format VALUES (0, gen_random_uuid());
  CREATE FUNCTION tab_field(fields bytea, n integer) RETURNS bytea IMMUTABLE LANGUAGE sql
    AS $$ SELECT decode(split_part(encode(fields, 'escape'), chr(9), n), 'escape') $$;
]]

local store = {}

---The format version, 0 if there is no store; and what tells this store from all others.
---@async
---@param db tw.news.PostgresDatabase
---@return integer version, string? identity
local function format_of(db)
  local sql = "SELECT 1 FROM pg_tables WHERE schemaname = 'tidewheel_news' AND tablename = 'format'"
  if not db:row(sql) then return 0 end
  local version, identity = db:row "SELECT version, identity FROM format"
  ---@cast version integer
  schema.check_version(version)
  return version, identity
end

---@async
---@param db tw.news.PostgresDatabase
local function run_step(db, sql) db:script((sql:gsub(" WITHOUT ROWID", ""):gsub("%u+", TYPES))) end

---A later release may have upgraded the store since it was opened.
---@async
local function if_current(db, fn, ...)
  schema.check_version(db:row "SELECT version FROM format")
  return fn(db, ...)
end

---@async
---@param db tw.news.PostgresDatabase # in the write transaction
local function migrate(db)
  local version = format_of(db)
  if version == #schema.STEPS then return true end
  -- A role that may not create schemas can be given this one ready-made.
  if not db:row "SELECT 1 FROM pg_namespace WHERE nspname = 'tidewheel_news'" then
    db:script "CREATE SCHEMA tidewheel_news"
  end
  if version == 0 then db:script(FOUNDATION) end
  schema.upgrade(db, version, run_step)
  -- Servers of format 1 do not look at the version again. Without a default, their articles are
  -- refused, rather than stored with the fields that format 2 leaves out.
  db:script "ALTER TABLE articles ALTER line_ends DROP DEFAULT"
  db:row("UPDATE format SET version = ?1", #schema.STEPS)
  return true
end

---@async
---@param db tw.news.PostgresDatabase
---@param search tw.news.Search
local function run_search(db, search)
  db:row(ALLOW_SEARCH, tostring(math.max(search.timeout // 2, 1))) -- two statements do the work
  return require "tidewheel.news.sql.search"(db, db.text_index.matches, search)
end

---@async
---@param pool tw.postgres.Pool
---@param options tw.news.Options
---@param keeps_format? boolean
local function connect(pool, options, keeps_format)
  local db = Database.new(pool, pool.label)

  ---@async
  local function transact(opening, value, fn, ...)
    return db:check(pool:transaction(function(tx, ...)
      db:check(tx:send(opening, table.unpack(value)))
      return fn(Database.new(tx, pool.label), ...)
    end, ...))
  end
  ---@async
  local function writing(fn, ...) return transact(TAKE_TURN, { WRITE_LOCK }, if_current, fn, ...) end
  ---@async
  local function commit(list)
    return SqlStore.attempt("write to", pool.label, writing, changes.apply, list)
  end

  local version = format_of(db)
  if version == 0 and not options.create then
    error { code = "not_found", message = "it has no store (`tidewheel news import` makes one)" }
  end
  if keeps_format and version > 0 and version < #schema.STEPS then
    local message = "it has an older format, and `check` does not upgrade it: "
      .. "back it up, and `tidewheel news verify` or `serve` will"
    error { code = "format", message = message }
  end
  if version < #schema.STEPS then transact(TAKE_TURN, { WRITE_LOCK }, migrate) end

  local opened = SqlStore.new(db, options.server_name or "localhost", commit, commit)
  opened.location, opened.label, opened.writing = select(2, format_of(db)), pool.label, writing
  ---@async
  local function slow_row(...) return db:row(...) end
  ---@async
  local function slice(id, offset, size) return db:row(SLICE, id, offset + 1, size) end
  opened.large = Spool.new(db, slow_row, slice)
  ---@async
  function opened.reading(fn, ...) return transact(BEGIN_READING, {}, fn, ...) end
  ---@async
  function opened.searching(search) return opened.reading(run_search, search) end
  return opened
end

---@async
---@param url string
---@param options tw.news.Options
---@param keeps_format? boolean
---@return tw.news.SqlStore? store, string? message, string? code
function store.open(url, options, keeps_format)
  local lock_timeout = options.lock_timeout or LOCK_TIMEOUT
  local settings = {
    lock_timeout = math.max(lock_timeout --[[@as integer]], 1),
  }
  local pool, problem, code = postgres.open(url, {
    size = options.connections or CONNECTIONS,
    prepare = true,
    timeout = settings.lock_timeout + REPLY_TIME,
    settings = require("tidewheel.schema").merge(SETTINGS, settings),
  })
  if not pool then return nil, "cannot open the store: " .. problem, code end
  local opened
  opened, problem, code =
    SqlStore.attempt("open the store", pool.label, connect, pool, options, keeps_format)
  if not opened then pool:close() end
  return opened, problem, code
end

---Opens a store without upgrading it. One that needs an upgrade is refused.
---@async
---@param url string
---@param options tw.news.Options
function store.open_as_is(url, options) return store.open(url, options, true) end

return store
