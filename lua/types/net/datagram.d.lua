---@meta tidewheel.core.datagram

---src/lua/net/datagram.c describes each function.
---@class tw.CoreDatagram
---@field open fun(address: string, peer?: string, broadcast?: boolean, receive_buffer?: integer): integer?, string?, string?
---@field receive fun(socket: tw.Udp): string|false|nil, string?, string?
---@field send fun(socket: tw.Udp, data: string, address?: string): boolean?, string?, string?
local datagram = {}

return datagram
