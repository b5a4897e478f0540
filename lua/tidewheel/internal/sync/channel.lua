--- `tw.channel`: a bounded queue of values between fibers.
---
--- A value meant for a woken receiver stays in the buffer, only promised, until that fiber runs.
--- So a receiver that is cancelled in between leaves the values in their order.
local WaitQueue = require "tidewheel.core.wait_queue"
local arguments = require "tidewheel.internal.sync.arguments"
local check_wait = require("tidewheel.core").check_wait

local wait, wake_one = WaitQueue.wait, WaitQueue.wake_one

---@class tw.Channel
---@field capacity integer
---@field getters tw.WaitQueue
---@field putters tw.WaitQueue
---@field package front any[] # the oldest values, after the first `taken`
---@field package back any[] # the `added` values behind those
---@field package taken integer
---@field package added integer
---@field package spare integer # values that are promised to nobody
---@field package closed boolean
local Channel = { __name = "tw.Channel" }
Channel.__index = Channel

---Promises one more of the buffered values to a receiver, or else leaves it spare.
---@param channel tw.Channel
local function offer(channel)
  if not wake_one(channel.getters) then channel.spare = channel.spare + 1 end
end

---@param channel tw.Channel
local function append(channel, value)
  local added = channel.added + 1
  channel.back[added], channel.added = value, added
end

---Two lists take turns, since Lua would keep rebuilding one whose indexes only rise.
---@param channel tw.Channel
local function shift(channel)
  local front, taken = channel.front, channel.taken + 1
  if front[taken] == nil then
    front, channel.back, channel.added, taken = channel.back, front, 0, 1
    channel.front = front
  end
  local value = front[taken]
  front[taken], channel.taken = nil, taken
  return value
end

---@param capacity integer # 0 makes each `put` wait for a `get`
---@return tw.Channel
function Channel.new(capacity)
  capacity = arguments.count(capacity, "channel")
  local channel =
    { capacity = capacity, front = {}, back = {}, taken = 0, added = 0, spare = 0, closed = false }
  channel.getters, channel.putters = WaitQueue.new(channel, offer), WaitQueue.new()
  return setmetatable(channel, Channel)
end

---@param value any # not nil
---@return boolean sent
---@return "closed"? reason
function Channel:try_put(value)
  if value == nil then error("try_put: nil cannot be sent", 2) end
  if self.closed then return false, "closed" end
  if not wake_one(self.getters) then
    if self.spare >= self.capacity then return false end
    self.spare = self.spare + 1
  end
  append(self, value)
  return true
end

---Waits for room. If it is interrupted, the value was not sent.
---@async
---@param value any # not nil
---@return true? ok
---@return "closed"? message
---@return "closed"? code
function Channel:put(value)
  if value == nil then error("put: nil cannot be sent", 2) end
  check_wait "put"
  if self:try_put(value) or (not self.closed and wait("put", nil, self.putters, value)) then
    return true
  end
  return nil, "closed", "closed"
end

---@return boolean received
---@return any value # or "closed", once nothing more will come
function Channel:try_get()
  if self.spare == self.capacity then -- only then do senders wait
    local woken, value = wake_one(self.putters)
    if woken then
      append(self, value)
      return true, shift(self)
    end
  end
  if self.spare == 0 then return false, self.closed and "closed" or nil end
  self.spare = self.spare - 1
  return true, shift(self)
end

---Ends a wait among `getters`.
---@param promised boolean # false if it was `shutdown` that woke the fiber
---@return any value
function Channel:collect(promised)
  if promised then return shift(self) end
  local received, value = self:try_get()
  if received then return value end
  return nil
end

---Waits for a value. If it is interrupted, none was taken.
---@async
---@param timeout? nil # is refused
---@return any value # nil once the channel is shut down and empty
function Channel:get(timeout)
  if timeout then arguments.refuse_timeout "get" end
  check_wait "get"
  local received, value = self:try_get()
  if received then return value end
  if self.closed then return nil end
  return self:collect((wait("get", nil, self.getters)))
end

---@async
local function next_value(channel) return channel:get() end

---For `for value in channel:each() do`, which ends when the channel does.
---@return async fun(channel: tw.Channel): any
---@return tw.Channel
function Channel:each() return next_value, self end

---Ends the sending. The buffered values still come out.
function Channel:shutdown()
  self.closed = true
  self.getters:wake_all()
  self.putters:wake_all()
end

Channel.__close = Channel.shutdown

---@return integer values # that `try_get` would find in the buffer
function Channel:size() return self.spare end

---@return integer fibers # parked in `put` or `get`
function Channel:waiting() return self.getters:count() + self.putters:count() end

return Channel
