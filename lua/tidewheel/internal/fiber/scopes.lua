--- Deadlines, cancellation tokens and shields. Each runs its body in the calling fiber.
local core = require "tidewheel.core"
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
