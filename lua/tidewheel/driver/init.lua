--- The base class of drivers, which keeps their books, and `wrap`. See docs/drivers.md.
local books = require "tidewheel.driver.books"
local readiness = require "tidewheel.internal.fiber.readiness"

local METHODS =
  { "watch_read", "watch_write", "unwatch", "timer", "cancel_timer", "drive", "poll_ready" }

---@class tw.Driver
---@field watch_read fun(self: tw.Driver, handle: tw.Handle, callback: function)
---@field watch_write fun(self: tw.Driver, handle: tw.Handle, callback: function)
---@field unwatch fun(self: tw.Driver, handle: tw.Handle, direction?: tw.Direction): boolean
---@field timer fun(self: tw.Driver, ms: number, callback: function): any
---@field cancel_timer fun(self: tw.Driver, id: any): boolean
---@field drive fun(self: tw.Driver)
---@field poll_ready fun(self: tw.Driver)
---@field ceiling? integer # the lowest descriptor that the loop cannot watch
local Driver = {}
Driver.__index = Driver

---Makes an instance of this class, or a subclass: one is as good as the other.
---@generic T
---@param class T
---@param fields? table
---@return T
function Driver.new(class, fields)
  class = class or Driver
  rawset(class, "__index", class)
  return setmetatable(fields or {}, class)
end

---@return any subclass
function Driver.extend(class) return Driver.new(class) end

---Records a watch. Raises if the handle is closed or too high. Whatever handle had the same
---descriptor number before is dropped, and its slot is returned second.
---@param handle tw.Handle
---@param direction? tw.Direction
---@param callback? function
---@return tw.Slot slot
---@return tw.Slot? displaced
function Driver:_track_watch(handle, direction, callback)
  local fd, ledger = readiness.descriptor_of(handle), books.of(self)
  local slot = ledger.by_handle[handle]
  if fd and not (slot and slot.fd == fd) then slot = books.slot(fd, handle) end
  if not fd or slot:getfd() < 0 then error("cannot watch a closed handle", 0) end
  if self.ceiling and fd >= self.ceiling then
    error(("descriptor %d is unwatchable: this loop stops below %d"):format(fd, self.ceiling), 0)
  end

  local displaced = ledger.by_fd[fd] ~= slot and ledger.by_fd[fd] or nil
  if displaced then Driver._untrack_watch(self, displaced.handle) end
  if not ledger.by_fd[fd] then
    Driver._untrack_watch(self, handle) -- it may have been reopened under another number
    ledger.by_fd[fd], ledger.by_handle[handle] = slot, slot
    ledger.watch_count = ledger.watch_count + 1
  end
  if direction then slot[direction] = callback or true end
  return slot, displaced
end

---Drops one direction of a watch, or both.
---@param handle tw.Handle
---@param direction? tw.Direction
---@return boolean was_watched
---@return tw.Slot? slot
function Driver:_untrack_watch(handle, direction)
  if direction ~= nil and direction ~= "read" and direction ~= "write" then
    error(('a direction is "read" or "write", not %s'):format(direction), 0)
  end
  local ledger = books.of(self)
  local slot = ledger.by_handle[handle]
  if not slot or direction and not slot[direction] and (slot.read or slot.write) then
    return false
  end
  if direction ~= "write" then slot.read = nil end
  if direction ~= "read" then slot.write = nil end
  if not (slot.read or slot.write) then
    ledger.by_fd[slot.fd], ledger.by_handle[handle] = nil, nil
    ledger.watch_count = ledger.watch_count - 1
  end
  return true, slot
end

---Records a timer, with whatever the driver needs to remember about it.
---@generic T
---@param id T
---@param value? any
---@return T id
function Driver:_track_timer(id, value)
  local ledger = books.of(self)
  if not ledger.timers[id] then ledger.timer_count = ledger.timer_count + 1 end
  ledger.timers[id] = value or ledger.timers[id] or true
  return id
end

---@param id any
---@return boolean was_pending
---@return any value
function Driver:_untrack_timer(id)
  local ledger = books.of(self)
  local value = ledger.timers[id]
  if not value then return false end
  ledger.timers[id], ledger.timer_count = nil, ledger.timer_count - 1
  return true, value
end

---@return table<integer, tw.Slot> # by descriptor
function Driver:_watches() return books.of(self).by_fd end

---@return table<any, any> # by id
function Driver:_timers() return books.of(self).timers end

---The scheduler passes watches on only when the loop is about to run, or somebody asks.
local function current_books(driver)
  local ledger = books.of(driver)
  if ledger.scheduler then ledger.scheduler:sync() end
  return ledger
end

---@param handle any
---@return boolean
function Driver:has_watch(handle)
  local ledger = current_books(self)
  if ledger.by_handle[handle] then return true end
  return ledger.scheduler ~= nil and ledger.scheduler:watches(handle)
end

---@return integer handles
function Driver:watch_count() return current_books(self).watch_count end

---@return integer
function Driver:timer_count()
  local ledger = books.of(self)
  return ledger.timer_count + (ledger.scheduler and ledger.scheduler:timers_sharing() or 0)
end

---@return integer
function Driver:pending() return self:watch_count() + self:timer_count() end

---Whether the loop has work of its own, whose callbacks might yet wake a fiber.
---@return boolean
function Driver.is_alive(_) return false end

---Drops every watch and timer. Open connections of an attached driver are watched afresh.
---@return true
function Driver:reset()
  local ledger = books.of(self)
  if ledger.scheduler then ledger.scheduler:withdraw() end
  for handle in pairs(ledger.by_handle) do
    pcall(self.unwatch, self, handle) -- a loop may object to a handle that is closed
    Driver._untrack_watch(self, handle)
  end
  for id in pairs(ledger.timers) do
    self:cancel_timer(id)
    Driver._untrack_timer(self, id)
  end
  return true
end

local INHERITED = {
  "_track_watch",
  "_untrack_watch",
  "_track_timer",
  "_untrack_timer",
  "_watches",
  "_timers",
  "has_watch",
  "watch_count",
  "timer_count",
  "pending",
  "is_alive",
  "reset",
}

---@param candidate table
---@return string[]
local function missing_methods(candidate)
  local missing = {}
  for _, name in ipairs(METHODS) do
    if type(candidate[name]) ~= "function" then missing[#missing + 1] = name end
  end
  return missing
end

---Returns a driver as it is, and gives the luv module or a cqueues controller its adapter.
---A table that has the seven methods but not the base class is lent the rest.
---@param loop any
---@return tw.Driver
function Driver.wrap(loop)
  local cqueues = package.loaded.cqueues
  if cqueues and cqueues.type(loop) == "controller" then
    return require("tidewheel.driver.cqueues").open(loop)
  end
  if type(loop) == "table" and rawget(loop, "new_poll") and rawget(loop, "loop_alive") then
    return require("tidewheel.driver.luv").open(loop)
  end

  local missing = type(loop) == "table" and missing_methods(loop) or METHODS
  if #missing == #METHODS then
    error("expected a driver, the luv module or a cqueues controller, got " .. type(loop), 2)
  end
  if #missing > 0 then error("the driver lacks " .. table.concat(missing, ", "), 2) end
  for _, name in ipairs(INHERITED) do
    if loop[name] == nil then loop[name] = Driver[name] end
  end
  return loop
end

return Driver
