--- The watching half of the luv and cqueues drivers: the loop watches one descriptor, a poll set,
--- on behalf of all.
---
--- Neither loop is safe to hand other people's descriptors. libuv makes them non-blocking and
--- aborts if one is closed at the wrong moment, luv prints a line for each reset, and cqueues
--- blames a descriptor that it cannot poll on whichever coroutine is running.
local Driver = require "tidewheel.driver"
local errors = require "tidewheel.internal.fiber.errors"
local pollset = require "tidewheel.core.pollset"

local READ, WRITE = 1, 2

---@class tw.GatheredSlot: tw.Slot
---@field key? integer

---@class tw.GatheredDriver: tw.Driver
---@field set tw.PollSet
---@field slots table<integer, tw.GatheredSlot> # by key; a key is never used twice
---@field files table<tw.GatheredSlot, true> # regular files, which are always ready
---@field events integer[]
---@field last_key integer
---@field removals integer
---@field listening boolean
---@field listen fun(self: tw.GatheredDriver) # from now on, call `dispatch` while `set` is readable
---@field ignore fun(self: tw.GatheredDriver)
---@field step fun(self: tw.GatheredDriver, may_block: boolean)
local Gathered = Driver:extend()

---@generic T
---@param class T
---@param fields table
---@return T
function Gathered.create(class, fields)
  fields.set = assert(pollset())
  fields.slots, fields.files, fields.events = {}, {}, {}
  fields.last_key, fields.removals, fields.listening = 0, 0, false
  return Driver.new(class, fields)
end

---Calls `fn`, and reports its error like a fiber's, so that the loop never sees one.
---@param fn function
function Gathered.guard(fn, ...)
  local ok, problem = xpcall(fn, errors.trace, ...)
  if not ok then errors.report(problem, errors.traceback(problem)) end
end

---An idle driver must not keep its loop alive.
function Gathered:follow_demand()
  local needed = next(self.slots) ~= nil
  if needed == self.listening then return end
  self.listening = needed
  if needed then return self:listen() end
  self:ignore()
end

---@param slot tw.GatheredSlot
function Gathered:drop(slot)
  self.set:remove(slot.fd)
  self.slots[slot.key], self.files[slot] = nil, nil
  self.removals = self.removals + 1
end

---@param slot tw.GatheredSlot
---@return string? problem
function Gathered:put(slot)
  if slot:getfd() < 0 then return end
  local ok, problem, code = self.set:put(slot.fd, slot.key, slot.read, slot.write)
  if code == "denied" then self.files[slot] = true end
  return not ok and code ~= "denied" and problem or nil
end

---@param handle tw.Handle
---@param direction tw.Direction
---@param callback function
function Gathered:watch(handle, direction, callback)
  if type(callback) ~= "function" then error("a watch needs a callback", 2) end
  local slot, displaced = self:_track_watch(handle, direction, callback)
  ---@cast slot tw.GatheredSlot
  ---@cast displaced tw.GatheredSlot?
  if displaced then self:drop(displaced) end
  if not slot.key then
    self.last_key = self.last_key + 1
    slot.key, self.slots[self.last_key] = self.last_key, slot
  end
  local problem = self:put(slot)
  if problem then
    self:unwatch(handle)
    error(problem, 0)
  end
  self:follow_demand()
end

function Gathered:watch_read(handle, callback) return self:watch(handle, "read", callback) end

function Gathered:watch_write(handle, callback) return self:watch(handle, "write", callback) end

function Gathered:unwatch(handle, direction)
  local was_watched, slot = self:_untrack_watch(handle, direction)
  ---@cast slot tw.GatheredSlot
  if not was_watched then return false end
  if slot.read or slot.write then
    self:put(slot)
  else
    self:drop(slot)
    self:follow_demand()
  end
  return true
end

---A descriptor that was closed while watched stays in the set, beyond removal, for as long as a
---copy of it is open somewhere. Only a new set is rid of it.
function Gathered:renew_set()
  local old, new = self.set, assert(pollset())
  if self.listening then self:ignore() end
  self.set, self.listening = new, false
  for _, slot in pairs(self.slots) do
    self:put(slot)
  end
  self:follow_demand()
  old:close()
end

---@param slot tw.Slot
---@param directions integer
local function notify(slot, directions)
  if directions & READ ~= 0 and slot.read then slot.read() end
  if directions & WRITE ~= 0 and slot.write then slot.write() end
end

---Calls back each watch that is ready.
function Gathered:dispatch()
  local events, slots, removals = self.events, self.slots, self.removals
  for i = 1, self.set:collect(events), 2 do
    local slot = slots[events[i]]
    if slot then
      notify(slot, events[i + 1])
    elseif self.removals == removals then
      return self:renew_set()
    end
  end
end

function Gathered:poll_ready()
  self:step(false)
  if not next(self.files) then return end
  local files = {}
  for slot in pairs(self.files) do
    files[#files + 1] = slot
  end
  for _, slot in ipairs(files) do
    Gathered.guard(notify, slot, READ | WRITE)
  end
end

function Gathered:drive()
  if next(self.files) then return self:poll_ready() end
  self:step(true)
end

---@param ms any
---@param callback any
function Gathered.check_timer(ms, callback)
  if not (math.type(ms) and ms >= 0) then error("a timer needs a duration, not negative", 3) end
  if type(callback) ~= "function" then error("a timer needs a callback", 3) end
end

return Gathered
