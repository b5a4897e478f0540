---@meta tidewheel.core.words
--- Splitting text into the words that search knows. It is built only where GMime is.
local words = {}

---@param text string
---@param mark? string # a character to put in front of each word
---@param quoted_mark? string # the one for lines that begin with ">"
---@return string # each word, with a space after it
function words.of(text, mark, quoted_mark) end

---Finds the first of some phrases. Each is as `words.of` gives it. One that lacks its last space
---also matches a longer word.
---@param text string
---@param from integer
---@param ... string # up to 256
---@return integer? first, integer last
function words.find(text, from, ...) end

return words
