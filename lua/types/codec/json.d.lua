---@meta tidewheel.core.json

---@class tw.JsonCodec
---@field null lightuserdata # JSON's null, where a nil would leave no trace in a table
local json = {}

---A table with the keys 1 to n is an array; any other has string keys and is an object. A value
---with `__pairs` is read through it. Raises, naming the place, on what JSON cannot hold: a cycle,
---NaN or infinity, a sparse or mixed table, invalid UTF-8, a function, or more than 100 levels.
---@param value any
---@return string
function json.encode(value) end

---As `encode`, but each byte that is not part of valid UTF-8 becomes U+FFFD: for text to be shown.
---@param value any
---@return string
function json.encode_lossy(value) end

---A number without a point or an exponent becomes an integer if it fits 64 bits. Arrays are marked
---as by `json.array`. Of two equal keys the last one wins. A leading byte order mark is skipped.
---@param text string
---@return any value # nil on bad input; `false` and `json.null` are values
---@return string? message
---@return "bad_json"? code
function json.decode(text) end

---As `decode`, but it calls `pause`, which may wait, after every few hundred values.
---@param text string
---@param pause? function
---@return any value
---@return string? message
---@return "bad_json"? code
function json.decode_pausing(text, pause) end

---Marks a table as an array, so that it is `[]` and not `{}` when empty.
---@generic T: table
---@param list? T
---@return T
function json.array(list) end

return json
