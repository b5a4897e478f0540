--- Reads a whole SQL store as it is at one moment, and checks that its tables agree.
local attempt = require "tidewheel.news.attempt"
local changes = require "tidewheel.news.sql.changes"
local dot = require "tidewheel.core.dot"
local each = require "tidewheel.news.sql.rows"
local mail = require "tidewheel.core.mail"
local record = require "tidewheel.news.mail.record"

---@class tw.news.Verification
---@field articles integer
---@field groups integer
---@field faults integer

---@alias tw.news.Fault fun(format: string, ...)

local PLACE = [[
  SELECT overview.article, xref, bytes, lines, tab_field(fields, 4) AS message_id,
    threads.id AS thread
  FROM overview
  LEFT JOIN members ON members.article = overview.article AND members.place = overview.place
  LEFT JOIN threads ON threads.id = thread WHERE overview.place = ?1]]

---@param db tw.news.Database
---@param fault tw.news.Fault
local function check_article(db, article, groups, fault)
  local id, body = article.message_id, dot.unstuff(article.body)
  local head = record.full_head(dot.unstuff(article.head), "", article.xref, article.newsgroups)
  local stuffed, _, lines = dot.stuff(body)
  if stuffed ~= article.body or body:find("\0", 1, true) or mail.get(head, "Message-ID") ~= id then
    fault("the text of %s is damaged", id)
  end
  if not db:row("SELECT 1 FROM history WHERE message_id = ?1 AND article = ?2", id, article.id) then
    fault("%s cannot be found by its id", id)
  end
  for _, place in ipairs(record.places(article.xref)) do
    local group, name = groups[place.group], place.group .. ":" .. place.number
    local row = group and db:rows(PLACE, changes.base(group.id) + place.number)[1]
    if not row or row.article ~= article.id or row.xref ~= article.xref or row.message_id ~= id then
      fault("%s is not listed as %s", id, name)
    else
      group.found = group.found + 1
      if row.bytes ~= #head + #"\r\n" + #body or row.lines ~= lines then
        fault("%s is not of the size that it was stored with", name)
      end
      if not row.thread then fault("%s is in no thread", name) end
    end
  end
end

---@param db tw.news.Database
---@param fault tw.news.Fault
local function check_group(db, group, fault)
  local base = changes.base(group.id)
  local sql = "SELECT count(*), min(place), max(place) FROM overview WHERE place BETWEEN ?1 AND ?2"
  local listed, first, last = db:row(sql, base, base + changes.MAX_NUMBER)
  if listed ~= group.count or listed ~= group.found then
    fault(
      "%s counts %d articles, lists %d and has %d",
      group.name,
      group.count,
      listed,
      group.found
    )
  end
  if (first and first - base or group.high + 1) ~= group.low or (last or 0) - base > group.high then
    fault("the articles of %s do not lie between %d and %d", group.name, group.low, group.high)
  end
  sql = "SELECT CAST(coalesce(sum(size), 0) AS bigint) FROM threads WHERE last BETWEEN ?1 AND ?2"
  local threaded = db:row(sql, base, base + changes.MAX_NUMBER)
  if threaded ~= listed then fault("the threads of %s hold %d articles", group.name, threaded) end
end

---@param db tw.news.Database
---@param store tw.news.SqlStore
local function check_all(db, store, on_fault)
  local totals, groups = { articles = 0, groups = 0, faults = 0 }, {}
  local function fault(format, ...)
    totals.faults = totals.faults + 1
    on_fault(format:format(...))
  end
  for _, row in ipairs(store.integrity_check and db:rows(store.integrity_check) or {}) do
    if row.integrity_check ~= "ok" then fault("%s", row.integrity_check) end
  end
  if totals.faults > 0 then return totals end

  for group in each(db, "SELECT * FROM groups WHERE id > ?1", "id", 0) do
    groups[group.name], group.found = group, 0
    if group.status ~= changes.DROPPED then totals.groups = totals.groups + 1 end
  end
  local last_id = db:row "SELECT last_article FROM counters"
  for row in each(db, "SELECT id FROM articles WHERE id > ?1", "id", 0) do
    local article = db:rows("SELECT * FROM articles WHERE id = ?1", row.id)[1]
    check_article(db, article, groups, fault)
    if row.id > last_id then
      fault("%s has an id that is yet to be given out", article.message_id)
    end
    totals.articles = totals.articles + 1
  end
  for _, group in pairs(groups) do
    check_group(db, group, fault)
  end
  return totals
end

---@param store tw.news.SqlStore # may be in use
---@param on_fault fun(text: string)
---@return tw.news.Verification? totals, string? message, string? code
return function(store, on_fault)
  return attempt("read", store.label, store.reading, check_all, store, on_fault)
end
