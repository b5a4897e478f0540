---@meta tidewheel.core.system

---@class tw.FileInfo
---@field kind "file"|"directory"|"other"
---@field size integer
---@field mtime_ns integer
---@field ctime_ns integer # of any change, which no program can set back
---@field device integer
---@field inode integer

---@class tw.System
---@field stat fun(file: string|file*): tw.FileInfo?, string?, string?
---@field chdir fun(path: string): string?, string?, string?
---@field pipe fun(): integer?, integer|string, string?
---@field socket_pair fun(): integer?, integer|string, string?
---@field unshare fun(descriptor: integer)
---@field duplicate fun(fd: integer): integer?, string?, string?
---@field close fun(fd: integer)
---@field raise_descriptor_limit fun()
local system = {}

return system
