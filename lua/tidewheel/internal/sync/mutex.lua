--- `tw.mutex`: a lock that a fiber owns, handed to waiters in the order they came.
local WaitQueue = require "tidewheel.core.wait_queue"
local arguments = require "tidewheel.internal.sync.arguments"
local core = require "tidewheel.core"
local guard = require "tidewheel.internal.sync.guard"

---@class tw.Mutex
---@field package holder? tw.Fiber
---@field package waiters tw.WaitQueue
local Mutex = { __name = "tw.Mutex" }
Mutex.__index = Mutex

---@param mutex tw.Mutex
local function hand_on(mutex)
  local _, fiber = mutex.waiters:wake_one()
  mutex.holder = fiber
end

---@param mutex tw.Mutex
---@param name string
local function take_if_free(mutex, name)
  local fiber = core.current()
  if not fiber then error(name .. " needs a fiber: call it inside tw.run", 3) end
  if mutex.holder == fiber then error(name .. ": this fiber already holds the mutex", 3) end
  if mutex.holder then return false end
  mutex.holder = fiber
  return true
end

---@return tw.Mutex
function Mutex.new()
  local mutex = setmetatable({}, Mutex)
  mutex.waiters = WaitQueue.new(mutex, hand_on)
  return mutex
end

---@return boolean locked
function Mutex:try_lock() return (take_if_free(self, "try_lock")) end

---@async
---@param timeout? nil # is refused
function Mutex:lock(timeout)
  if timeout then arguments.refuse_timeout "lock" end
  core.check_wait "lock"
  if not take_if_free(self, "lock") then
    WaitQueue.wait("lock", nil, self.waiters, core.current())
  end
end

function Mutex:unlock()
  if not self.holder then error("unlock: the mutex is not locked", 2) end
  if self.holder ~= core.current() then error("unlock: another fiber holds the mutex", 2) end
  hand_on(self)
end

---Locks, for `local _lock <close> = mutex:guard()`.
---@async
---@param timeout? nil # is refused
---@return tw.Guard
function Mutex:guard(timeout)
  if timeout then arguments.refuse_timeout "guard" end
  local lock = guard(self, self.unlock)
  self:lock()
  return lock
end

---@return tw.Fiber?
function Mutex:owner() return self.holder end

---@return integer fibers
function Mutex:waiting() return self.waiters:count() end

return Mutex
