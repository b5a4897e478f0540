---@meta tidewheel.core.websocket

---@class tw.WebSocketReader: userdata

---WebSocket frames. The C source describes each function.
---@class tw.WebSocketWire
---@field reader fun(max_message: integer, expects_masks: boolean, allows_compressed: boolean): tw.WebSocketReader
---@field forget fun(reader: tw.WebSocketReader)
---@field read async fun(conn: tw.Connection, reader: tw.WebSocketReader): string|false|nil, any
---@field poll fun(conn: tw.Connection, reader: tw.WebSocketReader, leave?: boolean): string|false|nil, integer
---@field scan fun(bytes: string, reader: tw.WebSocketReader, offset: integer): integer?, string|false, integer
---@field measure fun(bytes: string, offset: integer): integer?, integer?
---@field frame fun(opcode: integer, payload: string, masked?: boolean): string?, string
---@field is_text fun(bytes: string): boolean
local wire = {}

return wire
