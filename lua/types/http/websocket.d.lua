---@meta tidewheel.core.websocket

---@class tw.WebSocketReader: userdata

---WebSocket frames and sockets. The C source describes each function.
---@class tw.WebSocketWire
---@field reader fun(max_message: integer, expects_masks: boolean, allows_compressed: boolean): tw.WebSocketReader
---@field members table # of every socket
---@field socket fun(conn: tw.Connection, max_message: integer, is_server: boolean, window_bits?: integer): tw.WebSocket
---@field forget fun(ws: tw.WebSocket)
---@field read async fun(ws: tw.WebSocket): any, any
---@field poll fun(ws: tw.WebSocket, leave?: boolean): any, any
---@field put fun(ws: tw.WebSocket, opcode: integer, payload: string): boolean?, any, string?
---@field put_all fun(sockets: table, message_for: function, on_full: fun(ws: tw.WebSocket)): integer?
---@field scan fun(bytes: string, reader: tw.WebSocketReader, offset: integer): integer?, string|false, integer
---@field measure fun(bytes: string, offset: integer): integer?, integer?
---@field frame fun(opcode: integer, payload: string, masked?: boolean): string
---@field is_text fun(bytes: string): boolean
local wire = {}

return wire
