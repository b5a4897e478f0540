--- Puts a backup in the place of a store's content, in one transaction that running servers see
--- like any other. What must never go back stays: the numbers that have been given out, the
--- removals, the positions of feeds, and which groups are private.
local attempt = require "tidewheel.news.attempt"
local changes = require "tidewheel.news.sql.changes"
local copy = require "tidewheel.news.sql.tables"
local news = require "tidewheel.news"
local verify = require "tidewheel.news.sql.verify"

---@class tw.news.Restored
---@field articles integer
---@field groups integer
---@field damaged? string # where the store's file is kept, if it could not be written to
---@field may_reuse_numbers? boolean # nothing could be read from that file

local function check(result, message, code)
  return result or error { message = message, code = code }
end

---@param db tw.news.Database
local function what_stays(db)
  return {
    counters = db:rows("SELECT last_article, last_arrival FROM counters")[1],
    groups = db:rows "SELECT * FROM groups",
    removed = db:rows("SELECT message_id FROM history WHERE article = ?1", changes.REMOVED),
    feeds = db:rows "SELECT * FROM feeds",
    guards = db:rows "SELECT * FROM guards",
  }
end

---A group that is newer than the backup stays as a dropped one, which keeps its id and numbers.
---@param db tw.news.Database
local function keep_numbers(db, group)
  local sql = "SELECT id, name FROM groups WHERE id = ?1 OR name = ?2"
  local same = db:rows(sql, group.id, group.name)[1]
  if not same then
    group.status, group.description, group.low, group.count = changes.DROPPED, "", group.high + 1, 0
    return copy.insert(db, "groups", group)
  end
  if same.id ~= group.id or same.name ~= group.name then
    local text =
      "it is a backup of another store, to judge by the group %s (restore it to a new one)"
    error { code = "foreign", message = text:format(group.name) }
  end
  sql = [[UPDATE groups SET high = ?2, low = CASE WHEN count = 0 THEN ?3 ELSE low END
    WHERE id = ?1 AND high < ?2]]
  db:row(sql, group.id, group.high, group.high + 1)
end

---@param db tw.news.Database # in the write transaction
---@param backup tw.news.SqlStore
---@return tw.news.Restored
local function replace_rows(db, backup, kept)
  kept = kept or what_stays(db)
  backup.reading(copy.rows, db)
  for _, group in ipairs(kept.groups) do
    keep_numbers(db, group)
  end
  for column, value in pairs(kept.counters) do
    db:row(("UPDATE counters SET %s = ?1 WHERE %s < ?1"):format(column, column), value)
  end
  for _, feed in ipairs(kept.feeds) do
    db:row("DELETE FROM feeds WHERE name = ?1", feed.name)
    copy.insert(db, "feeds", feed)
  end
  local list = {}
  for _, guard in ipairs(kept.guards) do
    list[#list + 1] = { kind = "guard", guard = guard }
  end
  for _, row in ipairs(kept.removed) do
    list[#list + 1] = { kind = "remove", message_id = row.message_id }
  end
  changes.apply(db, list)
  for _, row in ipairs(kept.removed) do -- those that the backup never had
    db:row(
      "INSERT INTO history VALUES (?1, ?2) ON CONFLICT DO NOTHING",
      row.message_id,
      changes.REMOVED
    )
  end
  return {
    articles = db:row "SELECT count(*) FROM articles",
    groups = db:row("SELECT count(*) FROM groups WHERE status <> ?1", changes.DROPPED),
  }
end

local function restore_into(backup, name, options, kept)
  local store <close> =
    check(news.open(name, { create = true, lock_timeout = options.lock_timeout }))
  if store.location == backup.location then
    error { code = "exists", message = "the backup is the store itself" }
  end
  local done = store.writing(replace_rows, backup, kept)
  if store.erase then store.erase(true) end -- the restore is done even if a reader holds the log
  return done
end

local function salvage(path)
  local store <close> = check(news.open(path))
  return store.reading(what_stays)
end

---A damaged SQLite file cannot be written to, so a new one is made beside it and moved into place.
local function replace_file(backup, path, options)
  local replacement = require "tidewheel.news.sql.sqlite_replacement"
  local sqlite_file = require "tidewheel.news.sql.sqlite_file"
  local file = { path = path, timeout = options.lock_timeout }
  sqlite_file.locate(file)
  local is_readable, kept = pcall(salvage, path)
  local _lock <close> = sqlite_file.lock(file)
  local new, damaged = file.path .. "-new", file.path .. "-damaged"
  local _leftovers <close> = setmetatable({}, { __close = function() replacement.remove(new) end })
  replacement.remove(new)
  sqlite_file.make(new, file.path)
  local done = restore_into(backup, new, options, is_readable and kept or nil)
  check(os.rename(file.path, damaged))
  replacement.install(file.path, new)
  done.damaged, done.may_reuse_numbers = damaged, not is_readable
  return done
end

local function restore(backup, name, options)
  local fault
  check(verify(backup, function(text) fault = fault or text end))
  if fault then error { code = "corrupt", message = "the backup is damaged: " .. fault } end
  local ok, result = pcall(restore_into, backup, name, options)
  if ok then return result end
  if result.code ~= "corrupt" or news.is_url(name) then error(result, 0) end
  return replace_file(backup, name, options)
end

---Blocks until it is done. After a failure the store is as it was.
---@param backup tw.news.SqlStore
---@param name string # the store's file or URL; it is made if need be
---@param options { lock_timeout: integer }
---@return tw.news.Restored? done, string? message, string? code
return function(backup, name, options)
  return attempt("restore", backup.label, restore, backup, name, options)
end
