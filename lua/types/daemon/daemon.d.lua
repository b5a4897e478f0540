---@meta tidewheel.core.daemon

---src/lua/daemon/daemon.c describes each function.
---@class tw.DaemonCalls
---@field uid fun(): integer
---@field cores fun(): integer
---@field release_spare_memory fun()
---@field memory_sizes fun(): integer, integer, integer
---@field umask fun(mask: integer): integer
---@field real_path fun(path: string): string?, string?, string?
---@field take_env fun(name: string): string?
---@field can_write fun(path: string): boolean
---@field user fun(name: string): integer?, integer?
---@field group fun(name: string): integer?
---@field become fun(gid: integer, uid?: integer, name?: string): true?, string?, string?
---@field open_log fun(path: string): integer?, string?, string?
---@field replace_file fun(path: string, text: string): true?, string?, string?
---@field memory fun(name: string, size: integer): integer?, string?, string?
---@field library_file fun(name: string): string?, string?, string?
---@field inherit fun(fd: integer): boolean?, string?, string?
local daemon = {}

return daemon
