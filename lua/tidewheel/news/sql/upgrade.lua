--- Applies the rules of format 2 to what format 1 stored: heads are mended, ids made fit to feed,
--- and the threads that were built on a wrong reading of the references are built again.
local Article = require "tidewheel.news.mail.article"
local changes = require "tidewheel.news.sql.changes"
local dot = require "tidewheel.core.dot"
local each = require "tidewheel.news.sql.rows"
local mend = require "tidewheel.news.mail.mend"
local record = require "tidewheel.news.mail.record"
local threads = require "tidewheel.news.sql.threads"

local ARTICLES = "SELECT id, message_id, xref, newsgroups, head FROM articles WHERE id > ?1"
local SAVE_OVERVIEW = "UPDATE overview SET bytes = bytes + ?2, fields = ?3 WHERE place = ?1"
local THREAD = "SELECT thread FROM members WHERE article = ?1 AND group_id = ?2"

local function ids_in(fields) return fields:match "[^\t]*\t[^\t]*$" end

---@param db tw.news.Database
---@param groups table<string, { id: integer, status: string }>
---@param stale table<integer, true> # gains the threads that have to be built again
local function mend_article(db, old, groups, stale)
  local places, is_moderated = record.places(old.xref), false
  for _, place in ipairs(places) do
    is_moderated = is_moderated or groups[place.group].status == "m"
  end
  local head = dot.unstuff(old.head)
  old.bytes = 0 -- so the new record has the difference
  local new =
    record.with_head(old, old.newsgroups and mend.mail(head) or mend.news(head, is_moderated))
  if new.head ~= old.head then
    local sql = "UPDATE articles SET head = ?2, message_id = ?3 WHERE id = ?1"
    db:row(sql, old.id, new.head, new.message_id)
  end
  if new.message_id ~= old.message_id then
    local sql = "UPDATE history SET message_id = ?3 WHERE message_id = ?1 AND article = ?2"
    db:row(sql, old.message_id, old.id, new.message_id)
  end
  for _, place in ipairs(places) do
    local group_id = groups[place.group].id
    local key = changes.base(group_id) + place.number
    local fields = db:row("SELECT fields FROM overview WHERE place = ?1", key)
    if fields ~= new.fields or new.bytes ~= 0 then
      db:row(SAVE_OVERVIEW, key, new.bytes, new.fields)
    end
    if ids_in(fields) ~= ids_in(new.fields) then stale[db:row(THREAD, old.id, group_id)] = true end
  end
end

---Only these are touched: the others may hang together through an article that has been removed.
---@param db tw.news.Database
local function rethread(db, stale)
  local places = {}
  for thread in pairs(stale) do
    for _, member in
      ipairs(db:rows("DELETE FROM members WHERE thread = ?1 RETURNING place", thread))
    do
      places[#places + 1] = member.place
    end
    db:row("DELETE FROM awaited WHERE thread = ?1", thread)
    db:row("DELETE FROM threads WHERE id = ?1", thread)
  end
  table.sort(places)
  local sql =
    "SELECT article, fields, tab_field(fields, 4) AS message_id FROM overview WHERE place = ?1"
  for _, place in ipairs(places) do
    local row = db:rows(sql, place)[1]
    threads.add(db, place >> 32, place, row.article, row)
  end
end

---A removed or rejected id must be known by the form in which it would now arrive.
---@param db tw.news.Database
local function fit_remembered_ids(db)
  local sql = "SELECT message_id, article FROM history WHERE message_id > ?1 AND article <= 0"
  for row in each(db, sql, "message_id", "") do
    local fit = Article.fit_id(row.message_id)
    if fit ~= row.message_id then
      db:row("INSERT INTO history VALUES (?1, ?2) ON CONFLICT DO NOTHING", fit, row.article)
    end
  end
end

---@param db tw.news.Database # in the write transaction, with the tables of format 1
return function(db)
  local groups, stale = {}, {}
  for _, group in ipairs(db:rows "SELECT name, id, status FROM groups") do
    groups[group.name] = group
  end
  for article in each(db, ARTICLES, "id", 0) do
    mend_article(db, article, groups, stale)
  end
  fit_remembered_ids(db)
  rethread(db, stale)
end
