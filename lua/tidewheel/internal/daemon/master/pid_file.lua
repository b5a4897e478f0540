--- The file that holds the master's process id.
local daemon = require "tidewheel.core.daemon"
local process = require "tidewheel.core.process"

local pid_file = {}

local TEXT = process.id() .. "\n"

---Replaces whatever an earlier master left. Raises on failure.
---@param path string
function pid_file.write(path)
  local written, problem = daemon.replace_file(path, TEXT)
  if not written then error("cannot write the pid file " .. problem, 0) end
end

---Removes the file, unless another master has taken it over.
---@param path? string
function pid_file.remove(path)
  local file <close> = path and io.open(path, "rb")
  if path and file and file:read(#TEXT + 1) == TEXT then os.remove(path) end
end

return pid_file
