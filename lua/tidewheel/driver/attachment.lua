--- The scheduler's side of an attached driver: it passes watches on, and runs the loop.
local Driver = require "tidewheel.driver"
local binding = require "tidewheel.core.driver"
local books = require "tidewheel.driver.books"
local core = require "tidewheel.core"
local errors = require "tidewheel.internal.fiber.errors"
local readiness = require "tidewheel.internal.fiber.readiness"

local READ, WRITE = 1, 2

---How long to wait when the loop has been given nothing that could end the wait.
local IDLE_MS = 1000

---@class tw.Attachment
---@field driver tw.Driver
---@field handles table<integer, tw.Slot> # what the driver was given, by descriptor
---@field handle_count integer
---@field alarm? any # the id of the one timer that stands for all of ours
---@field alarm_due number
---@field syncing boolean
---@field driving boolean
---@field failure? { error: any }
local Attachment = {}
Attachment.__index = Attachment

---@param driver tw.Driver
---@return tw.Attachment
function Attachment.new(driver)
  return setmetatable({ driver = driver, handles = {}, handle_count = 0 }, Attachment)
end

---Drivers may skip the tracking helpers, so what they are told is entered in their books here.
---@param handle tw.Slot
---@param direction tw.Direction
---@param bit integer
---@param wanted integer
function Attachment:set_direction(handle, direction, bit, wanted)
  local driver = self.driver
  if wanted & bit == 0 then
    if not handle[direction] then return end
    handle[direction] = nil
    driver:unwatch(handle, direction)
    Driver._untrack_watch(driver, handle, direction)
  elseif not handle[direction] then
    local function callback()
      if handle[direction] then binding.report(handle.fd, bit) end
    end
    handle[direction] = callback
    local watch = bit == READ and driver.watch_read or driver.watch_write
    local taken, problem = watch(driver, handle, callback)
    if not taken and problem then error(problem, 0) end
    Driver._track_watch(driver, handle, direction, callback)
  end
end

---@param fd integer
function Attachment:forget(fd)
  local handle = self.handles[fd]
  if not handle then return end
  self.handles[fd], self.handle_count = nil, self.handle_count - 1
  handle.read, handle.write = nil, nil
  local closed = handle:getfd() < 0
  handle.handle = nil -- the driver may need the number once more, to find its entry
  local ok, problem = pcall(self.driver.unwatch, self.driver, handle)
  Driver._untrack_watch(self.driver, handle)
  if not ok and not closed then self:fail(problem) end
end

---@param fd integer
---@param wanted integer
function Attachment:update(fd, wanted)
  if wanted == 0 then return self:forget(fd) end
  local handle = self.handles[fd]
  if not handle then
    handle = books.slot(fd, readiness.handle_on(fd))
    self.handles[fd], self.handle_count = handle, self.handle_count + 1
  end
  self:set_direction(handle, "read", READ, wanted)
  self:set_direction(handle, "write", WRITE, wanted)
end

---A descriptor that the driver will not take fails alone, unless it is asked for again.
---@param fd integer
---@param problem any
function Attachment:refuse(fd, problem)
  local closed = self.handles[fd]:getfd() < 0
  self:forget(fd)
  if not binding.refuse(fd) then return self:fail(problem) end
  if not closed then errors.report(problem) end
end

---Tells the driver what has changed in the watches.
function Attachment:sync()
  if self.syncing then return end
  self.syncing = true
  for fd, wanted in binding.next_change do
    local ok, problem = pcall(self.update, self, fd, wanted)
    if not ok then self:refuse(fd, problem) end
  end
  self.syncing = false
end

---@param subject any # one of our objects, or a handle that a fiber awaits
---@return boolean
function Attachment:watches(subject)
  for fd, handle in pairs(self.handles) do
    if subject ~= nil and handle.handle == subject or binding.is_part_of(fd, subject) then
      return true
    end
  end
  return false
end

function Attachment:cancel_alarm()
  local id = self.alarm
  if id == nil then return end
  self.alarm = nil
  self.driver:cancel_timer(id)
  Driver._untrack_timer(self.driver, id)
end

---An alarm that rings too soon costs one idle turn, which is cheaper than moving it every time.
---@param ms integer
---@param now integer
function Attachment:set_alarm(ms, now)
  if self.alarm ~= nil and self.alarm_due <= now + ms + 1 then return end
  self:cancel_alarm()
  local id
  id = self.driver:timer(ms, function()
    if self.alarm == id then self.alarm = nil end
    Driver._untrack_timer(self.driver, id)
  end)
  if id == nil then error("the driver's timer method returned no id", 0) end
  self.alarm, self.alarm_due = Driver._track_timer(self.driver, id), now + ms
end

---What to add to the driver's count of timers, so that each of ours counts in place of the alarm.
---@return integer
function Attachment:timers_sharing()
  local ours, alarms = core.stats().timers, self.alarm ~= nil and 1 or 0
  return math.max(ours, self.driving and alarms or 0) - alarms
end

---@param ms integer # negative for no limit
---@param now integer
function Attachment:wait(ms, now)
  local driver = self.driver
  self:sync()
  if ms == 0 or binding.has_news() then return driver:poll_ready() end
  if ms < 0 and self.handle_count == 0 and not self:has_own_work() then ms = IDLE_MS end
  if ms > 0 then self:set_alarm(ms, now) end
  self.driving = true
  driver:drive()
  self.driving = false
end

---Whether anything but the scheduler's own watches and timers is left on the loop.
---@return boolean
function Attachment:has_own_work()
  self:cancel_alarm()
  local ledger = books.of(self.driver)
  return ledger.timer_count > 0 or ledger.watch_count > self.handle_count or self.driver:is_alive()
end

---Takes back all that the driver was given. What is still wanted is passed on again later.
function Attachment:withdraw()
  self.driving = false
  binding.engage(self.driver.ceiling)
  self:cancel_alarm()
end

---Ends the run, which then raises `problem`.
---@param problem any
function Attachment:fail(problem)
  self.failure = self.failure or { error = problem }
  core.stop()
end

return Attachment
