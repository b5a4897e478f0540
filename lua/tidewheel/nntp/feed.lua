--- An outgoing feed. Every worker of every server on the store runs one of these for each peer,
--- and the feed's row in the store says which of them sends, and from where.
---
--- The holder raises the row's beat while articles wait. Another takes over once they have waited
--- for `takeover` without one, so no clocks are compared, and an idle feed writes nothing.
local Offer = require "tidewheel.nntp.offer"
local log = require "tidewheel.log"
local record = require "tidewheel.news.record"
local relay = require "tidewheel.nntp.relay"
local tw = require "tidewheel"

local POLL = 250
local BATCH = 128
local FIRST_RETRY = 250
local HANG_UP_AFTER = 60000
local MAX_DEFERRED = 1024 -- then nothing new is offered until the peer has taken some
local RELEASE_TIME = 2000

---@class tw.nntp.Feed
---@field private name string
---@field private peer table # its options
---@field private store tw.news.SqlStore
---@field private start integer # where it begins, if the store does not know it yet
---@field private me string
---@field private state? tw.news.FeedState # as last read or written
---@field private since number # when that last changed, or had no articles waiting
---@field private cursor integer # articles up to here have been offered
---@field private deferred tw.nntp.Outgoing[] # those of them that the peer wants later
---@field private retry_at number
---@field private used_at number
---@field private offer? tw.nntp.Offer
---@field private is_due? boolean
---@field private saving tw.Mutex
local Feed = {}
Feed.__index = Feed

---@param name string
---@param peer table
---@param store tw.news.SqlStore
---@return tw.nntp.Feed
function Feed.new(name, peer, store)
  return setmetatable({
    name = name,
    peer = peer,
    store = store,
    start = peer.backfill and 0 or store:last_id(),
    me = ("%016x"):format(math.random(0)),
    saving = tw.mutex(),
    deferred = {},
    since = 0,
    retry_at = 0,
    used_at = 0,
  }, Feed)
end

---@private
function Feed:holds() return self.state ~= nil and self.state.holder == self.me end

---It stays before the first article that the peer has put off.
---@private
function Feed:position() return self.deferred[1] and self.deferred[1].id - 1 or self.cursor end

---@async
---@private
---@return boolean saved # false if another has the feed
function Feed:save(holder)
  local _saving <close> = self.saving:guard()
  if not self:holds() then return false end
  local sent = self:position()
  local state = { name = self.name, sent = sent, holder = holder, beat = self.state.beat + 1 }
  local saved, problem, code = self.store:save_feed(state)
  if not saved and code ~= "conflict" then error(problem, 0) end
  self.state = saved and state or nil
  return saved ~= nil
end

---Reads the row, and takes the feed if it is free or its holder has gone.
---@async
---@private
---@return boolean is_due # the feed is ours, and articles wait
function Feed:look()
  local saving <close> = self.saving:guard() -- or the row could be older than our own last beat
  local state, known = self.store:feed(self.name), self.state
  local is_waiting = self.store:last_id() > (state and state.sent or self.start)
  if not (is_waiting and state and known and state.beat == known.beat) then
    self.since = tw.now()
  end
  local was_ours = self:holds()
  self.state = state or { name = self.name, sent = self.start, holder = "", beat = 0 }
  if was_ours and self:holds() then return is_waiting end

  self.cursor, self.deferred = self.state.sent, {}
  if self:holds() then return is_waiting end
  local is_free = self.state.holder == "" or tw.now() - self.since >= self.peer.takeover
  if state and not (is_waiting and is_free) then return false end
  self.state.holder = self.me
  saving:release()
  return self:save(self.me) and is_waiting
end

---@private
function Feed:hang_up()
  if self.offer then self.offer:close() end
  self.offer = nil
end

---@async
---@private
---@param articles tw.nntp.Outgoing[]
---@return tw.nntp.Outgoing[] deferred
function Feed:send(articles)
  if not articles[1] then return articles end
  if self.offer and not self.offer:is_usable() then self:hang_up() end
  self.offer = self.offer or Offer.open(self.name, self.peer)
  local deferred = self.offer:send(articles, function(article)
    local _, head, body = self.store:article(article.group, article.number, "article")
    return head and relay.text(head, body) -- unless it has been removed since
  end)
  self.used_at = tw.now()
  return deferred
end

---@async
---@private
---@return boolean more
function Feed:send_batch()
  if self.deferred[1] and tw.now() >= self.retry_at then
    self.deferred, self.retry_at = self:send(self.deferred), tw.now() + self.peer.retry
  end
  if #self.deferred >= MAX_DEFERRED then return false end

  local last = self.store:last_id() -- first, so that all up to it are among the rows or removed
  local rows, articles, seen = self.store:heads_after(self.cursor, BATCH), {}, {}
  for _, row in ipairs(rows) do
    local places = record.places(row.xref)
    if not seen[row.message_id] and relay.is_due(self.peer, row.head, places) then
      seen[row.message_id] = true
      local group, number = places[1].group, places[1].number
      articles[#articles + 1] =
        { id = row.id, message_id = row.message_id, group = group, number = number }
    end
    tw.pace()
  end
  local deferred = self:send(articles)
  if not self.deferred[1] then self.retry_at = tw.now() + self.peer.retry end
  table.move(deferred, 1, #deferred, #self.deferred + 1, self.deferred)
  self.cursor = math.max(#rows < BATCH and last or 0, rows[1] and rows[#rows].id or self.cursor)
  if self:holds() and self:position() > self.state.sent then self:save(self.me) end
  return #rows == BATCH
end

---A failure to save is left for the sending to run into, and to report.
---@async
---@private
function Feed:beat()
  while true do
    tw.await_sleep(self.peer.takeover / 3)
    if self.is_due then pcall(self.save, self, self.me) end
  end
end

---@async
---@private
function Feed:step()
  self.is_due = self:look()
  while self.is_due and self:holds() and self:send_batch() do
    tw.pace()
  end
  if not self:holds() or tw.now() - self.used_at > HANG_UP_AFTER then self:hang_up() end
end

---Lets the next worker carry on at once. If that fails, it does so after `takeover`.
---@async
function Feed:__close()
  self:hang_up()
  pcall(tw.shield, RELEASE_TIME, self.save, self, "")
end

---Feeds until it is cancelled. Of a run of failures, each different one is logged once.
---@async
function Feed:run()
  local _feed <close> = self
  local beat = tw.fiber(self.beat, self)
  local _beating <close> = setmetatable({}, { __close = function() beat:cancel() end })
  local pause, reported = 0, nil
  while true do
    local ok, failure = pcall(self.step, self)
    tw.pace() -- raises, if that was this fiber's own cancellation
    if ok then
      if reported then log.info("feed %s: working again", self.name) end
      pause, reported = 0, nil
    else
      self:hang_up()
      if tostring(failure) ~= reported then
        log.warn("feed %s: %s", self.name, tostring(failure))
      end
      pause = math.min(math.max(2 * pause, FIRST_RETRY), self.peer.retry)
      reported = tostring(failure)
    end
    tw.await_sleep(ok and POLL or pause)
  end
end

return Feed
