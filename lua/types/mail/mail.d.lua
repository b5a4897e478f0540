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

---One field of many heads.
---@param heads string # for each: a label, a space, the head and a NUL
---@param name string
---@return string lines # for each: the label, a space, the first value if any, and CRLF
function mail.list(heads, name) end

---Whether it is free of CR, LF and NUL.
---@param text string
---@return boolean
function mail.is_one_line(text) end

---The next word of a command, after any spaces and tabs.
---@param line string
---@param at integer
---@return string? word, integer after
function mail.word(line, at) end

---The value of the digits at a position. It takes 16 at the most.
---@param text string
---@param at integer
---@return integer? value, integer after
function mail.number(text, at) end

---Whether it is a message-id that RFC 5536 allows.
---@param text string
---@return boolean
function mail.is_news_id(text) end

---The field at a byte offset. For a line that is no field, the name is false and the value its text.
---@param head string
---@param offset integer # from 0
---@return integer? next_offset, string|false name, string value
function mail.next(head, offset) end

---The next field, from a byte offset on, that has one of the names or is not tidy. A tidy field has
---a colon and a blank straight after its name, then a value, and no CR but those that end lines.
---@param head string
---@param offset integer # from 0
---@param names table<string, any> # keyed in lower case
---@return integer? offset, integer next_offset
---@return string|false name # in lower case; false for a line that is no field
---@return string value, boolean is_tidy
function mail.find(head, offset, names) end

---@param head string
---@param ... string # up to 16 names
---@return string others, string named
function mail.remove(head, ...) end

---Turns CRLF into LF, except after another CR.
---@param text string
---@return string
function mail.to_lf(text) end

return mail
