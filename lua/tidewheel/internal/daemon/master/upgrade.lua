--- Replacing the program itself. A new master takes over everything that this one holds, and both
--- serve until one of them is stopped, so that going back is as easy as going on.
local Rpc = require "tidewheel.internal.daemon.rpc"
local WorkerHandle = require "tidewheel.internal.daemon.master.worker_handle"
local launch = require "tidewheel.internal.daemon.launch"
local log = require "tidewheel.log"
local other_master = require "tidewheel.internal.daemon.master.other_master"
local process = require "tidewheel.core.process"
local resources = require "tidewheel.internal.daemon.master.resources"
local systemd = require "tidewheel.internal.daemon.master.systemd"
local tickets = require "tidewheel.internal.daemon.master.tickets"
local tw = require "tidewheel"

local upgrade = {
  ---The process id of the new master, while it serves beside this one.
  ---@type integer?
  successor = nil,
}

---@async
---@param rpc tw.Rpc
local function hand_over(rpc)
  for _, resource in ipairs(resources.held) do
    rpc:post("resource", resource, Rpc.descriptor(resource.fd))
  end
  rpc:call("take_over", tickets.keys, systemd.NOTIFY_SOCKET, systemd.watchdog)
end

---Starts the new master, and returns only if that ends before we do.
---@async
---@param master tw.Master
function upgrade.start(master)
  if resources.shared then return log.warn "not upgrading: an upgrade is under way" end
  local ok, child, fd = pcall(launch.start, master.arguments)
  if not ok then return log.error("upgrade failed: %s", child) end
  log.info("upgrading: the new master is %d", child.pid)
  resources.shared = true
  master:step_aside()

  local rpc <close> =
    Rpc.open(fd, { commands = other_master.answer({}, WorkerHandle.collect_tallies) })
  other_master.follow(rpc)
  local started, problem = pcall(hand_over, rpc)
  if started then
    upgrade.successor = child.pid
    log.info("master %d is serving too; stop %d to finish the upgrade", child.pid, process.id())
    for editor in pairs(WorkerHandle.followers) do
      if not editor:is_closed() then editor:post "successor_serves" end
    end
    rpc.ended:await()
    log.warn("master %d has stopped, so the upgrade is off", child.pid)
  else
    log.error("upgrade failed: %s", problem)
  end
  rpc:close()
  upgrade.successor, resources.shared = nil, false
  master:step_in()
  child:await()
end

---Runs `start` in a new master, with what the old one has handed over. That hears the outcome.
---@async
---@param fd integer
---@param start async fun()
function upgrade.take_over(fd, start)
  local outcome, commands, begun = tw.future(), {}, false

  function commands.resource(_, resource, own_fd)
    resource.fd = own_fd
    table.insert(resources.held, resource)
  end

  ---@async
  function commands.take_over(_, keys, notify_socket, watchdog)
    tickets.keys, begun = keys, true
    local ok, problem = pcall(start)
    outcome:resolve(ok, problem)
    if not ok then error(problem, 0) end
    systemd.NOTIFY_SOCKET, systemd.watchdog = notify_socket, watchdog
  end

  resources.shared = true
  other_master.answer(commands, WorkerHandle.collect_tallies)
  local rpc = Rpc.open(fd, { commands = commands, takes_descriptors = true })
  other_master.follow(rpc)
  tw.fiber(function()
    rpc.ended:await()
    resources.shared = false
    if not begun then outcome:resolve(false, "the old master went away") end
  end)
  local ok, problem = outcome:await()
  if not ok then error(problem, 0) end
end

return upgrade
