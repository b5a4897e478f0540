--- Every write to an SQL store. The caller holds the store's one write transaction.
local Article = require "tidewheel.news.mail.article"
local line_ends = require "tidewheel.news.mail.line_ends"
local mirror = require "tidewheel.news.sql.mirror"
local record = require "tidewheel.news.mail.record"
local search_index = require "tidewheel.news.sql.search_index"
local second_id = require "tidewheel.news.mail.second_id"
local threads = require "tidewheel.news.sql.threads"

local MAX_NUMBER = 0x7FFFFFFF -- RFC 3977 section 6
local MAX_DESCRIPTION = 1024
local STATUSES = { y = true, n = true, m = true }
local REJECTED, REMOVED = 0, -1 -- in the history, in place of an article's id
local DROPPED_AT_ONCE = 500 -- articles, so that other writers get their turns

---The status of a group that has been dropped. Its row stays, so that a new group of that name
---has the id that readers remember, and uses no number twice.
local DROPPED = "x"

---@alias tw.news.ChangeKind
---| "add"
---| "import"
---| "reject"
---| "remove"
---| "create"
---| "describe"
---| "drop"
---| "feed"
---| "guard"
---| "index"
---| "upgrade"
---| "withdraw"
---| "mark"

---@class tw.news.Change
---@field kind tw.news.ChangeKind
---@field record? tw.news.Record # add, import
---@field groups? string[] # add
---@field group? string # import, create, describe, drop, withdraw, mark
---@field blob? tw.news.Blob # import, from a public-inbox
---@field hash? string # withdraw: the blob that a public-inbox has deleted
---@field positions? table<string, string> # mark: how far each of its repositories has been read
---@field high? integer # mark: the last number that it has given out
---@field message_id? string # reject, remove
---@field description? string # create, describe
---@field status? string # create, describe
---@field force? boolean # drop, even if the group has articles
---@field state? tw.news.FeedState # feed; its beat is one more than the stored one
---@field guard? tw.news.Guard # guard

---A refused change has a code and a message, and has changed nothing.
---@class tw.news.Result
---@field code? string
---@field message? string
---@field xref? string # where an article was filed, or removed from
---@field number? integer # of an imported article in its group, even if it was there already
---@field second_id? string # that an imported article was given
---@field others? string[] # after a removal, the ids of other texts that came with the same id
---@field left? integer # articles, after "drop", "index" or "upgrade"; repeat until none is left

local changes = { MAX_NUMBER = MAX_NUMBER, DROPPED = DROPPED, REMOVED = REMOVED }

---An overview row's key is this plus its number, so a group's rows lie together and in order.
---@param group_id integer
---@return integer
function changes.base(group_id) return group_id << 32 end

---Groups are read once in a batch and written back at its end.
---@class tw.news.Batch
---@field db tw.news.Database
---@field groups table<string, table>
---@field unindexed table<integer, true> # the articles that are to be indexed at its end
local Batch = {}
Batch.__index = Batch

local function refuse(code, format, ...) return { code = code, message = format:format(...) } end

local function no_group(change) return refuse("no_group", "there is no group %s", change.group) end

function Batch:load_group(name)
  if not self.groups[name] then
    local sql = "SELECT id, name, low, high, count FROM groups WHERE name = ?1 AND status <> ?2"
    self.groups[name] = self.db:rows(sql, name, DROPPED)[1]
  end
  return self.groups[name]
end

function Batch:save(group)
  local sql = "UPDATE groups SET low = ?2, high = ?3, count = ?4 WHERE id = ?1"
  self.db:row(sql, group.id, group.low, group.high, group.count)
end

function Batch:take_id()
  self.last_id = (self.last_id or self.db:row "SELECT last_article FROM counters") + 1
  return self.last_id
end

---Leaves a group's numbers up to `high` unused.
local function skip_to(group, high)
  group.high = math.max(group.high, math.min(high, MAX_NUMBER))
  if group.count == 0 then group.low = group.high + 1 end
end

