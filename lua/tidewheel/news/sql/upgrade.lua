--- Applies the rules of format 2 to what format 1 stored: heads are mended, ids made fit to feed,
--- and the threads that were built on a wrong reading of the references are built again.
---
--- This is done in steps while the store is served. Articles up to `counters.unmended` may still
--- have their private fields, so until then their heads must be read through `upgrade.head`.
local Article = require "tidewheel.news.mail.article"
local changes = require "tidewheel.news.sql.changes"
local dot = require "tidewheel.core.dot"
local each = require "tidewheel.news.sql.rows"
local mail = require "tidewheel.core.mail"
local mend = require "tidewheel.news.mail.mend"
local record = require "tidewheel.news.mail.record"
local threads = require "tidewheel.news.sql.threads"

local STEP_ARTICLES = 256

local UNMENDED = [[SELECT id, message_id, xref, newsgroups, head FROM articles
  WHERE id <= (SELECT unmended FROM counters)]]
local SAVE_OVERVIEW = "UPDATE overview SET bytes = bytes + ?2, fields = ?3 WHERE place = ?1"
local THREAD = "SELECT thread FROM members WHERE article = ?1 AND group_id = ?2"

local upgrade = {}

local function ids_in(fields) return fields:match "[^\t]*\t[^\t]*$" end

---@param db tw.news.Database
local function groups_in(db)
  return setmetatable({}, {
    __index = function(known, name)
      known[name] = db:rows("SELECT id, status FROM groups WHERE name = ?1", name)[1]
      return known[name]
    end,
  })
end

---@return string # not dot-stuffed
local function mended_head(old, groups)
  local head, is_moderated = dot.unstuff(old.head), false
  if old.newsgroups then return mend.mail(head) end
  for _, place in ipairs(record.places(old.xref)) do
    is_moderated = is_moderated or groups[place.group].status == "m"
  end
  return mend.news(head, is_moderated)
end

---@param db tw.news.Database
---@param groups table<string, { id: integer, status: string }>
---@param stale table<integer, true> # gains the threads that have to be built again
local function mend_article(db, old, groups, stale)
  old.bytes = 0 -- so the new record has the difference
  local new = record.with_head(old, mended_head(old, groups))
  if new.head ~= old.head then
    local sql = "UPDATE articles SET head = ?2, message_id = ?3 WHERE id = ?1"
    db:row(sql, old.id, new.head, new.message_id)
  end
  if new.message_id ~= old.message_id then
    local sql = "UPDATE history SET message_id = ?3 WHERE message_id = ?1 AND article = ?2"
    db:row(sql, old.message_id, old.id, new.message_id)
  end
  for _, place in ipairs(record.places(old.xref)) do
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
local function fit_remembered(db, row)
  local fit = Article.fit_id(row.message_id)
  if fit ~= row.message_id then
    db:row("INSERT INTO history VALUES (?1, ?2) ON CONFLICT DO NOTHING", fit, row.article)
  end
end

---@param db tw.news.Database
local function mend_articles(db, articles)
  local groups, stale = groups_in(db), {}
  for _, article in ipairs(articles) do
    mend_article(db, article, groups, stale)
  end
  rethread(db, stale)
end

---@param db tw.news.Database
---@param left integer
local function leave(db, left)
  db:row("UPDATE counters SET unmended = ?1", left)
  if left > 0 then return left end
  local sql = "SELECT message_id, article FROM history WHERE message_id > ?1 AND article <= 0"
  for row in each(db, sql, "message_id", "") do
    fit_remembered(db, row)
  end
  return 0
end

---@param db tw.news.Database # in the transaction that has given it the tables of format 2
function upgrade.begin(db) leave(db, db:row "SELECT last_article FROM counters") end

---Mends a few articles, the latest first.
---@param db tw.news.Database # in the write transaction
---@return integer left # at most so many remain
function upgrade.step(db)
  local articles = db:rows(UNMENDED .. " ORDER BY id DESC LIMIT ?1", STEP_ARTICLES)
  mend_articles(db, articles)
  return leave(db, articles[STEP_ARTICLES] and articles[STEP_ARTICLES].id - 1 or 0)
end

---Mends, ahead of its turn, whatever a change is about to be compared with.
---@param db tw.news.Database # in the write transaction
---@param change tw.news.Change
function upgrade.prepare(db, change)
  local article = change.record
  local as_sent = article and mail.get(article.head, "X-Alt-Message-ID")
  for _, id in ipairs { article and article.message_id or change.message_id, as_sent } do
    for _, row in ipairs(db:rows("SELECT * FROM history WHERE message_id = ?1", id)) do
      if row.article <= 0 then fit_remembered(db, row) end
      mend_articles(db, db:rows(UNMENDED .. " AND id = ?1", row.article))
    end
  end
end

local HEAD = [[SELECT head, articles.xref AS xref, newsgroups, id, unmended
  FROM overview JOIN articles ON id = article CROSS JOIN counters WHERE place = ?1]]

---An article's head as it will be stored once the upgrade is done.
---@param db tw.news.Database
---@param place integer
---@return string?
function upgrade.head(db, place)
  local old = db:rows(HEAD, place)[1]
  if not old or old.id > old.unmended then return old and old.head end
  return (dot.stuff(mended_head(old, groups_in(db))))
end

---The same for a page of one group's heads, each after its number and a space and before a NUL.
---@param db tw.news.Database
---@param base integer
---@param page string
---@return string
function upgrade.heads(db, base, page)
  local heads = {}
  for number in page:gmatch "(%d+) [^\0]*" do
    local head = upgrade.head(db, base + tonumber(number))
    heads[#heads + 1] = head and number .. " " .. head .. "\0"
  end
  return table.concat(heads)
end

return upgrade
