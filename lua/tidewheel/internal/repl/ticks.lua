--- One timer of processor time, shared by profiles and by the lines that are running.
local hook = require "tidewheel.core.hook"

local ticks = {}

---Is called inside the fiber that has the processor, whose frame is at `ticks.LEVEL`. It may return
---what `hook.tick` describes.
---@alias tw.Ticked fun(id: integer, ms: integer, had_its_turn: boolean, can_give_way: boolean): ...

ticks.LEVEL = 3

---@type table<table, tw.Ticked>
local listeners = {}

local function on_tick(...)
  local action, err
  for _, listener in pairs(listeners) do
    local asked, raised = listener(...)
    action, err = action or asked, err or raised
  end
  return action, err
end

local Subscription = {}

function Subscription:__close()
  listeners[self] = nil
  if not next(listeners) then hook.tick() end
end

---@param listener tw.Ticked
---@return table subscription # to be closed
function ticks.listen(listener)
  assert(hook.tick(on_tick))
  local subscription = setmetatable({}, Subscription)
  listeners[subscription] = listener
  return subscription
end

return ticks
