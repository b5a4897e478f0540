---@meta tidewheel.core.watchdog

---src/lua/daemon/watchdog.c describes each function.
---@class tw.Watchdog
---@field start fun(tick_ms: number, ticks: number, decide: function): true?, string?, string?
---@field outlive_parent_by fun(ms?: number)
---@field limit_memory fun(limit: integer, allowance: integer, ceiling: integer, on_full: fun())
local watchdog = {}

return watchdog