---Gives out the next number in each group. Returns the places as Xref lists them.
function Batch:take_numbers(groups)
  local places = {}
  for index, group in ipairs(groups) do
    if group.high == MAX_NUMBER then
      error { code = "full", message = group.name .. " has used up its article numbers" }
    end
    group.high, group.count = group.high + 1, group.count + 1
    group.first_new = group.first_new or group.high
    places[index] = group.name .. ":" .. group.high
  end
  return table.concat(places, " ")
end

---Iterates over the group and the overview key of each place in an Xref.
function Batch:each_place(xref)
  local places, index = record.places(xref), 0
  return function()
    index = index + 1
    local group = places[index] and self:load_group(places[index].group)
    return group, group and changes.base(group.id) + places[index].number
  end
end

---Writes an article's overview row in each of its places.
---@param id integer
---@param article tw.news.Record
function Batch:index(id, article, xref, newsgroups)
  local bytes = article.bytes + #record.full_head("", "", xref, newsgroups)
  local mentions = newsgroups and 2 or 1
  self.unindexed[id] = true
  for _, key in self:each_place(xref) do
    local sql = "INSERT INTO overview VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)"
    self.db:row(sql, key, id, bytes, mentions, article.lines, xref, article.fields)
  end
end

---Threads an article in the groups that have just numbered it.
function Batch:thread(id, article, groups)
  for _, group in ipairs(groups) do
    threads.add(self.db, group.id, changes.base(group.id) + group.high, id, article)
  end
end

---@param article tw.news.Record
function Batch:insert(article, groups)
  local db, xref = self.db, self:take_numbers(groups)
  local newsgroups = article.is_mail and record.newsgroups(xref) or nil
  local id = self:take_id()
  db:row("INSERT INTO history VALUES (?1, ?2)", article.message_id, id)
  db:row(
    "INSERT INTO articles VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)",
    id,
    article.message_id,
    xref,
    newsgroups,
    article.replaced,
    article.head,
    article.body,
    article.line_ends
  )
  self:index(id, article, xref, newsgroups)
  self:thread(id, article, groups)
  return { xref = xref }
end

---Gives a stored article other places, which changes its generated fields everywhere.
---@param bytes_lost? integer # from its stored head
function Batch:refile(copy, xref, bytes_lost)
  local db, stored = self.db, nil
  for _, key in self:each_place(copy.xref) do
    stored = db:rows("DELETE FROM overview WHERE place = ?1 RETURNING bytes, lines, fields", key)[1]
  end
  local generated = #record.full_head("", "", copy.xref, copy.newsgroups)
  stored.bytes = stored.bytes - generated - (bytes_lost or 0)
  local newsgroups = copy.newsgroups and record.newsgroups(xref)
  db:row("UPDATE articles SET xref = ?1, newsgroups = ?2 WHERE id = ?3", xref, newsgroups, copy.id)
  search_index.remove(db, copy.id)
  self:index(copy.id, stored, xref, newsgroups)
end

---Numbers a stored article in one more group.
function Batch:crosspost(copy, article, group)
  local xref = copy.xref .. " " .. self:take_numbers { group }
  self:refile(copy, xref)
  self.db:row("INSERT INTO refiled VALUES (?1, ?2)", self:take_id(), copy.id)
  self:thread(copy.id, article, { group })
  return { xref = xref }
end

---Notes that one of a group's overview rows has gone.
function Batch:count_out(group)
  local base = changes.base(group.id)
  local sql = "SELECT place FROM overview WHERE place BETWEEN ?1 AND ?2 ORDER BY place LIMIT 1"
  local first = self.db:row(sql, base, base + MAX_NUMBER)
  group.low, group.count = first and first - base or group.high + 1, group.count - 1
end

---Takes a group out of a posted article's own Newsgroups. Readers are kept from seeing a hidden
---group's name only while the article is filed there.
---@return integer bytes_lost
function Batch:forget_name(copy, group)
  if copy.newsgroups then return 0 end
  local head = self.db:row("SELECT head FROM articles WHERE id = ?1", copy.id)
  local shorter = record.without_groups(head, { [group.name] = true })
  self.db:row("UPDATE articles SET head = ?1 WHERE id = ?2", shorter, copy.id)
  return #head - #shorter
end

