--- What a worker tells its protocols of: that it drains, and that it wants spare connections back.
local core = require "tidewheel.core"
local errors = require "tidewheel.internal.fiber.errors"

local hooks = {}

---@class tw.Hook
---@field package set table<tw.Hook, function>
local Hook = { __name = "tw.Hook" }
Hook.__index = Hook

---Its function will not be called any more.
function Hook:close() self.set[self] = nil end

Hook.__close = Hook.close

---@return tw.Hook
local function add(set, name, fn)
  if not core.is_callable(fn) then
    error(("bad argument #1 to '%s' (function expected)"):format(name), 3)
  end
  local hook = setmetatable({ set = set }, Hook)
  set[hook] = fn
  return hook
end

local function call(fn, ...)
  local ok, err = xpcall(fn, errors.trace, ...)
  if not ok then errors.report(err, errors.traceback(err)) end
end

---A function may add hooks or close others, so the set is copied first.
local function call_all(set, ...)
  local due = {}
  for hook in pairs(set) do
    due[#due + 1] = hook
  end
  for _, hook in ipairs(due) do
    if set[hook] then call(set[hook], ...) end
  end
end

local drain_hooks, reclaim_hooks = {}, {}
local stop_is_near, drain_reason = false, nil

---Calls `fn(reason)` when the worker begins to drain, or at once if it has. It must not wait.
---@param fn fun(reason: "reload"|"stop")
---@return tw.Hook
function hooks.on_drain(fn)
  local hook = add(drain_hooks, "on_drain", fn)
  if drain_reason then call(fn, drain_reason) end
  return hook
end

---True once the worker drains, and already while a stop waits for the balancer to notice.
---@return boolean
function hooks.is_draining() return stop_is_near or drain_reason ~= nil end

function hooks.announce_stop() stop_is_near = true end

---@param reason "reload"|"stop"
function hooks.begin_drain(reason)
  drain_reason = reason
  call_all(drain_hooks, reason)
end

---Calls `fn()` whenever connections that are only kept for later should be closed: descriptors have
---run out, or a run or a test is ending. It must not wait.
---@param fn fun(is_end_of_run?: boolean)
---@return tw.Hook
function hooks.on_reclaim(fn) return (add(reclaim_hooks, "on_reclaim", fn)) end

---@param is_end_of_run? boolean
function hooks.reclaim(is_end_of_run)
  if next(reclaim_hooks) then call_all(reclaim_hooks, is_end_of_run) end
end

core.hooks.spare_descriptors = hooks.reclaim

return hooks
