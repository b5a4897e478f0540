---@meta tidewheel.core.mime
--- Decoding mail with GMime, which is loaded with this module.
local mime = {}

---@class tw.MimePart
---@field type string # as the message spells it
---@field content? string # without its transfer encoding; a multipart has none
---@field text? string # of a text part, in UTF-8
---@field name? string
---@field attached? boolean
---@field cut? true # parts past a depth of 20 or a count of 1,000 were left out
---@field [integer] tw.MimePart

---@param value string
---@return string utf8
function mime.header(value) end

---@param message string
---@return tw.MimePart?
function mime.parse(message) end

return mime
