---@meta tidewheel.core.file

---src/lua/system/file.c describes each function.
---@class tw.CoreFile
---@field read async fun(path: string, max_size: integer): string?, string?, string?
---@field write async fun(path: string, content: string, mode: integer?, syncs: boolean): true?, string?, string?
local file = {}

return file
