---@meta tidewheel.core.crypt
--- Password hashes, as crypt(3) makes them.
local crypt = {}

---Blocks for as long as the hash is meant to take.
---@param password string
---@param hash string
---@return boolean? matches, string? message
function crypt.matches(password, hash) end

---Blocks likewise.
---@param password string
---@return string? hash, string? message
function crypt.hash(password) end

---@param hash string
---@return boolean
function crypt.knows_method(hash) end

return crypt
