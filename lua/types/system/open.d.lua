---@meta tidewheel.core.open
--- Lua files that io.open cannot give. They are unbuffered.
local open = {}

---@class tw.FileFacts
---@field size integer
---@field modified integer # Unix time
---@field written integer # the same, in nanoseconds
---@field changed integer # the inode's time, in nanoseconds
---@field inode integer
---@field settled boolean # any further change will show in `changed`

---A regular file that the path reaches without leaving the root. A folder gives the code "folder",
---and anything else that is unfit "not_found".
---@param root string
---@param path string
---@param follows_links boolean
---@return file*? file
---@return any facts # tw.FileFacts, or the failure's message
---@return string? code
function open.beneath(root, path, follows_links) end

---@param path string
---@param inode integer
---@param changed integer
---@return boolean
function open.is_unchanged(path, inode, changed) end

---A number that stays the same until the loop next looks for input.
---@return integer
function open.pass() end

---A file without a name, in the spool's folder.
---@return file*? file, string? message, string? code
function open.temporary() end

return open
