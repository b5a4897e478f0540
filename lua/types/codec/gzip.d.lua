---@meta tidewheel.core.gzip
--- Blocking reads of a file that may be gzipped.
local gzip = {}

---@class tw.gzip.File
---@field read fun(self: tw.gzip.File, size: integer): string?, string? # nil alone at the end
---@field close fun(self: tw.gzip.File)

---@param path? string # standard input without one
---@return tw.gzip.File? file, string? message, integer? errno
function gzip.open(path) end

return gzip
