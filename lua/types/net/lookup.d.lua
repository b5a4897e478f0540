---@meta tidewheel.core.lookup

---src/lua/net/lookup.c describes each function.
---@class tw.CoreLookup
---@field hosts fun(name: string, blocking?: boolean): string[]?, string?, string?
local lookup = {}

return lookup
