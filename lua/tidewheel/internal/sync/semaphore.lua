--- `tw.semaphore`: permits, handed to waiters in the order they came.
local WaitQueue = require "tidewheel.core.wait_queue"
local arguments = require "tidewheel.internal.sync.arguments"
local check_wait = require("tidewheel.core").check_wait
local guard = require "tidewheel.internal.sync.guard"

---@class tw.Semaphore
---@field private permits integer
---@field private waiters tw.WaitQueue
local Semaphore = { __name = "tw.Semaphore" }
Semaphore.__index = Semaphore

---@param permits? integer # 1
---@return tw.Semaphore
function Semaphore.new(permits)
  local semaphore = { permits = permits == nil and 1 or arguments.count(permits, "semaphore") }
  semaphore.waiters = WaitQueue.new(semaphore, Semaphore.release)
  return setmetatable(semaphore, Semaphore)
end

---@return boolean acquired
function Semaphore:try_acquire()
  if self.permits == 0 then return false end
  self.permits = self.permits - 1
  return true
end

---@async
---@param timeout? nil # is refused
function Semaphore:acquire(timeout)
  if timeout then arguments.refuse_timeout "acquire" end
  check_wait "acquire"
  if not self:try_acquire() then WaitQueue.wait("acquire", nil, self.waiters) end
end

---Adds a permit. Any fiber may.
function Semaphore:release()
  if not self.waiters:wake_one() then self.permits = self.permits + 1 end
end

---Acquires a permit, for `local _permit <close> = semaphore:guard()`.
---@async
---@param timeout? nil # is refused
---@return tw.Guard
function Semaphore:guard(timeout)
  if timeout then arguments.refuse_timeout "guard" end
  local permit = guard(self, self.release)
  self:acquire()
  return permit
end

---@return integer permits
function Semaphore:available() return self.permits end

---@return integer fibers
function Semaphore:waiting() return self.waiters:count() end

return Semaphore
