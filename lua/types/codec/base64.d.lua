---@meta tidewheel.core.base64
--- Base64 with padding and without line breaks (RFC 4648 section 4).
local base64 = {}

---@param bytes string
---@return string
function base64.encode(bytes) end

---@param text string
---@return string? bytes # nil if the text holds anything else
function base64.decode(text) end

return base64
