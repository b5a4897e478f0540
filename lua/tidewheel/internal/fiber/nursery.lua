--- `tw.nursery`: child fibers that end before their block does.
local core = require "tidewheel.core"
local errors = require "tidewheel.internal.fiber.errors"

---@class tw.NurseryError
---@field kind "nursery"
---@field primary any # the first failure that is not a cancellation
---@field failures any[] # every child's error, in the order that they ended
---@field traceback? string # the primary's

local NurseryError = { __name = "tw.NurseryError" }

---@param err tw.NurseryError
function NurseryError.__tostring(err)
  local text = "a fiber in a nursery failed: " .. tostring(err.primary)
  return err.traceback and text .. "\n" .. err.traceback or text
end

---@class tw.NurseryToken: tw.Token
---@field package nursery tw.Nursery
local Token = { __name = "tw.Token" }
Token.__index = Token

---@class tw.Nursery
---@field token tw.Token # cancels the body and all the children
---@field package scope tw.Token
---@field package children table<tw.Fiber, true>
---@field package running integer # children
---@field package failures? any[]
---@field package failure? tw.NurseryError
---@field package results? table
---@field package joiner? tw.Fiber # once the body is over
---@field package ended? boolean
local Nursery = { __name = "tw.Nursery" }
Nursery.__index = Nursery

local function older(a, b) return a.id < b.id end

function Token:cancel()
  local nursery = self.nursery
  if not nursery.scope:cancel() then return false end
  local children = {}
  for child in pairs(nursery.children) do
    children[#children + 1] = child
  end
  table.sort(children, older)
  for _, child in ipairs(children) do
    child:cancel()
  end
  return true
end

function Token:cancelled() return self.nursery.scope:cancelled() end

---@param nursery tw.Nursery
---@param child tw.Fiber
local function note_failure(nursery, child, err)
  local traceback = errors.traceback(err)
  local cancelled = errors.is_cancellation(err) and core.interrupted()
  if cancelled and not nursery.token:cancelled() and err.scope == child then return end

  nursery.failures = nursery.failures or {}
  table.insert(nursery.failures, err)
  if cancelled or nursery.failure then return end
  local failure =
    { kind = "nursery", primary = err, failures = nursery.failures, traceback = traceback }
  nursery.failure = setmetatable(failure, NurseryError)
  nursery.token:cancel()
end

---Whoever awaits the child gets its results or its error; only the nursery reports that error.
---@param nursery tw.Nursery
---@param child tw.Fiber
local function end_child(nursery, child, ok, ...)
  nursery.children[child], nursery.running = nil, nursery.running - 1
  if nursery.running == 0 and nursery.joiner then core.wake(nursery.joiner) end
  if ok then return ... end
  note_failure(nursery, child, ...)
  core.fail_quietly((...))
end

---@param nursery tw.Nursery
local function run_child(nursery, fn, ...)
  local child = core.current() --[[@as tw.Fiber]]
  if not nursery.children[child] then return end -- `spawn` ran out of memory
  return end_child(nursery, child, xpcall(fn, errors.trace, ...))
end

---@param fn function
---@param ... any # passed to `fn`
---@return tw.Fiber
function Nursery:spawn(fn, ...)
  if self.ended then error("spawn: the nursery has ended", 2) end
  if not core.is_callable(fn) then error("bad argument #1 to 'spawn' (function expected)", 2) end
  local child = core.fiber(run_child, self, fn, ...)
  self.children[child] = true
  self.running = self.running + 1
  if self.scope:cancelled() then child:cancel() end
  return child
end

---@async
---@param nursery tw.Nursery
local function join(nursery)
  nursery.joiner = core.current()
  while nursery.running > 0 do
    core.park "nursery"
  end
end

---@async
---@param nursery tw.Nursery
local function run_body(nursery, fn, ...)
  nursery.results = table.pack(fn(nursery, ...))
  join(nursery)
end

---Runs `fn(nursery)`, then waits for the fibers that it spawned. If one fails, the body and the
---others are cancelled and a `tw.NurseryError` is raised.
---@async
---@param fn fun(nursery: tw.Nursery, ...): ...
---@param ... any
---@return any ... # what `fn` returned
local function with_nursery(fn, ...)
  local scope <close> = core.scope("nursery", nil, fn)
  local nursery = setmetatable({ scope = scope, children = {}, running = 0 }, Nursery)
  nursery.token = setmetatable({ nursery = nursery }, Token)

  ---@type boolean, any
  local ok, err = xpcall(run_body, errors.trace, nursery, fn, ...)
  local traceback = not ok and errors.traceback(err) or nil
  if not ok then
    nursery.token:cancel()
    local _shield <close> = core.scope("nursery", nil, join, true)
    join(nursery)
  end
  nursery.ended = true

  -- A real error is never lost to a cancellation, which the next wait will raise again anyway.
  local cancelled = errors.is_cancellation(err)
  if not ok and not (cancelled and (err.scope == scope or nursery.failure)) then
    if nursery.failure then errors.report(nursery.failure) end
    errors.rethrow(err, traceback)
  end
  if nursery.failure then error(nursery.failure, 0) end
  if nursery.results then return table.unpack(nursery.results, 1, nursery.results.n) end
end

return with_nursery