---The first articles in a range of a group's numbers, as `unfile` takes them.
function Batch:copies(group, first, last, limit)
  local base = changes.base(group.id)
  local sql = [[SELECT place, id, message_id, articles.xref AS xref, newsgroups
    FROM overview JOIN articles ON id = article
    WHERE place BETWEEN ?1 AND ?2 ORDER BY place LIMIT ?3]]
  return self.db:rows(sql, base + first, base + last, limit)
end

---Takes an article out of one group. If it is in no other it is forgotten, and may come again.
function Batch:unfile(copy, group)
  local db, others = self.db, {}
  for _, place in ipairs(record.places(copy.xref)) do
    others[#others + 1] = place.group ~= group.name and place.group .. ":" .. place.number or nil
  end
  threads.remove(db, copy.id, copy.message_id, group.id)
  if others[1] then
    self:refile(copy, table.concat(others, " "), self:forget_name(copy, group))
  else
    db:row("DELETE FROM overview WHERE place = ?1", copy.place)
    db:row("DELETE FROM articles WHERE id = ?1", copy.id)
    search_index.remove(db, copy.id)
    db:row("DELETE FROM history WHERE message_id = ?1 AND article = ?2", copy.message_id, copy.id)
  end
  self:count_out(group)
end

function Batch:knows(message_id)
  return self.db:row("SELECT 1 FROM history WHERE message_id = ?1", message_id) ~= nil
end

---@type table<string, fun(batch: tw.news.Batch, change: tw.news.Change): tw.news.Result>
local apply = {}

function apply.add(batch, change)
  local message_id = change.record.message_id
  if batch:knows(message_id) then return refuse("duplicate", "%s is already known", message_id) end
  local groups, seen = {}, {}
  for _, name in ipairs(change.groups) do
    if not seen[name] then groups[#groups + 1] = batch:load_group(name) end
    seen[name] = true
  end
  if not groups[1] then return refuse("no_group", "none of the groups exists") end
  return batch:insert(change.record, groups)
end

local function is_identical(a, b)
  return a.head == b.head and a.replaced == b.replaced and a.body == b.body
end

---An article from format 1 gets back its carriage returns when it is imported again.
function Batch:learn_line_ends(copy, article)
  if copy.line_ends ~= line_ends.UNKNOWN or copy.body ~= article.body then return end
  copy.line_ends = article.line_ends
  self.db:row("UPDATE articles SET line_ends = ?2 WHERE id = ?1", copy.id, copy.line_ends)
end

---What the store has under an article's id.
---@return "removed"|"duplicate"|"other_text"|nil obstacle # to filing it in the group
---@return table? twin # the duplicate, or else the very same bytes in another group
function Batch:look_up(article, group)
  local copies = self.db:rows(
    [[SELECT article AS id, xref, newsgroups, replaced, head, body, line_ends FROM history
      LEFT JOIN articles ON id = article WHERE history.message_id = ?1 AND article <> ?2]],
    article.message_id,
    REJECTED
  )
  local twin
  for _, copy in ipairs(copies) do
    if copy.id == REMOVED then return "removed" end
    if (" " .. copy.xref):find(" " .. group.name .. ":", 1, true) then
      if not second_id.is_same_text(copy, article) then return "other_text" end
      self:learn_line_ends(copy, article)
      return "duplicate", copy
    elseif is_identical(copy, article) then
      self:learn_line_ends(copy, article)
      twin = copy.line_ends == article.line_ends and copy or twin
    end
  end
  return nil, twin
end

local function number_in(xref, group)
  for _, place in ipairs(record.places(xref)) do
    if place.group == group.name then return place.number end
  end
end

-- A message that went to two lists is crossposted only if both got the very same bytes. Otherwise
-- each group keeps its own copy, or a private list's text or fields would show in a public one.
function apply.import(batch, change)
  local article, group = assert(change.record), batch:load_group(change.group)
  if not group then return no_group(change) end
  local obstacle, twin = batch:look_up(article, group)
  local is_removed = obstacle == "removed"
  -- No text is added under a removed id, but one that has a second id may be there from before.
  while obstacle == "other_text" or is_removed and article == change.record do
    article = record.with_head(article, second_id.head(article))
    obstacle, twin = batch:look_up(article, group)
  end
  local own_id = change.record.message_id
  local blob = change.blob
  local result
  if obstacle == "duplicate" then
    result = refuse("duplicate", "%s is already there", own_id)
    result.number = number_in(assert(twin).xref, group)
  elseif obstacle or is_removed then
    return refuse("removed", "%s was removed", own_id)
  else
    if blob and blob.number then skip_to(group, blob.number - 1) end
    result = twin and batch:crosspost(twin, article, group) or batch:insert(article, { group })
    result.number = group.high
    result.second_id = article.message_id ~= own_id and article.message_id or nil
  end
  if blob then mirror.remember(batch.db, group.id, blob, result.number) end
  return result
end

function apply.withdraw(batch, change)
  local group = batch:load_group(change.group)
  if not group then return no_group(change) end
  local number = mirror.forget(batch.db, group.id, change.hash)
  local copy = number and batch:copies(group, number, number, 1)[1]
  if copy then batch:unfile(copy, group) end
  return { xref = copy and group.name .. ":" .. number }
end

function apply.mark(batch, change)
  local group = batch:load_group(change.group)
  if not group then return no_group(change) end
  skip_to(group, change.high)
  for source, position in pairs(change.positions) do
    mirror.mark(batch.db, group.id, source, position)
  end
  return {}
end

function apply.reject(batch, change)
  if not batch:knows(change.message_id) then
    batch.db:row("INSERT INTO history VALUES (?1, ?2)", change.message_id, REJECTED)
  end
  return {}
end

function apply.remove(batch, change)
  local db, places, message_id = batch.db, {}, Article.fit_id(change.message_id)
  local copies = db:rows(
    [[DELETE FROM articles WHERE id IN (SELECT article FROM history WHERE message_id = ?1)
      RETURNING id, xref]],
    message_id
  )
  if not copies[1] then return refuse("not_found", "there is no article %s", message_id) end
  for index, copy in ipairs(copies) do
    places[index] = copy.xref
    threads.remove(db, copy.id, message_id)
    search_index.remove(db, copy.id)
    for group, key in batch:each_place(copy.xref) do
      db:row("DELETE FROM overview WHERE place = ?1", key)
      batch:count_out(group)
    end
  end
  db:row("DELETE FROM history WHERE message_id = ?1", message_id)
  db:row("INSERT INTO history VALUES (?1, ?2)", message_id, REMOVED)

  local prefix = second_id.prefix(message_id)
  local sql = "SELECT DISTINCT message_id FROM history WHERE message_id BETWEEN ?1 AND ?2"
  local others = db:rows(sql .. " AND article > 0", prefix, prefix .. "~")
  for index, other in ipairs(others) do
    others[index] = other.message_id
  end
  return { xref = table.concat(places, " "), others = others }
end

---@return tw.news.Result? refusal
local function check_group(change)
  local description = change.description or ""
  if not Article.is_group_name(change.group) then
    local rule = "letters, digits, '+', '-' and '_', in parts joined by dots"
    return refuse("bad_group", "%q is not a group name (use %s)", change.group, rule)
  elseif description:find "%c" or not utf8.len(description) or #description > MAX_DESCRIPTION then
    return refuse(
      "bad_group",
      "a description is one line of UTF-8, up to %d bytes",
      MAX_DESCRIPTION
    )
  elseif change.status and not STATUSES[change.status] then
    return refuse("bad_group", "the status is y, n or m, not %q", change.status)
  end
end
changes.check_group = check_group

function apply.create(batch, change)
  local refusal = check_group(change)
  if refusal then return refusal end
  if batch:load_group(change.group) then return refuse("exists", "%s exists", change.group) end
  batch.db:row(
    [[INSERT INTO groups (id, name, description, status, created, creator, low, high, count)
      VALUES ((SELECT coalesce(max(id), 0) + 1 FROM groups),
        ?1, ?2, ?3, ?4, 'tidewheel', 1, 0, 0)
      ON CONFLICT (name) DO UPDATE SET description = ?2, status = ?3, created = ?4]],
    change.group,
    change.description or "",
    change.status or "y",
    os.time()
  )
  return {}
end

function apply.describe(batch, change)
  local refusal = check_group(change)
  if refusal then return refusal end
  if not batch:load_group(change.group) then return no_group(change) end
  batch.db:row(
    [[UPDATE groups SET description = coalesce(?2, description), status = coalesce(?3, status)
      WHERE name = ?1]],
    change.group,
    change.description,
    change.status
  )
  return {}
end

function apply.drop(batch, change)
  local db, group = batch.db, batch:load_group(change.group)
  if not group then return no_group(change) end
  if group.count > 0 and not change.force then
    local text = "%s is not empty: --force drops its articles too (%d)"
    return refuse("not_empty", text, group.name, group.count)
  end
  local base = changes.base(group.id)
  for _, copy in ipairs(batch:copies(group, 1, MAX_NUMBER, DROPPED_AT_ONCE)) do
    batch:unfile(copy, group)
  end
  if group.count > 0 then return { left = group.count } end

  db:row("DELETE FROM awaited WHERE thread BETWEEN ?1 AND ?2", base, base + MAX_NUMBER)
  mirror.drop(db, group.id)
  db:row("DELETE FROM arrivals WHERE group_id = ?1", group.id)
  db:row("UPDATE groups SET status = ?2, description = '' WHERE id = ?1", group.id, DROPPED)
  if change.force then search_index.merge(db) end
  batch:save(group)
  batch.groups[group.name] = nil
  return { left = 0 }
end

---Of those who have read the same state, only the first gets to change it.
function apply.feed(batch, change)
  local to = assert(change.state)
  local changed = batch.db:row(
    [[INSERT INTO feeds VALUES (?1, ?2, ?3, ?4) ON CONFLICT (name) DO UPDATE
      SET sent = ?2, holder = ?3, beat = ?4 WHERE feeds.beat = ?4 - 1 RETURNING beat]],
    to.name,
    to.sent,
    to.holder,
    to.beat
  )
  return changed and {} or refuse("conflict", "another process has the feed %s", to.name)
end

---It takes the place of what the same configuration, or the same server in another, said before.
function apply.guard(batch, change)
  local db, guard = batch.db, assert(change.guard)
  db:row("DELETE FROM guards WHERE config = ?1 OR server = ?2", guard.config, guard.server)
  if guard.rules ~= "" then
    db:row("INSERT INTO guards VALUES (?1, ?2, ?3)", guard.config, guard.server, guard.rules)
  end
  return {}
end

function Batch:index_words()
  search_index.add(self.db, self.unindexed)
  self.unindexed = {}
end

function apply.index(batch)
  batch:index_words() -- first, or an article that has just been refiled would be indexed twice
  return { left = search_index.catch_up(batch.db) }
end

---Loaded only for a store that needs it.
local function upgrade() return require "tidewheel.news.sql.upgrade" end

function apply.upgrade(batch) return { left = upgrade().step(batch.db) } end

---Arrivals are stamped last, as near as can be to the moment when readers first see them.
function Batch:finish()
  local db = self.db
  local last_id, last_arrival = db:row "SELECT last_article, last_arrival FROM counters"
  local now = math.max(os.time(), last_arrival)
  for _, group in pairs(self.groups) do
    self:save(group)
    if group.first_new then
      local sql = "INSERT INTO arrivals VALUES (?1, ?2, ?3) ON CONFLICT DO NOTHING"
      db:row(sql, group.id, now, group.first_new)
      last_arrival = now
    end
  end
  local sql = "UPDATE counters SET last_article = ?1, last_arrival = ?2"
  db:row(sql, self.last_id or last_id, last_arrival)
end

---@param db tw.news.Database
---@param list tw.news.Change[]
---@return tw.news.Result[]
function changes.apply(db, list)
  local batch = setmetatable({ db = db, groups = {}, unindexed = {} }, Batch)
  local results = {}
  local is_upgrading = db:row "SELECT unmended FROM counters" > 0
  for index, change in ipairs(list) do
    if is_upgrading then upgrade().prepare(db, change) end
    results[index] = apply[change.kind](batch, change)
  end
  batch:index_words()
  batch:finish()
  return results
end

return changes
