---@meta tidewheel.core.memory_file

---src/lua/daemon/memory_file.c describes each function.
---@class tw.MemoryFileCalls
---@field try_lock fun(fd: integer): boolean?, string?, string?
---@field unlock fun(fd: integer)
---@field read fun(fd: integer): string?, string?, string?
---@field write fun(fd: integer, bytes: string): true?, string?, string?
local memory_file = {}

return memory_file
