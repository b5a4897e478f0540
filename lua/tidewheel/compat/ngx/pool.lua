--- The connections that `setkeepalive` keeps. They hold no fiber, so they keep nothing running.
--- Their idle timeout closes them, and a later `connect` forgets those that have closed.
local tw = require "tidewheel"

local SWEEP_INTERVAL = 1000

local pool = {}

---@class tw.CompatKept
---@field stream tw.CompatStream
---@field reuses integer
---@field verified? string|true # the name that TLS verified

---@type table<string, tw.CompatKept[]>
local idle = {} -- the latest last
local swept = -math.huge

---@param kept tw.CompatKept
local function is_usable(kept) return kept.stream.conn:is_quiet() end

---@param keep fun(kept: tw.CompatKept): boolean
local function sweep(keep)
  for name, list in pairs(idle) do
    for i = #list, 1, -1 do
      if not keep(list[i]) then table.remove(list, i).stream:close() end
    end
    idle[name] = list[1] and list
  end
  swept = tw.now()
end

tw.on_reclaim(function()
  sweep(function() return false end)
end)

---@param name string
---@return tw.CompatKept?
function pool.take(name)
  if tw.now() - swept > SWEEP_INTERVAL then sweep(is_usable) end
  local list = idle[name]
  while list and list[1] do
    local kept = table.remove(list)
    if is_usable(kept) then
      kept.stream.conn:set_timeouts { idle = false }
      return kept
    end
    kept.stream:close()
  end
end

---@param name string
---@param kept tw.CompatKept
---@param size integer # past it, the connection that has been idle longest is closed
---@param ms number|false # how long this one may be idle
function pool.put(name, kept, size, ms)
  kept.stream.conn:set_timeouts { idle = ms }
  local list = idle[name] or {}
  idle[name], list[#list + 1] = list, kept
  while #list > size do
    table.remove(list, 1).stream:close()
  end
end

return pool
