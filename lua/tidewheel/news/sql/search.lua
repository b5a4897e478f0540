--- Answers a search from an SQL store's index, on one snapshot.
local document = require "tidewheel.news.search.document"
local excerpt = require "tidewheel.news.search.excerpt"
local index = require "tidewheel.news.sql.search_index"
local parse = require "tidewheel.news.search.query"
local record = require "tidewheel.news.mail.record"

local END_OF_TIME = 1 << 40

---Takes a database, a condition, the first and last key and a limit. Gives the newest that match.
---@alias tw.news.Matcher async fun(...): { key: integer }[]

local HIT = "SELECT message_id, xref%s FROM documents JOIN articles ON id = article WHERE key = ?1"
local WITH_BODY, WITHOUT_BODY = HIT:format ", documents.body", HIT:format ""

local function first_key(time)
  return math.max(math.min(time, END_OF_TIME), 0) * index.KEYS_PER_SECOND
end

local function in_groups(db, condition, names)
  local any = { op = "or" }
  for position, name in ipairs(names) do
    any[position] = document.group_word(db:row("SELECT id FROM groups WHERE name = ?1", name) or 0)
  end
  any[1] = any[1] or document.group_word(0) -- which no group has
  return { op = "and", condition, any }
end

---@param db tw.news.Database
---@param matches tw.news.Matcher
---@param search tw.news.Search
---@return tw.news.Found
return function(db, matches, search)
  local query = parse(search.query)
  local condition = search.groups and in_groups(db, query.condition, search.groups)
    or query.condition
  local after = first_key(math.min(query.last, END_OF_TIME) + 1)
  local last = math.max(math.min(search.before or after, after), 0) - 1
  local hits = matches(db, condition, first_key(query.first), last, search.limit) --[[@as table[] ]]
  for _, hit in ipairs(hits) do
    local message_id, xref, body = db:row(search.excerpts and WITH_BODY or WITHOUT_BODY, hit.key)
    hit.time = hit.key // index.KEYS_PER_SECOND
    hit.message_id, hit.places = message_id, record.places(xref)
    hit.excerpt = body and excerpt(body, query.phrases)
  end
  return { hits = hits, is_partial = db:row "SELECT unindexed FROM counters" > 0 }
end
