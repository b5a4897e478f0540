--- Follows a public-inbox: takes what it has gained since the last run, under the same numbers,
--- and withdraws what it has lost.
local Index = require "tidewheel.news.sources.inbox.index"
local Repository = require "tidewheel.news.sources.inbox.repository"
local sqlite = require "tidewheel.core.sqlite"

local PAGE_BYTES = 64 * 1024

---How far a repository has been read. The store keeps it as these four, with spaces between.
---@class tw.news.Position
---@field count integer # of the messages that were ever added to it
---@field high integer # the inbox's last number then, or 0 if it had no index
---@field max_size integer # larger messages were left out
---@field tips string

---@class tw.news.Repository
---@field last? tw.news.Position
---@field count integer # as in its position, once it has been replayed

local inbox = { repositories = Repository.find }

---@return tw.news.Position?
local function parse_position(text)
  local count, high, max_size, tips = (text or ""):match "^(%d+) (%d+) (%d+) ([%x ]*)$"
  local integer = math.tointeger
  return tips
    and { count = integer(count), high = integer(high), max_size = integer(max_size), tips = tips }
end

---A later epoch deletes from an earlier one, so if one must be read from its start, all must.
---@param epochs tw.news.Repository[]
local function can_resume(epochs, max_size)
  for at, epoch in ipairs(epochs) do
    local last = epoch.last
    if last and at > 1 and not epochs[at - 1].last then return false end
    if last and (last.max_size < max_size or not epoch:continues(last.tips)) then return false end
  end
  return true
end

---Plays the history into two tables: `live` has the new blobs, and `deleted` those that have gone.
---Each is numbered as by an inbox that has had them all, until an index says otherwise.
---@param epochs tw.news.Repository[]
---@return integer total # of the messages that were ever added
local function replay(db, epochs, resumes)
  local total = 0
  for at, epoch in ipairs(epochs) do
    local from = resumes and epoch.last or { count = 0, tips = "" }
    epoch.count = from.count
    local function add(hash)
      epoch.count = epoch.count + 1
      db:row("INSERT OR IGNORE INTO live VALUES (?1, ?2, ?3)", hash, at, total + epoch.count)
    end
    local function delete(hash)
      db:row("DELETE FROM live WHERE hash = ?1", hash)
      db:row("INSERT OR IGNORE INTO deleted VALUES (?1)", hash)
    end
    if from.tips ~= epoch.tips then epoch:replay(from.tips, add, delete) end
    total = total + epoch.count
  end
  return total
end

---public-inbox-purge and -edit rewrite the history, and leave no record of the blobs they drop.
---They keep its length and its other blobs. A history that has lost either is some other one.
---@param epoch tw.news.Repository
---@param sink tw.news.Sink
local function find_purged(db, epoch, sink)
  local kept = 0
  db:script "SAVEPOINT purged"
  for hash in sink:blobs(epoch.source) do
    if db:row("SELECT 1 FROM live WHERE hash = ?1", hash) then
      kept = kept + 1
    else
      db:row("INSERT OR IGNORE INTO deleted VALUES (?1)", hash)
    end
  end
  if kept > 0 and epoch.count >= epoch.last.count then return end
  db:script "ROLLBACK TO purged"
  sink:remark(epoch.path, "it has another history than before, so what it lacks stays in the group")
end

---@param sink tw.news.Sink
local function withdraw_deleted(db, sink)
  local sql = [[SELECT hash FROM deleted WHERE hash > ?1 AND hash NOT IN (SELECT hash FROM live)
    ORDER BY hash LIMIT 1]]
  for hash in function(_, after) return db:row(sql, after) end, nil, "" do
    sink:withdraw(hash)
  end
end

---Writes one epoch's blobs to a temporary file, which is removed when the result closes.
local function write_list(db, at)
  local path = os.tmpname()
  local list = setmetatable({ path = path }, { __close = function() os.remove(path) end })
  local out <close> = assert(io.open(path, "w"))
  local sql = [[SELECT rowid, hash, coalesce(number, '') FROM sorted
    WHERE rowid >= ?1 AND epoch = ?2 ORDER BY rowid]]
  local row = 0
  while row do
    local text, next_row = db:page("$2 $3\n", PAGE_BYTES, sql, row, at)
    assert(out:write(text))
    row = next_row
  end
  assert(out:flush())
  return list
end

---A blob that the index has yet to reach comes last, and takes the group's next number.
---@param index tw.news.InboxIndex
local function take_numbers(db, index, after)
  db:script "UPDATE live SET number = NULL"
  local sql = "UPDATE live SET number = ?2 WHERE hash = ?1 AND number IS NULL"
  index:each(after, function(hash, number) db:row(sql, hash, number) end)
end

---@param path string
---@param repositories string[]
---@param sink tw.news.Sink
function inbox.read(path, repositories, sink)
  -- An inbox writes to git first. So the tips, read second, have every number up to the index's.
  local index, epochs, is_changed = Index.open(path), {}, false
  for at, repository in ipairs(repositories) do
    local epoch = Repository.open(repository)
    epochs[at], epoch.last = epoch, parse_position(sink:position(epoch.source))
    is_changed = is_changed or not epoch.last or epoch.last.tips ~= epoch.tips
  end
  local resumes = can_resume(epochs, sink.max_size)
  if resumes and not is_changed then return end

  local db <close> = sqlite.open("", true)
  db:script "CREATE TABLE live (hash UNIQUE, epoch, number); CREATE TABLE deleted (hash UNIQUE); BEGIN"
  local total = replay(db, epochs, resumes)
  for _, epoch in ipairs(resumes and {} or epochs) do
    if epoch.last and not epoch:continues(epoch.last.tips) then find_purged(db, epoch, sink) end
  end
  withdraw_deleted(db, sink)
  if index then take_numbers(db, index, resumes and epochs[1].last and epochs[1].last.high or 0) end
  db:script "CREATE TABLE sorted AS SELECT * FROM live ORDER BY number NULLS LAST, rowid"

  local is_whole, high, positions = true, index and index.high, {}
  for at, epoch in ipairs(epochs) do
    local list <close> = write_list(db, at)
    is_whole = epoch:read(list.path, sink) and is_whole
    positions[epoch.source] =
      table.concat({ epoch.count, high or 0, sink.max_size, epoch.tips }, " ")
  end
  if is_whole then sink:mark(positions, high or total) end
end

return inbox
