--- The master, as the code in a worker sees it.
local system = require "tidewheel.core.system"

---@class tw.Supervisor
---@field active boolean # false outside a worker, as under `check` and `run`
---@field slot? integer # from 1; a replacement has the slot of the worker that it replaces
---@field is_checking? boolean # under `check`, which must leave a live server's files as they are
---@field is_partial? boolean # some server of the configuration could not be loaded here
---@field config_path? string # in full
---@field rpc tw.Rpc
---@field status? fun(): table # this worker's row in `tidewheel status`
---@field logs table<string, integer> # descriptors, by the master's name for the file
---@field streams table<string, string> # modules that return `fun(fd, ...)`, for control clients
local supervisor = { active = false, logs = {}, streams = {} }

---Has the master open a log for appending. Only the configuration may ask, while it is being read.
---When the logs are reopened, the descriptor keeps its number and refers to the new file.
---@async
---@param path string
---@return integer fd
function supervisor.log_file(path)
  local fd, name = supervisor.rpc:call("log_file", path)
  if supervisor.logs[name] then system.close(fd) end
  supervisor.logs[name] = supervisor.logs[name] or fd
  return supervisor.logs[name]
end

---Memory that the master makes at the first request and keeps, through reloads and upgrades.
---@async
---@param name string
---@param size integer # of that first request
---@return integer fd # to be mapped
function supervisor.memory(name, size) return supervisor.rpc:call("memory", name, size) end

---This process's own figures. The metrics replace it, if anything loads them.
---@return tw.Tally
function supervisor.tally() return { counters = {}, gauges = {} } end

---The figures of all the workers, summed. The counters include workers that have gone.
---@async
---@return tw.Tally
function supervisor.totals()
  if supervisor.active then return supervisor.rpc:call "totals" end
  return supervisor.tally()
end

return supervisor
