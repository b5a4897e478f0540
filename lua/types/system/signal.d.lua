---@meta tidewheel.core.signal

---src/lua/system/signal.c describes each function.
---@class tw.CoreSignal
---@field numbers table<string, integer>
---@field open fun(use_pipe: boolean): integer?, string?, string?
---@field close fun()
---@field catch fun(number: integer): boolean
---@field release fun(number: integer)
---@field next fun(): integer?
---@field send fun(pid: integer, number: integer): true?, string?, string?
local signal = {}

return signal
