---@meta tidewheel.core.mime
--- Decoding mail with GMime, which is loaded with this module.
local mime = {}

---@class tw.MimePart
---@field type string # as the message spells it
---@field size? integer # without its transfer encoding; a multipart has none
---@field content? string # from `parse`
---@field offset? integer # of the content, from `parse_file`
---@field charset? string
---@field format? string
---@field delsp? string
---@field head? string # its fields, if it has a name
---@field name? string
---@field attached? boolean
---@field prologue? string # all that there is of a multipart whose boundary never comes
---@field cut? true # parts past a depth of 20 or a count of 1,000 were left out
---@field [integer] tw.MimePart

---@param bytes string
---@param charset string # as iconv names it
---@param unit? integer # how many bytes to pass over at a fault; 1
---@return string? utf8 # nil if the charset is unknown
---@return integer faults # each of which has become U+FFFD
function mime.convert(bytes, charset, unit) end

---What a terminal shows of a text: backspaces rub out, and no control is left but tab and LF.
---@param utf8 string
---@return string
function mime.printable(utf8) end

---@param value string # of a field
---@return boolean # it is printable ASCII, with no encoded word
function mime.is_plain(value) end

---An enclosed message is content, to be parsed in its turn.
---@param message string
---@return tw.MimePart?
function mime.parse(message) end

---As `parse`, for a range of a file. The parts' contents are added to the end of another. Blocks.
---@param descriptor integer
---@param offset integer
---@param size integer
---@param contents integer # a descriptor, which may be the same one
---@return tw.MimePart?
function mime.parse_file(descriptor, offset, size, contents) end

---@param file file*
---@return integer
function mime.descriptor(file) end

return mime
