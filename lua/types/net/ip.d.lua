---@meta tidewheel.core.ip
local ip = {}

---An address as 16 bytes, with IPv4 as ::ffff:a.b.c.d; nil if the text is not an address.
---@param text string
---@return string?
function ip.parse(text) end

return ip
