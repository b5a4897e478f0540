--- An outgoing feed. Every worker of every server on the store runs one of these for each peer,
--- and the feed's row in the store says which of them sends, and from where.
---
--- The holder raises the row's beat while articles wait. Another takes over once they have waited
--- for `takeover` without one, so no clocks are compared, and an idle feed writes nothing.
local Offer = require "tidewheel.nntp.offer"
local log = require "tidewheel.log"
local record = require "tidewheel.news.mail.record"
local relay = require "tidewheel.nntp.relay"
local served = require "tidewheel.news.served"
local tw = require "tidewheel"

local POLL = 250
local BATCH = 128
local FIRST_RETRY = 250
local HANG_UP_AFTER = 60000
local MAX_WAITING = 1024 -- then nothing new is offered until the peer has taken some
local RELEASE_TIME = 2000
local TRIES_IN_TURN = 3 -- then an article that keeps failing lets later ones pass
local MAX_STRIKES = 5
local MAX_BACK_OFF = 64 -- times `retry`

---An article that the peer has yet to answer for.
---@class tw.nntp.Waiting: tw.nntp.Outgoing
---@field places tw.news.Place[] # in the peer's groups
---@field is_mail boolean
---@field due number
---@field failures integer # of the exchanges that it was part of
---@field strikes integer # its failures since which the peer had taken others
---@field transfers? integer # the feed's count, at its last failure
---@field is_settled? boolean

---@class tw.nntp.Feed
---@field private name string
---@field private peer table # its options
---@field private store tw.news.SqlStore
---@field private start integer # where it begins, if the store does not know it yet
---@field private me string
---@field private state? tw.news.FeedState # as last read or written
---@field private since number # when that last changed, or had no articles waiting
---@field private cursor integer # articles up to here have been read from the store
---@field private waiting tw.nntp.Waiting[] # in order
---@field private transfers integer # articles that the peer has read and answered for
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
    waiting = {},
    transfers = 0,
    since = 0,
    used_at = 0,
  }, Feed)
end

---@private
function Feed:holds() return self.state ~= nil and self.state.holder == self.me end

---@private
function Feed:position() return self.waiting[1] and self.waiting[1].id - 1 or self.cursor end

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
    and not self.store:is_upgrading()
  if not (is_waiting and state and known and state.beat == known.beat) then
    self.since = tw.now()
  end
  local was_ours = self:holds()
  self.state = state or { name = self.name, sent = self.start, holder = "", beat = 0 }
  if was_ours and self:holds() then return is_waiting end

  self.cursor, self.waiting = self.state.sent, {}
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

---Reads further articles from the store.
---@async
---@private
---@return boolean more
function Feed:load()
  local last = self.store:last_id() -- first, so that all up to it are among the rows or removed
  local rows, seen = self.store:heads_after(self.cursor, BATCH), {}
  local is_public = served.public_groups(self.store)
  for _, row in ipairs(rows) do
    local places = relay.due_places(self.peer, is_public, row.head, record.places(row.xref))
    if places[1] and not seen[row.message_id] then
      seen[row.message_id] = true
      table.insert(self.waiting, {
        id = row.id,
        message_id = row.message_id,
        places = places,
        is_mail = row.newsgroups ~= nil,
        due = 0,
        failures = 0,
        strikes = 0,
      })
    end
    self.cursor = row.id
    tw.pace()
  end
  if #rows < BATCH then self.cursor = math.max(self.cursor, last) end
  return #rows == BATCH
end

---The next articles to offer. One that has failed goes alone, to show whether it is the cause.
---@private
---@return tw.nntp.Waiting[]
function Feed:due()
  local batch, now = {}, tw.now()
  for _, article in ipairs(self.waiting) do
    if article.due <= now then
      if article.failures > 0 then return batch[1] and batch or { article } end
      batch[#batch + 1] = article
      if #batch == BATCH then break end
    end
  end
  return batch
end

---Gives an article up only if it fails again and again while the peer takes others, so a peer that
---refuses everything for a time misses nothing.
---@private
---@param article tw.nntp.Waiting
function Feed:set_aside(article, failure)
  if article.transfers and self.transfers > article.transfers then
    article.strikes = article.strikes + 1
  end
  article.transfers, article.is_settled = self.transfers, article.strikes == MAX_STRIKES
  local back_off = math.min(2 ^ (article.failures - TRIES_IN_TURN), MAX_BACK_OFF)
  article.due = tw.now() + self.peer.retry * back_off
  if article.is_settled or article.failures == TRIES_IN_TURN then
    local fate = article.is_settled and "is dropped" or "is set aside"
    log.warn("feed %s: %s %s: %s", self.name, article.message_id, fate, tostring(failure))
  end
end

---@async
---@private
---@param batch tw.nntp.Waiting[]
function Feed:send(batch)
  if self.offer and not self.offer:is_usable() then self:hang_up() end
  self.offer = self.offer or Offer.open(self.name, self.peer)
  local is_public = served.public_groups(self.store)
  ---@async
  local function text_of(article) return relay.text(self.store, self.peer, is_public, article) end
  local function report(article, outcome)
    article.is_settled, article.due = outcome ~= "later", tw.now() + self.peer.retry
    if outcome == "sent" then self.transfers = self.transfers + 1 end
  end
  local ok, failure = pcall(self.offer.send, self.offer, batch, text_of, report)
  tw.pace() -- raises, if that was this fiber's own cancellation
  self.used_at = tw.now()
  if ok then return end

  self:hang_up()
  for _, article in ipairs(batch) do
    article.failures = article.failures + 1
  end
  if batch[1].failures < TRIES_IN_TURN then error(failure, 0) end
  self:set_aside(batch[1], failure)
end

---@private
function Feed:forget_settled()
  local waiting = {}
  for _, article in ipairs(self.waiting) do
    if not article.is_settled then waiting[#waiting + 1] = article end
  end
  self.waiting = waiting
end

---@async
---@private
---@return boolean more
function Feed:send_batch()
  self:forget_settled() -- in an exchange that then failed
  local more = not self:due()[1] and #self.waiting < MAX_WAITING and self:load()
  local batch = self:due()
  if batch[1] then self:send(batch) end
  self:forget_settled()
  if self:holds() and self:position() > self.state.sent then self:save(self.me) end
  return more or batch[1] ~= nil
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
