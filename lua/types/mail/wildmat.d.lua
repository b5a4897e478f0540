---@meta tidewheel.core.wildmat
--- Wildmats (RFC 3977 section 4), with INN's [sets] and \escapes.
local wildmat = {}

---Matches a list of patterns with commas and `!`: the last one that matches decides.
---@param patterns string
---@param text string
---@return boolean
function wildmat.match(patterns, text) end

---Matches one pattern, in which `,` and `!` are ordinary. Other fibers run if it takes long.
---@async
---@param pattern string
---@param text string
---@return boolean
function wildmat.match_one(pattern, text) end

---False for an empty pattern, an unclosed set or a dangling backslash.
---@param patterns string
---@return boolean
function wildmat.is_valid(patterns) end

return wildmat
