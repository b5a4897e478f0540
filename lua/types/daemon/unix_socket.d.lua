---@meta tidewheel.core.unix_socket

---A call that would have blocked gives false. src/lua/daemon/unix_socket.c describes each function.
---@class tw.UnixSocket
---@field connect fun(path: string): integer?, string?, string?
---@field accept fun(listener: integer): integer|false?, string?, string?
---@field peer fun(fd: integer): integer?, integer|string
---@field send fun(fd: integer, bytes: string, offset: integer, ...: integer): integer|false?, string?, string?
---@field receive fun(fd: integer, max: integer, takes_descriptors?: boolean): string|false?, ...
---@field send_datagram fun(path: string, bytes: string): integer|false?, string?, string?
---@field replace fun(fd: integer, with: integer): integer?, string?, string?
local rpc = {}

return rpc
