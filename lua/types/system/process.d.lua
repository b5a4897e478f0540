---@meta tidewheel.core.process

---src/lua/system/process.c describes each function.
---@class tw.CoreProcess
---@field start fun(argv: string[], fds: table<integer, integer|false>, env?: string[], cwd?: string, own_group?: boolean): integer?, string?, string?
---@field destroy fun(pid: integer, with_group?: boolean)
---@field reap fun(pid: integer, with_group?: boolean): ("code"|"signal"|"lost")?, integer
---@field descriptor fun(pid: integer): integer?
---@field environment fun(): string[]
---@field program fun(): string?, string?, string?
---@field resident_bytes fun(pid: integer): integer?
---@field id fun(): integer
local process = {}

return process
