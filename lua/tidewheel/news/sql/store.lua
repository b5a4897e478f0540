--- The store interface on an SQL database. What is particular to one engine is behind `Database`.
--- The tables are described in sql_schema.lua.
local Article = require "tidewheel.news.mail.article"
local CommitQueue = require "tidewheel.news.sql.commit_queue"
local attempt = require "tidewheel.news.attempt"
local changes = require "tidewheel.news.sql.changes"
local log = require "tidewheel.log"
local mail = require "tidewheel.core.mail"
local mend = require "tidewheel.news.mail.mend"
local mirror = require "tidewheel.news.sql.mirror"
local record = require "tidewheel.news.mail.record"
local search_index = require "tidewheel.news.sql.search_index"
local tw = require "tidewheel"

local PAGE_BYTES = 48 * 1024 -- with its last row, a page still fits a connection's memory buffer
local HEAD_BYTES = 128 * 1024 -- that are searched for one page
local GROUPS_PER_PAGE = 256
local SEARCHES_AT_ONCE = 2 -- which leaves threads and connections for everything else
local SEARCH_TIMEOUT, HITS_PER_PAGE = 2000, 25
local INDEX_PAUSE, INDEX_RETRY = 10, 10000 -- between steps, for other writers; after a failure
local PARSED_ON_LOOP = 128 * 1024 -- a larger delivery is parsed on a thread
local MAX_NUMBER = changes.MAX_NUMBER

---Statements number their parameters ?1, ?2..., and may call tab_field(text, n).
---@class tw.news.Database
---@field row fun(self, sql: string, ...): ...
---@field rows fun(self, sql: string, ...): table[]
---@field page fun(self, template: string, size: integer, sql: string, ...): string, any
---@field close fun(self)

---Applies changes in one durable transaction, and gives a result for each.
---@alias tw.news.Commit fun(batch: tw.news.Change[]): tw.news.Result[]?, string?, string?

---@class tw.news.SqlStore: tw.news.Store
---@field commit tw.news.Commit # blocks: for commands and scripts, not for a server
---@field label string # for messages
---@field writing fun(fn: function, ...): any # calls `fn(db, ...)` in the write transaction
---@field reading fun(fn: function, ...): any # and this on one snapshot. Both block, and raise
---@field searching fun(search: tw.news.Search): tw.news.Found # may wait, and raises
---@field private search_turns tw.Semaphore
---@field private indexer? tw.Fiber
---@field private is_upgraded? boolean
---Takes what has been deleted out of its files, to the last trace if it may rewrite them. Blocks.
---@field erase? fun(rewrite?: boolean): true?, string?, string?
---@field integrity_check? string # the statement that has the engine check its own files
---@field files table<string, true> # its own, by the identities that kind_of gives
---@field private db tw.news.Database
---@field private queue tw.news.CommitQueue
---@field bases table<string, integer> # by group, where its places begin
---@field large tw.news.Spool
---@field release_log? fun() # before an SQLite store is closed
local SqlStore = {}
SqlStore.__index = SqlStore
SqlStore.attempt = attempt

local GROUPS = "SELECT name, low, high, count, status, description, created, creator FROM groups "
  .. ("WHERE status <> '%s' AND "):format(changes.DROPPED)
local GROUP = GROUPS .. "name = ?1"
local GROUPS_AFTER = GROUPS .. "name > ?1 ORDER BY name LIMIT ?2"

local function select_article(columns)
  return ("SELECT %s FROM overview JOIN articles ON id = article WHERE place = ?1"):format(columns)
end

local ARTICLE = {
  article = select_article "message_id, body, head, overview.xref, newsgroups",
  head = select_article "message_id, NULL, head, overview.xref, newsgroups",
  body = select_article "message_id, body",
  stat = "SELECT tab_field(fields, 4) FROM overview WHERE place = ?1",
}
local TEXT = select_article "replaced, head, body, line_ends" .. " AND bytes <= ?2"

