--- The driver for a cqueues controller. Each timer is a coroutine on it, and so is the poll set.
local Driver = require "tidewheel.driver"
local Gathered = require "tidewheel.driver.gathered"
local condition = require "cqueues.condition"
local cqueues = require "cqueues"
local errors = require "tidewheel.internal.fiber.errors"
local traceback = require "tidewheel.internal.fiber.traceback"

---@class tw.CqueuesDriver: tw.GatheredDriver
---@field controller table
---@field coroutines integer # ours among the controller's
---@field has_listener boolean
local Cqueues = Gathered:extend()

---@param controller table
---@return tw.CqueuesDriver
function Cqueues.open(controller) return Cqueues:create { controller = controller, coroutines = 0 } end

---@param body function
function Cqueues:start(body)
  self.coroutines = self.coroutines + 1
  self.controller:wrap(function()
    body()
    self.coroutines = self.coroutines - 1
  end)
end

function Cqueues:listen()
  if self.has_listener then return end
  self.has_listener = true
  self:start(function()
    local readable = { events = "r" }
    while self.listening do
      Gathered.guard(self.dispatch, self)
      readable.pollfd = self.set:pollfd()
      if self.listening then cqueues.poll(readable) end
    end
    self.has_listener = false
  end)
end

function Cqueues:ignore() self.controller:cancel(self.set:pollfd()) end

function Cqueues:timer(ms, callback)
  Gathered.check_timer(ms, callback)
  local cancelled, due = condition.new(), cqueues.monotime() + ms / 1000
  self:start(function()
    while self:_timers()[cancelled] and cqueues.monotime() < due do
      cqueues.poll(cancelled, due - cqueues.monotime())
    end
    if self:_untrack_timer(cancelled) then Gathered.guard(callback) end
  end)
  return self:_track_timer(cancelled)
end

function Cqueues:cancel_timer(id)
  if not self:_untrack_timer(id) then return false end
  id:signal()
  return true
end

---One of the controller's own coroutines failing is reported like a fiber's failure.
function Cqueues:step(may_block)
  local ok, problem, _, thread = self.controller:step(not may_block and 0 or nil)
  if ok then return end
  if not thread then error(problem, 0) end
  errors.report(problem, traceback.text(thread, 0))
end

function Cqueues:is_alive() return self.controller:count() > self.coroutines end

function Cqueues:reset()
  Driver.reset(self)
  while self.coroutines > 0 and self:pending() == 0 and not cqueues.running() do
    self:step(false)
  end
  return true
end

return Cqueues
