--- What is done when another file takes the place of an SQLite store's. A process that opens the
--- store gets the new file without the old log. One that has it open stops using it.
local log = require "tidewheel.log"
local seal = require "tidewheel.news.sql.sqlite_seal"
local sqlite_file = require "tidewheel.news.sql.sqlite_file"
local system = require "tidewheel.core.system"

local replacement = {}

---Deletes a store that nobody has open.
---@param path string
function replacement.remove(path)
  for _, suffix in ipairs { "", "-wal", "-shm", "-lock" } do
    os.remove(path .. suffix)
  end
end

---Gives a store a new file, and no log. Whoever has the old files open can do these no harm.
---The caller holds the store's lock.
---@param path string
---@param new string # a file in the same folder
function replacement.install(path, new)
  local ok, problem = os.rename(new, path)
  if not ok then error { code = "io", message = problem } end
  os.remove(path .. "-shm")
  os.rename(path .. "-wal", path .. "-wal.old")
end

local function has_stale_log(file)
  local db <close> = sqlite_file.attach(file)
  -- SQLite itself drops a log that it finds beside an empty file.
  return db:read_file(0, 1) ~= "\0" and seal.matches_log(db, file.path) == false
end

---The file is copied, since a running server may still have it open. That also fails, as it should,
---while the backup is only half there.
---@param file tw.news.SqliteFile
function replacement.drop_stale_log(file)
  if not has_stale_log(file) then return end
  local _lock <close> = sqlite_file.lock(file)
  if not has_stale_log(file) then return end
  local new = file.path .. "-new"
  replacement.remove(new)
  sqlite_file.make(new, file.path)
  local alone <close> = sqlite_file.attach { path = file.path, parameters = "immutable=1" }
  local ok, failure = pcall(alone.row, alone, "VACUUM INTO ?1", new)
  if not ok then
    os.remove(new)
    failure.message = "it has been replaced by a file that cannot be copied: " .. failure.message
    error(failure, 0)
  end
  replacement.install(file.path, new)
  log.warn("%s has been replaced, so the log of the earlier file is set aside", file.path)
end

---@class tw.news.FileLook: tw.news.FileState
---@field info table # from `stat`
---@field log_time? integer # when the log was last written

---@return tw.news.FileLook
local function look_at(file, db, info)
  local look = seal.of_file(db) --[[@as tw.news.FileLook]]
  look.info, look.log_time = info, (system.stat(file.path .. "-wal") or {}).mtime_ns
  return look
end

---Whether the file can have come from `seen` by the store's own commits and checkpoints.
---@param seen tw.news.FileLook
---@param now tw.news.FileLook
local function follows(file, db, seen, now)
  if seen.lineage ~= 0 and now.lineage ~= seen.lineage or now.state < seen.state then
    return false
  end
  local verdict = seal.matches_log(db, file.path)
  if verdict ~= nil then return verdict end
  if now.state == seen.state and now.cookie == seen.cookie or not now.log_time then return true end
  -- The log is empty. If the change came through it, it was emptied afterwards. The file's mtime
  -- alone proves nothing, since `cp -p` sets it; nor does its ctime, which `chmod` moves.
  return now.log_time >= now.info.ctime_ns
    or now.log_time ~= seen.log_time and now.log_time >= now.info.mtime_ns
end

---Makes a function that tells whether the store's file is still the one that was opened. It costs
---one `stat` unless the file has changed. Once it has said no, it always does.
---@param file tw.news.SqliteFile
---@param db tw.sqlite.Database
---@param on_change fun()
---@return fun(): boolean
function replacement.watch(file, db, on_change)
  local seen, is_same = look_at(file, db, assert(system.stat(file.path))), true
  local function look(info)
    local now = look_at(file, db, info)
    if not follows(file, db, seen, now) then return false end
    seen = now
    on_change()
    return true
  end
  local function look_twice(info)
    if look(info) then return true end
    local _lock <close> = sqlite_file.lock(file)
    return look(system.stat(file.path) or info)
  end
  return function()
    local known = seen.info
    local info = is_same and system.stat(file.path) -- a deleted store can still be read
    if info and info.inode ~= known.inode then
      is_same = false
    elseif info and (info.ctime_ns ~= known.ctime_ns or info.size ~= known.size) then
      -- Without a descriptor to read the log with, the question waits for the next call.
      local ok, verdict = pcall(look_twice, info)
      is_same = not ok or verdict
    end
    return is_same
  end
end

return replacement
