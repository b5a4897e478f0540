--- The format version of an SQLite store, and bringing an older file up to date.
local sql_schema = require "tidewheel.news.sql.schema"

local schema = { STEPS = sql_schema.STEPS }

local APPLICATION_ID = 0x54574E53 -- "TWNS"
local CHECKED_WHOLE = 256 * 1024 * 1024 -- bytes; a larger file would keep a server from starting

---The file's format version, 0 if it is empty. Raises if this release cannot use the file.
---@param db tw.sqlite.Database
---@return integer
function schema.version(db)
  local application, version, objects = db:row [[
    SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)
    FROM pragma_application_id, pragma_user_version]]
  if application == 0 and objects == 0 then return 0 end
  if application ~= APPLICATION_ID then
    error { code = "foreign", message = "it is some other program's database" }
  end
  sql_schema.check_version(version)
  return version
end

---@param db tw.sqlite.Database # of the current format
---@return boolean
function schema.is_upgrading(db) return db:row "SELECT unmended FROM counters" > 0 end

---Runs the missing steps. The caller holds the write transaction, so it is all or nothing.
---@param db tw.sqlite.Database
---@return boolean has_changed
function schema.migrate(db)
  if db:row "PRAGMA user_version" == #schema.STEPS then return false end
  local version = schema.version(db)
  -- Format 1 could not tell its own log from one that was left beside a restored backup.
  local is_large = db:row "PRAGMA page_count" * db:row "PRAGMA page_size" > CHECKED_WHOLE
  local damage = db:row(is_large and "PRAGMA quick_check(groups)" or "PRAGMA quick_check(1)")
  if damage ~= "ok" then
    error {
      code = "corrupt",
      message = "it is damaged (`tidewheel news restore` puts a backup back)",
    }
  end
  sql_schema.upgrade(db, version, db.script)
  local sql = "PRAGMA application_id = %d; PRAGMA user_version = %d"
  db:script(sql:format(APPLICATION_ID, #schema.STEPS))
  return true
end

return schema
