--- Keeps an SQL store's threads, as articles come in any order. Each group has its own, so that
--- none shows anything of another. The tables are described in sql_schema.lua.
local Article = require "tidewheel.news.mail.article"

local MAX_ANCESTORS = 20 -- the nearest ones, and the first

local threads = {}

local THREAD_OF = [[
  SELECT thread FROM history JOIN members USING (article) WHERE message_id = ?1 AND group_id = ?2
  UNION ALL SELECT thread FROM awaited WHERE message_id = ?1 AND group_id = ?2]]

local GROW = [[
  INSERT INTO threads VALUES (?1, ?2, ?3) ON CONFLICT (id) DO UPDATE
  SET size = threads.size + ?3, last = CASE WHEN threads.last > ?2 THEN threads.last ELSE ?2 END]]

local AWAIT = "INSERT INTO awaited VALUES (?1, ?2, ?3) ON CONFLICT DO NOTHING"

local function size_of(db, thread)
  return db:row("SELECT size FROM threads WHERE id = ?1", thread) or 0
end

---The smaller joins the larger, so that no article moves more than a few times.
---@param db tw.news.Database
local function merge(db, a, b)
  if not a or a == b then return b end
  if size_of(db, a) < size_of(db, b) then
    a, b = b, a
  end
  db:row("UPDATE members SET thread = ?1 WHERE thread = ?2", a, b)
  db:row("UPDATE awaited SET thread = ?1 WHERE thread = ?2", a, b)
  local last, size = db:row("DELETE FROM threads WHERE id = ?1 RETURNING last, size", b)
  if last then db:row(GROW, a, last, size) end
  return a
end

---Nearest first.
local function ancestors(fields)
  local all, nearest = {}, {}
  for id in fields:match("^[^\t]*\t[^\t]*\t[^\t]*\t[^\t]*\t(.*)"):gmatch "<[^<>]+>" do
    all[#all + 1] = Article.is_message_id(id) and id or nil -- no article can have any other
  end
  for i = #all, math.max(#all - MAX_ANCESTORS, 1), -1 do
    nearest[#nearest + 1] = all[#nearest < MAX_ANCESTORS and i or 1]
  end
  return nearest
end

---Puts a newly numbered article in the thread of its ancestors and of replies that came before it.
---@param db tw.news.Database
---@param group_id integer
---@param place integer
---@param id integer
---@param article tw.news.Record
function threads.add(db, group_id, place, id, article)
  local own = article.message_id
  local thread =
    db:row("SELECT thread FROM awaited WHERE message_id = ?1 AND group_id = ?2", own, group_id)
  if thread then
    db:row("DELETE FROM awaited WHERE message_id = ?1 AND group_id = ?2", own, group_id)
  end

  local missing = {}
  for _, ancestor in ipairs(ancestors(article.fields)) do
    local found = db:row(THREAD_OF, ancestor, group_id)
    if found then
      thread = merge(db, thread, found)
      break -- its own ancestors are in its thread
    end
    missing[#missing + 1] = ancestor
  end
  thread = thread or place
  for _, ancestor in ipairs(missing) do
    db:row(AWAIT, ancestor, group_id, thread)
  end
  db:row("INSERT INTO members VALUES (?1, ?2, ?3, ?4)", id, group_id, thread, place)
  db:row(GROW, thread, place, 1)
end

---The rest of the thread stays together, and later replies to the article still join it.
---@param db tw.news.Database
---@param id integer
---@param message_id string
---@param group_id? integer # the one group that it leaves; all by default
function threads.remove(db, id, message_id, group_id)
  local sql = [[DELETE FROM members WHERE article = ?1 AND group_id = coalesce(?2, group_id)
    RETURNING group_id, thread]]
  for _, member in ipairs(db:rows(sql, id, group_id)) do
    db:row(AWAIT, message_id, member.group_id, member.thread)
    local last = db:row("SELECT max(place) FROM members WHERE thread = ?1", member.thread)
    if last then
      db:row("UPDATE threads SET last = ?2, size = size - 1 WHERE id = ?1", member.thread, last)
    else
      db:row("DELETE FROM threads WHERE id = ?1", member.thread)
    end
  end
end

return threads
