---@meta tidewheel.core.message_deflate

---Compressing WebSocket messages, each by itself.
---@class tw.MessageDeflate
---@field deflate fun(message: string, window_bits: integer): string?
---@field inflate fun(bytes: string, max: integer): string?, ("too_long"|"corrupt")?
local message_deflate = {}

return message_deflate