local function select_range(columns, tables)
  local sql = "SELECT place & %d AS number%s FROM %s WHERE place BETWEEN ?1 AND ?2 ORDER BY place"
  return sql:format(MAX_NUMBER, columns, tables or "overview")
end

local NUMBERS = select_range ""
local OVERVIEW = select_range ", fields, bytes + mentions * ?3, lines, xref"
local FIELD = select_range ", tab_field(fields, ?3)"
local BYTES = select_range ", bytes + mentions * ?3"
local LINES = select_range ", lines"
local XREF = select_range ", xref"
local WITH_TEXTS = "overview JOIN articles ON id = article"
local HEADS = select_range(", head", WITH_TEXTS)
local GENERATED = select_range(", coalesce(?3 || newsgroups || ?4, head)", WITH_TEXTS)
local ADJACENT = { [1] = FIELD .. " LIMIT 1", [-1] = FIELD .. " DESC LIMIT 1" }

---@param db tw.news.Database # for reading
---@param server_name string
---@param commit tw.news.Commit # may block
---@param commit_async tw.news.Commit # may wait
---@return tw.news.SqlStore
function SqlStore.new(db, server_name, commit, commit_async)
  return setmetatable({
    db = db,
    commit = commit,
    queue = CommitQueue.new(commit_async),
    server_name = server_name,
    search_turns = tw.semaphore(SEARCHES_AT_ONCE),
    files = {},
    bases = {},
  }, SqlStore)
end

---The keys of a range of numbers. A group keeps its id for good, so that is looked up once.
---@private
---@return integer first, integer last
function SqlStore:keys(group, first, last)
  local base = self.bases[group]
  if not base then
    local id = self.db:row("SELECT id FROM groups WHERE name = ?1", group)
    if not id then return 0, -1 end
    base = changes.base(id)
    self.bases[group] = base
  end
  if first > MAX_NUMBER or last < 1 then return 0, -1 end
  return base + (first < 1 and 1 or first), base + (last > MAX_NUMBER and MAX_NUMBER or last)
end

---@private
---@return string, integer?
function SqlStore:page(template, sql, group, first, last, ...)
  local from, to = self:keys(group, first, last)
  return self.db:page(template, PAGE_BYTES, sql, from, to, ...)
end

---Whether some articles are still as format 1 stored them. Ask before reading a head, since the
---upgrade may end in between.
---@return boolean
function SqlStore:is_upgrading()
  self.is_upgraded = self.is_upgraded or self.db:row "SELECT unmended FROM counters" == 0
  return not self.is_upgraded
end

---@private
---@return string? head # to use in place of the stored one, during an upgrade
function SqlStore:mended(key)
  return self:is_upgrading() and require("tidewheel.news.sql.upgrade").head(self.db, key) or nil
end

function SqlStore:group(name) return self.db:rows(GROUP, name)[1] end

function SqlStore:groups(after) return self.db:rows(GROUPS_AFTER, after, GROUPS_PER_PAGE) end

function SqlStore:article(group, number, part)
  local key = self:keys(group, number, number)
  local mended = not self.is_upgraded and self:mended(key)
  local message_id, body, head, xref, newsgroups = self.db:row(ARTICLE[part], key)
  head = head and (mended or head)
  return message_id, head and record.full_head(head, self.server_name, xref, newsgroups), body
end

local COPIES = [[SELECT xref FROM history LEFT JOIN articles ON id = article
  WHERE history.message_id = ?1 ORDER BY article]]

function SqlStore:find(message_id)
  local fit = Article.fit_id(message_id)
  local copies = fit ~= message_id and self:is_upgrading() and self.db:rows(COPIES, message_id)
  if not (copies and copies[1]) then copies = self.db:rows(COPIES, fit) end
  if not copies[1] then return nil end
  local places = {}
  for _, copy in ipairs(copies) do
    record.places(copy.xref or "", places)
  end
  return places
