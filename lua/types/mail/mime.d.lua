---@meta tidewheel.core.mime
--- Decoding mail with GMime, which is loaded with this module.
local mime = {}

---@class tw.MimePart
---@field type string # as the message spells it
---@field content? string # without its transfer encoding; a multipart has none
---@field charset? string
---@field head? string # its fields, if it has content
---@field name? string
---@field attached? boolean
---@field cut? true # parts past a depth of 20 or a count of 1,000 were left out
---@field [integer] tw.MimePart

---@param value string
---@return string utf8
function mime.header(value) end

---@param bytes string
---@param charset? string
---@return string utf8 # up to the first NUL
function mime.text(bytes, charset) end

---An enclosed message is content, to be parsed in its turn.
---@param message string
---@return tw.MimePart?
function mime.parse(message) end

return mime
