---@meta tidewheel.core.stall

---src/lua/daemon/stall.c describes each function.
---@class tw.Stall
---@field watch fun(limit_ms?: number, patience_ms: number, report: fun(ms: number), json: boolean, log_file?: string): true?, string?, string?
---@field stack fun(): string
---@field lag fun(): number, integer[], number[]
local stall = {}

return stall
