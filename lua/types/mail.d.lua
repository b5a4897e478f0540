---@meta tidewheel.core.mail
--- Looks into a message's header. Names match in any letter case; values are unfolded and trimmed.
local mail = {}

---@param text string
---@return string head # in CRLF lines, without the blank one
---@return string body
function mail.split(text) end

---@param head string
---@param name string
---@return string? first, integer count
function mail.get(head, name) end

---The field at a byte offset. For a line that is no field, the name is false and the value its text.
---@param head string
---@param offset integer # from 0
---@return integer? next_offset, string|false name, string value
function mail.next(head, offset) end

---@param head string
---@param ... string # up to 16 names
---@return string others, string named
function mail.remove(head, ...) end

---Turns CRLF into LF, except after another CR.
---@param text string
---@return string
function mail.to_lf(text) end

---@param text string
---@return string sha256 # in hexadecimal
function mail.digest(text) end

return mail
