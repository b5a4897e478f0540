--- Waiting with a deadline: on the loop in a fiber, and by blocking outside one.
local core = require "tidewheel.core"
local readiness = require "tidewheel.internal.fiber.readiness"
local scopes = require "tidewheel.internal.fiber.scopes"

local waits = {}

local function left(deadline) return math.max(deadline - core.now(), 0) end
waits.left = left

---The deadline for the first of `count` tries.
---@param deadline number
---@param count integer
---@return number
function waits.share(deadline, count) return core.now() + left(deadline) / count end

---Calls `fn` in a fiber. The caller's own cancellation still raises.
---@async
---@param deadline number
---@param fn function
---@return boolean in_time, any first, any second
function waits.before(deadline, fn, ...)
  local first, second, _, timeout = scopes.within(left(deadline), fn, ...)
  if timeout then return false end
  return true, first, second
end

---@param pgconn tw.postgres.Pgconn
---@param events string
---@param deadline number
---@return boolean in_time
function waits.blocking(pgconn, events, deadline)
  repeat
    if pgconn:poll(events, left(deadline)) then return true end
  until left(deadline) == 0
  return false
end

---The socket is watched for one wait only, since libpq may replace it at each step.
---@async
---@param pgconn tw.postgres.Pgconn
---@param events "r"|"w"
---@param deadline number
---@return boolean in_time
function waits.connecting(pgconn, events, deadline)
  if not (core.current() and pgconn:fileno()) then
    return waits.blocking(pgconn, events, deadline)
  end
  local await = events == "r" and readiness.await_read or readiness.await_write
  return await(pgconn, left(deadline)) == 1
end

return waits
