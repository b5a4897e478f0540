--- A lock among workers. It is a key with a lifetime, whose value only its holder knows.
local core = require "tidewheel.core"
local region = require "tidewheel.core.shared"
local tw = require "tidewheel"

local FIRST_PAUSE, LONGEST_PAUSE, LONGEST_UNLOCK = 1, 100, 10000

---@class tw.Lease
---@field private swap async fun(call: string, key: string, old, new, ms): true?, string?, string?
---@field private key string
---@field private ms number
---@field private token string
---@field private may_hold boolean
local Lease = { __name = "tw.Lease" }
Lease.__index = Lease

---@return tw.Lease # not yet taken
function Lease.new(swap, key, ms)
  local lease = { swap = swap, key = key, ms = ms, token = region.token(), may_hold = false }
  return setmetatable(lease, Lease)
end

---Redis may grant the lock to a call that is cancelled before it hears so. That one gives it back.
local UNLESS_ANSWERED = {
  ---@async
  __close = function(attempt)
    if attempt.lease then attempt.lease:__close() end
  end,
}

---@async
---@param call string
---@return tw.Lease? lock
---@return string? message
---@return string? code
function Lease:try_take(call)
  local attempt <close> = setmetatable({ lease = self }, UNLESS_ANSWERED)
  self.may_hold = true
  local taken, problem, code = self.swap(call, self.key, nil, self.token, self.ms)
  attempt.lease = nil
  if taken then return self end
  if code ~= "changed" then return nil, problem, code end
  return nil, ("shared.%s: the lock is held"):format(call), "locked"
end

---@async
---@return tw.Lease? lock
---@return string? message
---@return string? code
function Lease:take()
  local pause = FIRST_PAUSE
  while true do
    local lock, problem, code = self:try_take "lock"
    if code ~= "locked" then return lock, problem, code end
    core.await_sleep(pause * (1 + math.random()) / 2) -- so that the waiters do not come at once
    pause = math.min(2 * pause, LONGEST_PAUSE)
  end
end

local function outcome(call, done, problem, code)
  if done then return true end
  if code ~= "changed" then return nil, problem, code end
  return nil, ("shared.%s: the lease has ended"):format(call), "lost"
end

---Starts the lease again.
---@async
---@return true? ok
---@return string? message
---@return string? code
function Lease:renew()
  return outcome("renew", self.swap("renew", self.key, self.token, self.token, self.ms))
end

---@async
---@return true? ok
---@return string? message
---@return string? code
function Lease:unlock()
  self.may_hold = false
  return outcome("unlock", tw.shield(LONGEST_UNLOCK, self.swap, "unlock", self.key, self.token))
end

---@async
function Lease:__close()
  if self.may_hold then self:unlock() end
end

return Lease
