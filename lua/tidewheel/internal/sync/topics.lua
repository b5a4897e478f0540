--- A worker's subscriptions. Each has a bounded queue of its own, so a slow one delays nobody.
local Channel = require "tidewheel.internal.sync.channel"
local arguments = require "tidewheel.internal.sync.arguments"
local core = require "tidewheel.core"
local plain = require "tidewheel.core.plain"
local region = require "tidewheel.core.shared"
local schema = require "tidewheel.schema"

local GAP = {} -- stands in a queue where messages are missing
local BURST = 16 -- messages, after which the subscribers get a turn if a queue is half full

local OPTIONS = schema.record {
  fields = {
    max_messages = schema.integer { min = 1, default = 1000 },
    max_bytes = schema.size { default = "4MiB" },
  },
}
local DEFAULTS = schema.check(OPTIONS, {})

---@class tw.SubscribeOptions
---@field max_messages? integer # unread; past either limit, the oldest are dropped
---@field max_bytes? integer|string

---@class tw.Subscription
---@field topic string
---@field since number # it gets no message from before this position
---@field decode? fun(bytes: string): boolean?, any
---@field package topics tw.Topics
---@field package queue tw.Channel
---@field package bytes integer
---@field package max_bytes integer
---@field package held? string|table # taken from the queue, and next to be given
---@field package overflowed boolean
local Subscription = { __name = "tw.Subscription" }
Subscription.__index = Subscription

local function lost() return nil, "messages were lost", "lost" end

---The next message. It fails once with "lost" where some are missing, and with "closed" at the end.
---@async
---@param timeout? nil # is refused
---@return any value
---@return string? message
---@return string? code
function Subscription:get(timeout)
  if timeout then arguments.refuse_timeout "get" end
  local bytes = self.held
  self.held = nil
  if not bytes and not self.overflowed then bytes = self.queue:get() end
  if self.overflowed then -- perhaps since this fiber was woken, so the gap is before what it got
    self.overflowed, self.held = false, bytes
    return lost()
  end
  if not bytes then return nil, "the subscription is closed", "closed" end
  if bytes == GAP then return lost() end
  self.bytes = self.bytes - #bytes
  if not self.decode then return bytes end
  local ok, value = self.decode(bytes)
  if not ok or value == nil then return lost() end
  return value
end

---@async
---@param subscription tw.Subscription
local function next_message(subscription)
  local after_loss = false
  while true do
    local value, _, code = subscription:get()
    if code ~= "lost" then return value, after_loss end
    after_loss = true
  end
end

---For `for value, after_loss in subscription:each() do`, which ends when it is closed.
---@return async fun(subscription: tw.Subscription): any, boolean
---@return tw.Subscription
function Subscription:each() return next_message, self end

---What is queued still comes out.
function Subscription:close()
  local topics, topic = self.topics, self.topic
  local subscribers = topics.by_name[topic]
  if not (subscribers and subscribers[self]) then return end
  self.queue:shutdown()
  subscribers[self] = nil
  topics.counts[topic] = topics.counts[topic] - 1
  if topics.counts[topic] > 0 then return end
  topics.by_name[topic], topics.counts[topic] = nil, nil
  topics.on_unwanted(topic)
end

Subscription.__close = Subscription.close

---@param subscription tw.Subscription
---@param item string|table
local function enqueue(subscription, item)
  local queue = subscription.queue
  subscription.bytes = subscription.bytes + #item
  while queue:size() >= queue.capacity or subscription.bytes > subscription.max_bytes do
    local dropped, oldest = queue:try_get()
    if not dropped then break end
    subscription.bytes, subscription.overflowed = subscription.bytes - #oldest, true
  end
  queue:try_put(item)
  if 2 * queue:size() >= queue.capacity or 2 * subscription.bytes >= subscription.max_bytes then
    subscription.topics.is_crowded = true
  end
end

---@class tw.Topics
---@field by_name table<string, table<tw.Subscription, true>>
---@field package counts table<string, integer>
---@field package on_unwanted fun(topic: string)
---@field package is_crowded? boolean
---@field private delivered integer
local Topics = { __name = "tw.Topics" }
Topics.__index = Topics

---Follows the value in a message that is not for the subscribers of the process that sent it.
Topics.SENDER = region.token()
local FROM_HERE = plain.encode(Topics.SENDER)

---@param on_unwanted fun(topic: string) # its last subscription has closed
---@return tw.Topics
function Topics.new(on_unwanted)
  local topics = { by_name = {}, counts = {}, on_unwanted = on_unwanted, delivered = 0 }
  return setmetatable(topics, Topics)
end

---The subscription gets nothing until its `since` is set.
---@param topic string
---@param options? tw.SubscribeOptions
---@return tw.Subscription
function Topics:add(topic, options)
  options = options and schema.check(OPTIONS, options) or DEFAULTS
  local subscription = setmetatable({
    topic = topic,
    topics = self,
    since = math.huge,
    queue = Channel.new(options.max_messages),
    bytes = 0,
    max_bytes = options.max_bytes,
    overflowed = false,
  }, Subscription)
  self.by_name[topic] = self.by_name[topic] or {}
  self.by_name[topic][subscription] = true
  self.counts[topic] = (self.counts[topic] or 0) + 1
  return subscription
end

---@return boolean
function Topics:is_empty() return next(self.by_name) == nil end

---@async
---@param topic string
---@param bytes string
---@param position number
function Topics:deliver(topic, bytes, position)
  local subscribers = self.by_name[topic]
  if not subscribers or bytes:sub(-#FROM_HERE) == FROM_HERE then return core.pace() end
  for subscription in pairs(subscribers) do
    if position >= subscription.since then enqueue(subscription, bytes) end
  end
  self.delivered = self.delivered + 1
  if not self.is_crowded or self.delivered < BURST then return core.pace() end
  self.is_crowded, self.delivered = false, 0
  core.yield()
end

---Tells a topic's subscribers that messages up to `position` may be missing.
---@param topic string
---@param position number
function Topics:report_loss(topic, position)
  for subscription in pairs(self.by_name[topic] or {}) do
    if position >= subscription.since then enqueue(subscription, GAP) end
  end
end

function Topics:close()
  for _, subscribers in pairs(self.by_name) do
    for subscription in pairs(subscribers) do
      subscription:close()
    end
  end
end

return Topics
