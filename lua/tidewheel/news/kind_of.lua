--- What a path names.
local system = require "tidewheel.core.system"

---@param path string
---@return "file"|"directory"|"other"|nil kind
---@return string identity # the same by any name of the file; or the failure's message
return function(path)
  local info, problem = system.stat(path)
  if not info then return nil, tostring(problem) end
  return info.kind, info.device .. ":" .. info.inode
end
