--- A first come, first served queue of parked fibers. Every primitive in this folder waits in one.
local core = require "tidewheel.core"

local current, park, wake, interrupted = core.current, core.park, core.wake, core.interrupted

---A fiber's place in a queue. Closing it gives the place up.
---@class tw.Waiter
---@field fiber any # its handle
---@field value any # what the fiber brought along
---@field woken false|"alone"|"with all"
---@field package queue tw.WaitQueue|false # false once it has left
---@field package prev tw.Waiter|tw.WaitQueue
---@field package next tw.Waiter|tw.WaitQueue
local Waiter = { __name = "tw.Waiter" }

---@param waiter tw.Waiter
local function leave(waiter)
  local queue = waiter.queue
  if not queue then return end
  waiter.prev.next, waiter.next.prev = waiter.next, waiter.prev
  waiter.queue = false
  queue.count = queue.count - 1
end

local MAX_SPARE = 64
local spare, spare_count = {}, 0

---Making a waiter costs as much as the rest of the wait, so a few are kept for the next.
---@param waiter tw.Waiter
local function give_up(waiter)
  leave(waiter)
  if spare_count == MAX_SPARE then return end
  waiter.fiber, waiter.value, waiter.woken = false, false, false
  waiter.prev, waiter.next = waiter, waiter
  spare_count = spare_count + 1
  spare[spare_count] = waiter
end

Waiter.__close = give_up

---@class tw.WaitQueue
---@field count integer
---@field package owner any
---@field package pass_on? fun(owner: any)
---@field package prev tw.Waiter|tw.WaitQueue
---@field package next tw.Waiter|tw.WaitQueue
local Queue = { __name = "tw.WaitQueue" }
Queue.__index = Queue
Queue.give_up = give_up

---With `pass_on`, a wake-up hands something over, such as a lock. If its receiver is cancelled
---before it runs, `pass_on(owner)` is called to offer it again.
---@param owner? any
---@param pass_on? fun(owner: any)
---@return tw.WaitQueue
function Queue.new(owner, pass_on)
  local queue = setmetatable({ count = 0, owner = owner, pass_on = pass_on }, Queue)
  queue.prev, queue.next = queue, queue
  return queue
end

---Takes a place without parking, so that a fiber can wait in several queues at once.
---@param value? any
---@return tw.Waiter
function Queue:join(value)
  local waiter, last = spare[spare_count], self.prev
  if waiter then
    spare[spare_count], spare_count = nil, spare_count - 1
  else
    waiter = { fiber = false, value = false, woken = false, queue = self, prev = last, next = self }
    setmetatable(waiter, Waiter)
  end
  waiter.fiber, waiter.value, waiter.queue = current(), value or false, self
  waiter.prev, waiter.next, last.next, self.prev = last, self, waiter, waiter
  self.count = self.count + 1
  return waiter
end

---What a woken fiber does first. Raises if it has been cancelled since it was handed something.
---@param waiter tw.Waiter
---@param name string
---@return boolean alone # false if the whole queue was woken
function Queue:accept(waiter, name)
  if waiter.woken ~= "alone" then return false end
  if self.pass_on and interrupted() then
    self.pass_on(self.owner)
    core.check_cancelled(name)
  end
  return true
end

---@async
---@param name string # of the wait, for errors and dumps
---@param value? any
---@return boolean alone # false if the whole queue was woken
function Queue:wait(name, value)
  local waiter <close> = self:join(value)
  park(name)
  return self:accept(waiter, name)
end

---Wakes the first fiber that is still parked, if there is one.
---@return tw.Waiter?
function Queue:wake_one()
  while self.count > 0 do
    local waiter = self.next --[[@as tw.Waiter]]
    leave(waiter)
    if waiter.fiber and wake(waiter.fiber) then
      waiter.woken = "alone"
      return waiter
    end
  end
end

function Queue:wake_all()
  for waiter in self.wake_one, self do
    waiter.woken = "with all"
  end
end

return Queue
