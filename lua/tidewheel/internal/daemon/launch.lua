--- Starts another copy of this program, with an RPC channel to it.
local daemon = require "tidewheel.core.daemon"
local merge = require("tidewheel.schema").merge
local process = require "tidewheel.core.process"
local system = require "tidewheel.core.system"
local tw = require "tidewheel"

local launch = {}

local RPC_FD, MARK = 3, "TIDEWHEEL_LINK"

---The path and not the running image: our Lua modules are read from beside the file on disk.
local PROGRAM = assert(process.program())

---The child outlives us, and sees the channel close when we end. Raises if it cannot be started.
---@async
---@param args string[]
---@param given? tw.ChildOptions
---@return tw.Child child
---@return integer rpc # our end
function launch.start(args, given)
  local ours, theirs = assert(system.socket_pair())
  local options = merge(given, { fds = { [RPC_FD] = theirs }, group = false })
  options.env = merge(options.env, { [MARK] = 1 })
  local child, problem = tw.child({ PROGRAM, table.unpack(args) }, options)
  system.close(theirs)
  if not child then
    system.close(ours)
    error(problem, 0)
  end
  child:detach()
  return child, ours
end

---In a process that `launch.start` started, its end of the RPC channel.
---@return integer?
function launch.parent() return daemon.take_env(MARK) and RPC_FD end

return launch