end

function SqlStore:adjacent(group, number, step)
  local first, last = math.min(number, MAX_NUMBER) + 1, MAX_NUMBER
  if step < 0 then
    first, last = 1, number - 1
  end
  local from, to = self:keys(group, first, last)
  return self.db:row(ADJACENT[step], from, to, record.FIELDS["message-id"])
end

function SqlStore:overview(group, first, last)
  local line = "$1\t$2\t$3\t$4\tXref: " .. self.server_name .. " $5\r\n"
  return self:page(line, OVERVIEW, group, first, last, #self.server_name)
end

local KEYS_AT_ONCE = 8
local FIELDS_OF =
  "SELECT place, fields FROM overview WHERE place IN (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)"

function SqlStore:fields(group, numbers)
  local fields, keys = {}, {}
  for first = 1, #numbers, KEYS_AT_ONCE do
    for index = 1, KEYS_AT_ONCE do
      local number = numbers[first + index - 1]
      keys[index] = number and self:keys(group, number, number) or 0
    end
    for _, row in ipairs(self.db:rows(FIELDS_OF, table.unpack(keys))) do
      fields[row.place & MAX_NUMBER] = row.fields
    end
  end
  return fields
end

function SqlStore:numbers(group, first, last)
  return self:page("$1\r\n", NUMBERS, group, first, last)
end

function SqlStore:ids(group, first, last)
  return self:page("$2\r\n", FIELD, group, first, last, record.FIELDS["message-id"])
end

---A page of a field that the overview lacks.
---@private
function SqlStore:header_from_heads(group, first, last, field)
  local from, to = self:keys(group, first, last)
  local heads, next_page
  if field == "path" or field == "newsgroups" then
    local before, after = record.full_head("", self.server_name, "", "\0"):match "^(.*)\0(.*)"
    heads, next_page = self.db:page("$1 $2\0", HEAD_BYTES, GENERATED, from, to, before, after)
  else
    local upgrade = self:is_upgrading() and require "tidewheel.news.sql.upgrade"
    heads, next_page = self.db:page("$1 $2\0", HEAD_BYTES, HEADS, from, to)
    if upgrade then heads = upgrade.heads(self.db, from & ~MAX_NUMBER, heads) end
  end
  return mail.list(heads, (field:gsub("^%.", ".."))), next_page -- the heads are dot-stuffed
end

function SqlStore:header(group, first, last, field)
  field = field:lower()
  local position, line = record.FIELDS[field], "$1 $2\r\n"
  if position then return self:page(line, FIELD, group, first, last, position) end
  if field == ":bytes" then return self:page(line, BYTES, group, first, last, #self.server_name) end
  if field == ":lines" then return self:page(line, LINES, group, first, last) end
  if field == "xref" then
    return self:page("$1 " .. self.server_name .. " $2\r\n", XREF, group, first, last)
  end
  return self:header_from_heads(group, first, last, field)
end

function SqlStore:first_since(group, time)
  return self.db:row(
    [[SELECT number FROM arrivals JOIN groups ON id = group_id
      WHERE name = ?1 AND time >= ?2 ORDER BY time LIMIT 1]],
    group,
    time
  )
end

local THREADS = ([[
  SELECT (SELECT min(place) FROM members WHERE thread = threads.id) & %d AS first,
    last & %d AS last, size
  FROM threads WHERE threads.last BETWEEN ?1 AND ?2 ORDER BY threads.last DESC LIMIT ?3
]]):format(MAX_NUMBER, MAX_NUMBER)

function SqlStore:threads(group, before, limit)
  local from, to = self:keys(group, 1, before - 1)
  return self.db:rows(THREADS, from, to, limit)
end

local NEWER = [[SELECT max(last) FROM (
  SELECT last FROM threads WHERE last BETWEEN ?1 AND ?2 ORDER BY last LIMIT ?3) AS newer]]

function SqlStore:newer(group, from, count)
  local first, last = self:keys(group, from, MAX_NUMBER)
  local place = self.db:row(NEWER, first, last, count)
  return place and place & MAX_NUMBER
end

local MEMBERS = [[
  SELECT place FROM members WHERE place BETWEEN ?1 AND ?2 AND thread = (
    SELECT thread FROM overview JOIN members USING (article, place) WHERE place = ?3
  ) ORDER BY place ]]
local THREAD = { [1] = MEMBERS .. "LIMIT ?4", [-1] = MEMBERS .. "DESC LIMIT ?4" }

function SqlStore:thread(group, number, start, limit, step)
  local from, to = self:keys(group, step > 0 and start or 1, step > 0 and MAX_NUMBER or start)
  local numbers = self.db:rows(THREAD[step], from, to, self:keys(group, number, number), limit)
  for index, row in ipairs(numbers) do
    numbers[index] = row.place & MAX_NUMBER
  end
  return numbers
end

---@async
function SqlStore:spool(group, number)
  local key = self:keys(group, number, number)
  return self.large:get(key, self:mended(key))
end

function SqlStore:text(group, number, max)
  local key = self:keys(group, number, number)
  local mended = self:mended(key)
  local stored = self.db:rows(TEXT, key, max or math.maxinteger)[1]
  if stored and mended then stored.head = mended end
  return stored and record.text(stored)
end

---Outside a fiber there is no loop to hold up, and no other change to share a commit with.
---@async
---@private
---@param change tw.news.Change
---@return tw.news.Result? result, string? message, string? code
function SqlStore:change(change)
  local result, message, code
  if tw.current() then
    result, message, code = self.queue:submit(change)
  else
    result, message, code = self.commit { change }
    result = result and result[1]
  end
  if result and result.code then return nil, result.message, result.code end
  return result, message, code
end

---@async
function SqlStore:add(article, groups)
  local new, message, code =
    record.new({ head = mend.private(article.head), body = article.body }, false)
  if not new then return nil, message, code end
  local result
  result, message, code = self:change { kind = "add", record = new, groups = groups }
  return result and record.places(result.xref), message, code
end

---Imports one mail message into a group that exists.
---@async
---@param text string
---@param group string
---@return integer? number, string? message, string? code
function SqlStore:deliver(text, group)
  local new, problem
  if #text > PARSED_ON_LOOP and tw.current() then
    new, problem = tw.offload("tidewheel.news.mail.message", "receive", text)
    tw.pace() -- between its copy from that thread and its copy to the writer's
  else
    new, problem = require("tidewheel.news.mail.message").receive(text)
  end
  if not new then return nil, problem, "bad_article" end
  local result, message, code = self:change { kind = "import", record = new, group = group }
  return result and result.number, message, code
end

---How far a group has read a public-inbox's repository.
---@return string?
function SqlStore:position(group, source) return mirror.position(self.db, group, source) end

---@return { hash: string }[] # the next few blobs that a group has from such a repository
function SqlStore:blobs(group, source, after) return mirror.blobs(self.db, group, source, after) end

---@async
function SqlStore:reject(message_id)
  local result, message, code = self:change { kind = "reject", message_id = message_id }
  return result and true, message, code
end

---@async
---@param search tw.news.Search
---@return tw.news.Found? found, string? message, string? code
function SqlStore:search(search)
  local _turn <close> = tw.current() and self.search_turns:guard() or nil
  local ok, found = pcall(self.searching, {
    query = search.query,
    groups = search.groups,
    before = search.before,
    excerpts = search.excerpts,
    limit = search.limit or HITS_PER_PAGE,
    timeout = search.timeout or SEARCH_TIMEOUT,
  })
  if not ok then
    local failure = found --[[@as any]]
    local code = type(failure) == "table" and not tw.is_cancellation(failure) and failure.code
    if code == "bad_query" then return nil, failure.message, code end
    if code == "timeout" then return nil, "it takes too long (add a rarer word, or d:)", code end
    error(failure, 0)
  end
  return found
end

---Does the rest of an upgrade from format 1, in steps between which others may write.
---@async
---@return true? done, string? message, string? code
function SqlStore:finish_upgrade()
  while self:is_upgrading() do
    local result, message, code = self:change { kind = "upgrade" }
    if not result then return nil, message, code end
    self.is_upgraded = result.left == 0
    if tw.current() then tw.await_sleep(INDEX_PAUSE) end
  end
  return true
end

---Indexes a few of the articles that an upgrade, a copy or a restore has left out of the index.
---@async
---@return integer? left, string? message, string? code # at most so many remain
function SqlStore:index_more()
  local is_upgraded, problem, why = self:finish_upgrade()
  if not is_upgraded then return nil, problem, why end
  if self.db:row "SELECT unindexed FROM counters" == 0 then return 0 end
  if not search_index.is_available() then return nil, "this build lacks GMime", "unsupported" end
  local result, message, code = self:change { kind = "index" }
  return result and result.left, message, code
end

---@async
---@param store tw.news.SqlStore
local function index_all(store)
  repeat
    local ok, left, problem, code = pcall(store.index_more, store)
    tw.pace() -- raises, if the failure was this fiber's own cancellation
    if not ok then
      left, problem = nil, left
    end
    if not left then log.warn("the search index is incomplete: %s", problem) end
    if code == "unsupported" then return end
    if left ~= 0 then tw.await_sleep(left and INDEX_PAUSE or INDEX_RETRY) end
  until left == 0
end

---Starts a fiber that completes an upgrade and the search index, unless one is doing so.
function SqlStore:complete_index()
  if self.is_read_only or self.indexer and not self.indexer:is_done() then return end
  self.indexer = tw.fiber(index_all, self)
end

---@class tw.news.FeedState
---@field name string
---@field sent integer
---@field holder string
---@field beat integer

---Articles get rising ids as they are committed, which is the order in which feeds send them.
---@return integer
function SqlStore:last_id() return (self.db:row "SELECT last_article FROM counters") end

local HEADS_AFTER = [[
  SELECT * FROM (
    SELECT id, message_id, xref, newsgroups, head FROM articles WHERE id > ?1 ORDER BY id LIMIT ?2
  ) AS added UNION ALL SELECT * FROM (
    SELECT refiled.id, message_id, xref, newsgroups, head
    FROM refiled JOIN articles ON articles.id = article
    WHERE refiled.id > ?1 ORDER BY refiled.id LIMIT ?2
  ) AS again ORDER BY id LIMIT ?2]]

---An article comes again, under a new id, whenever it has gained a group. Wait for an upgrade
---to end first: it may yet change a head, and even a Message-ID.
---@return { id: integer, message_id: string, xref: string, newsgroups: string?, head: string }[]
function SqlStore:heads_after(id, limit) return self.db:rows(HEADS_AFTER, id, limit) end

---@return tw.news.FeedState?
function SqlStore:feed(name) return self.db:rows("SELECT * FROM feeds WHERE name = ?1", name)[1] end

---Fails with "conflict" unless the stored beat is one less, or there is none.
---@async
---@param state tw.news.FeedState
---@return table? saved, string? message, string? code
function SqlStore:save_feed(state) return self:change { kind = "feed", state = state } end

---What each configuration with a news server on this store keeps from anonymous readers.
---@return tw.news.Guard[]
function SqlStore:guards() return self.db:rows "SELECT * FROM guards ORDER BY config" end

---@async
---@param guard tw.news.Guard
---@return table? saved, string? message, string? code
function SqlStore:save_guard(guard) return self:change { kind = "guard", guard = guard } end

function SqlStore:close()
  if self.indexer then self.indexer:cancel() end
  self.large:close()
  self.db:close()
end

function SqlStore:__close() self:close() end

return SqlStore
