---@meta tidewheel.core.multipart
local multipart = {}

---What `text` has at an offset, as src/wire/http/multipart.h describes; nil if more must come.
---@param text string
---@param offset integer # from 0
---@param delimiter string
---@param max_head integer
---@return "content"|"head"|"end"|"bad"|nil kind
---@return integer length
function multipart.next(text, offset, delimiter, max_head) end

return multipart
