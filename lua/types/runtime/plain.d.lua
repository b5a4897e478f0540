---@meta tidewheel.core.plain
--- Plain data as bytes: nil, booleans, numbers, strings, `json.null`, and tables of those that
--- have no metatable other than `json.array`'s. Shared tables stay shared.
local plain = {}

---Raises on what is not plain data.
---@param ... any
---@return string
function plain.encode(...) end

---Safe on any bytes.
---@param bytes string
---@return true? ok
---@return any ... # the values; or a message and "bad_data"
function plain.decode(bytes) end

---As `encode`, but the first long string is left out, and the values are led by its place.
---@param ... any
---@return string bytes
---@return string long # empty if there is none
function plain.encode_short(...) end

return plain
