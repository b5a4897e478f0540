--- Keeps an SQL store's search index, inside the write transaction.
---
--- `documents` has each indexed article's decoded text under a key that sorts by date. The engine's
--- own index has the words under the same key, so it gives the newest matches first and can stop
--- after a page. Articles up to `counters.unindexed` may lack both, until a server catches up.
local record = require "tidewheel.news.mail.record"

local KEYS_PER_SECOND = 1 << 14 -- more articles with one date spill into the next second
local STEP_ARTICLES, STEP_BYTES = 256, 4 * 1024 * 1024

---What differs between the engines.
---@class tw.news.TextIndex
---@field SCHEMA string
---@field decode fun(stored: table): tw.news.Document
---@field insert fun(db: tw.news.Database, key: integer, document: table)
---@field delete fun(db: tw.news.Database, key: integer, document: table)
---@field clear fun(db: tw.news.Database)
---@field merge? fun(db: tw.news.Database)

local index = { KEYS_PER_SECOND = KEYS_PER_SECOND }

---@param db any
---@return tw.news.TextIndex
local function engine_of(db) return db.text_index or require "tidewheel.news.sql.sqlite_search" end

---A build without GMime cannot decode mail, and leaves its articles for one that can.
local function load_document()
  local ok, document = pcall(require, "tidewheel.news.search.document")
  return ok and document or nil
end

---@return boolean
function index.is_available() return load_document() ~= nil end

---@param db any
function index.create(db) db:script(engine_of(db).SCHEMA) end

local function free_key(db, time)
  local sql = "SELECT max(key) FROM documents WHERE key BETWEEN ?1 AND ?2"
  local first, last = time * KEYS_PER_SECOND, (time + 1) * KEYS_PER_SECOND - 1
  local taken = db:row(sql, first, last)
  if taken == last then return free_key(db, time + 1) end
  return taken and taken + 1 or first
end

local STORED =
  "SELECT message_id, xref, replaced, head, body, line_ends FROM articles WHERE id = ?1"

---Decodes an article and keeps its text. A date in the future would head every page of results.
---@return table? document, integer size
local function keep(db, id, group_words)
  local stored = db:rows(STORED, id)[1]
  if not stored then return nil, 0 end
  local found = engine_of(db).decode(stored) --[[@as table]]
  for _, place in ipairs(record.places(stored.xref)) do
    found.labels = found.labels .. group_words[place.group]
  end
  found.key = free_key(db, math.max(math.min(found.time, os.time()), 0))
  db:row("INSERT INTO documents VALUES (?1, ?2, ?3, ?4)", found.key, id, found.labels, found.body)
  return found, #stored.body
end

---@return integer count # of the ids that were dealt with before `max_bytes` was reached
local function add(db, ids, max_bytes)
  local group_words = setmetatable({}, {
    __index = function(known, name)
      local id = db:row("SELECT id FROM groups WHERE name = ?1", name)
      known[name] = assert(load_document()).group_word(id)
      return known[name]
    end,
  })
  local documents, count, bytes = {}, 0, 0
  while ids[count + 1] and bytes < max_bytes do
    local found, size = keep(db, ids[count + 1], group_words)
    documents[#documents + 1], count, bytes = found, count + 1, bytes + size
  end
  -- FTS5 gathers a transaction's words in memory only for as long as the keys rise.
  table.sort(documents, function(a, b) return a.key < b.key end)
  for _, found in ipairs(documents) do
    engine_of(db).insert(db, found.key, found)
  end
  return count
end

---@param db tw.news.Database
---@param set table<integer, true> # of the ids of articles that are not in the index
function index.add(db, set)
  local ids = {}
  for id in pairs(set) do
    ids[#ids + 1] = id
  end
  table.sort(ids)
  if not ids[1] then return end
  if index.is_available() then return add(db, ids, math.huge) end
  db:row("UPDATE counters SET unindexed = ?1 WHERE unindexed < ?1", ids[#ids])
end

---@param db tw.news.Database
---@param id integer
function index.remove(db, id)
  local sql = "DELETE FROM documents WHERE article = ?1 RETURNING key, labels, body"
  local found = db:rows(sql, id)[1]
  if not found then return end
  if not index.is_available() then return index.reset(db) end
  engine_of(db).delete(db, found.key, found)
end

---Rewrites the index without the words of removed articles, if the engine leaves that to us.
---@param db tw.news.Database
function index.merge(db)
  local merge = engine_of(db).merge
  if merge then merge(db) end
end

---Empties the index, so that it is built again.
---@param db tw.news.Database
function index.reset(db)
  db:row "DELETE FROM documents"
  engine_of(db).clear(db)
  db:row "UPDATE counters SET unindexed = (SELECT coalesce(max(id), 0) FROM articles)"
end

local BACKLOG = [[
  SELECT id, key FROM articles LEFT JOIN documents ON article = id
  WHERE id <= (SELECT unindexed FROM counters) ORDER BY id DESC LIMIT ?1]]

---Indexes a few of the articles that lack it, the latest first.
---@param db tw.news.Database
---@return integer left # at most so many remain
function index.catch_up(db)
  local rows, ids = db:rows(BACKLOG, STEP_ARTICLES), {}
  for _, row in ipairs(rows) do
    ids[#ids + 1] = not row.key and row.id or nil
  end
  local left = ids[add(db, ids, STEP_BYTES) + 1] or rows[STEP_ARTICLES] and rows[#rows].id - 1 or 0
  db:row("UPDATE counters SET unindexed = ?1", left)
  return left
end

return index
