--- `tw.fiber_local`: a slot that holds one value for each fiber.
---
--- A fiber's values are in a table that is replaced rather than changed, so a child can share the
--- part that it inherits, which is kept at index 1.
local core = require "tidewheel.core"

---@class tw.FiberLocal
---@field private inherits boolean
---@field private flagged? table # shared by the fibers whose only value is true in this slot
local Slot = { __name = "tw.FiberLocal" }
Slot.__index = Slot

local NONE = {}
NONE[1] = NONE

local function changed(values, slot, value)
  local copy = {}
  for key, kept in pairs(values) do
    copy[key] = kept
  end
  copy[slot] = value
  return copy
end

local function with(old, slot, value)
  local values = changed(old, slot, value)
  if slot.inherits then
    local inherited = changed(values[1], slot, value)
    values[1], inherited[1] = inherited, inherited
  end
  return values
end

---@param options? { inherit: boolean? } # to start a new fiber with its spawner's value
---@return tw.FiberLocal
function Slot.new(options)
  if options ~= nil and type(options) ~= "table" then
    error("bad argument #1 to 'fiber_local' (a table of options expected)", 2)
  end
  for name in pairs(options or {}) do
    if name ~= "inherit" then error(("fiber_local: %s is not an option"):format(name), 2) end
  end
  return setmetatable({ inherits = options and options.inherit or false }, Slot)
end

---@return any value # nil outside a fiber
function Slot:get() return (core.locals() or NONE)[self] end

---The value lasts until the fiber ends, or in a handler until the step or the request does.
---@param value any
function Slot:set(value)
  local values = core.locals()
  if not values and value == true then -- a flag that is set for each request makes no garbage
    values = self.flagged or with(NONE, self, true)
    self.flagged = values
  else
    values = with(values or NONE, self, value)
  end
  if not core.set_locals(values) then error("set needs a fiber: call it inside tw.run", 2) end
end

return Slot
