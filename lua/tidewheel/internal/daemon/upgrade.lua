--- Replacing the program itself. A new master takes over everything that this one holds, and both
--- serve until one of them is stopped, so that going back is as easy as going on.
local Link = require "tidewheel.internal.daemon.link"
local Worker = require "tidewheel.internal.daemon.child"
local launch = require "tidewheel.internal.daemon.launch"
local log = require "tidewheel.log"
local other_master = require "tidewheel.internal.daemon.other_master"
local process = require "tidewheel.core.process"
local resources = require "tidewheel.internal.daemon.resources"
local systemd = require "tidewheel.internal.daemon.systemd"
local tickets = require "tidewheel.internal.daemon.tickets"
local tw = require "tidewheel"

local upgrade = {
  ---The process id of the new master, while it serves beside this one.
  ---@type integer?
  successor = nil,
}

---@async
---@param link tw.Link
local function hand_over(link)
  for _, resource in ipairs(resources.held) do
    link:post("resource", resource, Link.descriptor(resource.fd))
  end
  link:call("take_over", tickets.keys, systemd.NOTIFY_SOCKET, systemd.watchdog)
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

  local link <close> = Link.open(fd, { commands = other_master.answer({}, Worker.collect_tallies) })
  other_master.follow(link)
  local started, problem = pcall(hand_over, link)
  if started then
    upgrade.successor = child.pid
    log.info("master %d is serving too; stop %d to finish the upgrade", child.pid, process.id())
    link.ended:await()
    log.warn("master %d has stopped, so the upgrade is off", child.pid)
  else
    log.error("upgrade failed: %s", problem)
  end
  link:close()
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
  other_master.answer(commands, Worker.collect_tallies)
  local link = Link.open(fd, { commands = commands, takes_descriptors = true })
  other_master.follow(link)
  tw.fiber(function()
    link.ended:await()
    resources.shared = false
    if not begun then outcome:resolve(false, "the old master went away") end
  end)
  local ok, problem = outcome:await()
  if not ok then error(problem, 0) end
end

return upgrade
