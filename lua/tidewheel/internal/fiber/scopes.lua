--- Deadlines, cancellation tokens and shields. Each runs its body in the calling fiber.
local core = require "tidewheel.core"
local errors = require "tidewheel.internal.fiber.errors"
local units = require "tidewheel.schema.units"

core.hooks.duration = units.duration

local scopes = {}

---Every wait inside `fn` raises a timeout once `ms` have passed.
---@async
---@param ms? number|string # nil for no limit
---@param fn function
---@param ... any # passed to `fn`
---@return any ... # what `fn` returned
function scopes.with_timeout(ms, fn, ...)
  local _scope <close> = core.scope("with_timeout", ms, fn)
  return fn(...)
end

---@async
local function call_in(scope, fn, ...)
  local _scope <close> = scope
  return fn(...)
end

local function trace_fault(err) return errors.is_cancellation(err) and err or errors.trace(err) end

local function settle(scope, ok, ...)
  if ok then return ... end
  local err = ...
  if not errors.is_cancellation(err) then errors.rethrow(err, errors.traceback(err)) end
  if err.scope ~= scope or core.interrupted() then error(err, 0) end
  return nil, err.message, "timeout", err
end

---As `with_timeout`, but its own timeout is a result: nil, a message, "timeout", and last the
---error that was caught. Any other error or cancellation passes.
---@async
---@param ms? number|string # nil for no limit
---@param fn function
---@param ... any # passed to `fn`
---@return any ... # what `fn` returned
function scopes.within(ms, fn, ...)
  local scope = core.scope("within", ms, fn)
  return settle(scope, xpcall(call_in, trace_fault, scope, fn, ...))
end

---A cancellation that no wait noticed is raised on the way out, unless that would lose a result:
---a read that was woken just before it has consumed what it returns.
local function leave(token, ...)
  if select("#", ...) == 0 then core.check_cancelled("with_cancel", token) end
  return ...
end

---Every wait inside `fn` raises once its token has been cancelled.
---@async
---@param fn fun(token: tw.Token, ...): ...
---@param ... any
---@return any ... # what `fn` returned
function scopes.with_cancel(fn, ...)
  local token <close> = core.scope("with_cancel", nil, fn)
  return leave(token, fn(token, ...))
end

---Hides cancellation from `fn`, so that cleanup can still wait, but for no more than `ms`.
---@async
---@param ms number|string
---@param fn function
---@param ... any # passed to `fn`
---@return any ... # what `fn` returned
function scopes.shield(ms, fn, ...)
  local _scope <close> = core.scope("shield", ms or false, fn, true)
  return fn(...)
end

return scopes
