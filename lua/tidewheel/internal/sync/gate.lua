--- `tw.gate`: a semaphore that refuses stale waiters when it is overloaded.
local Semaphore = require "tidewheel.internal.sync.semaphore"
local WaitQueue = require "tidewheel.core.wait_queue"
local arguments = require "tidewheel.internal.sync.arguments"
local check_wait = require("tidewheel.core").check_wait
local errors = require "tidewheel.internal.fiber.errors"
local guard = require "tidewheel.internal.sync.guard"

---@class tw.Gate
---@field private permits integer
---@field private waiters tw.WaitQueue
---@field private name string
---@field try_acquire fun(self: tw.Gate): boolean
---@field release fun(self: tw.Gate)
---@field available fun(self: tw.Gate): integer
---@field waiting fun(self: tw.Gate): integer
local Gate = {
  __name = "tw.Gate",
  try_acquire = Semaphore.try_acquire,
  release = Semaphore.release,
  available = Semaphore.available,
  waiting = Semaphore.waiting,
}
Gate.__index = Gate

---How many waiters have been refused, by the name of their gate.
---@type table<string, integer>
Gate.refusals = {}

---@param permits integer
---@param name? string # in messages and metrics; "gate"
---@return tw.Gate
function Gate.new(permits, name)
  if name ~= nil and type(name) ~= "string" then
    error(("bad argument #2 to 'gate' (a name expected, got %s)"):format(type(name)), 2)
  end
  local gate = { permits = arguments.count(permits, "gate"), name = name or "gate" }
  gate.waiters = WaitQueue.new(gate, Gate.release, true)
  Gate.refusals[gate.name] = Gate.refusals[gate.name] or 0
  return setmetatable(gate, Gate)
end

---@async
---@param timeout? nil # is refused
---@return true? acquired
---@return string? message
---@return "overloaded"? code
function Gate:acquire(timeout)
  if timeout then arguments.refuse_timeout "acquire" end
  check_wait "acquire"
  if self:try_acquire() or WaitQueue.wait("acquire", nil, self.waiters) then return true end
  Gate.refusals[self.name] = Gate.refusals[self.name] + 1
  return nil, self.name .. errors.OVERLOADED, "overloaded"
end

---Acquires a permit, for `local permit <close> = gate:guard()`.
---@async
---@param timeout? nil # is refused
---@return tw.Guard? permit
---@return string? message
---@return "overloaded"? code
function Gate:guard(timeout)
  if timeout then arguments.refuse_timeout "guard" end
  local permit = guard(self, self.release)
  local acquired, problem, code = self:acquire()
  return acquired and permit, problem, code
end

return Gate
