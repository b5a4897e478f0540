--- `tw.event`: wakes one fiber, or all of them.
local WaitQueue = require "tidewheel.core.wait_queue"
local arguments = require "tidewheel.internal.sync.arguments"
local check_wait = require("tidewheel.core").check_wait

---@class tw.Event
---@field private remembered boolean
---@field private waiters tw.WaitQueue
local Event = { __name = "tw.Event" }
Event.__index = Event

---@return tw.Event
function Event.new()
  local event = { remembered = false }
  event.waiters = WaitQueue.new(event, Event.send)
  return setmetatable(event, Event)
end

---@async
---@param timeout? nil # is refused
function Event:wait(timeout)
  if timeout then arguments.refuse_timeout "wait" end
  check_wait "wait"
  if self.remembered then
    self.remembered = false
  else
    WaitQueue.wait("wait", nil, self.waiters)
  end
end

---Wakes the first waiter. Without one, the next `wait` returns at once.
function Event:send()
  if not self.waiters:wake_one() then self.remembered = true end
end

---Wakes every waiter. Without one, it does nothing.
function Event:broadcast() self.waiters:wake_all() end

---@return integer fibers
function Event:waiting() return self.waiters:count() end

return Event
