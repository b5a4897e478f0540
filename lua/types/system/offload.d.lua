---@meta tidewheel.core.offload

---src/lua/system/offload.c describes each function.
---@class tw.CoreOffload
---@field call async fun(request: string, long: string, path: string, cpath: string): string, string
---@field set_threads fun(count: integer)
local offload = {}

return offload
