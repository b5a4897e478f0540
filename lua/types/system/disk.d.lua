---@meta tidewheel.core.disk
--- The blocking file calls that Lua's own library lacks.
local disk = {}

---Iterates over the names in a folder that do not start with a dot. Raises on failure.
---@param path string
---@return fun(): string?
function disk.list(path) end

---Locks a file against other threads and processes, until the result is closed.
---@param path string
---@param ms integer
---@param mode? integer # for the file, if it has to be made
---@return userdata|false|nil lock # false if the time ran out
---@return string? message
function disk.lock(path, ms, mode) end

---@param descriptor integer
---@return boolean
function disk.is_terminal(descriptor) end

return disk
