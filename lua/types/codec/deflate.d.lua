---@meta tidewheel.core.deflate
--- Raw DEFLATE on a connection.
local deflate = {}

---Compresses both directions from here on. The output must have been flushed.
---@param conn tw.Connection
---@return true? ok
---@return string? message
---@return string? code
function deflate.begin(conn) end

return deflate
