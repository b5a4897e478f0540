--- A worker's life. The master calls `read`, `prepare`, `accept` and `drain`, in that order.
local Rpc = require "tidewheel.internal.daemon.rpc"
local config = require "tidewheel.internal.daemon.config"
local core = require "tidewheel.core"
local counters = require "tidewheel.core.counters"
local daemon = require "tidewheel.core.daemon"
local drain = require "tidewheel.internal.daemon.worker.drain"
local launch = require "tidewheel.internal.daemon.launch"
local log = require "tidewheel.log"
local memory = require "tidewheel.internal.daemon.worker.memory"
local on_stop_signals = require "tidewheel.internal.daemon.stop_signals"
local privileges = require "tidewheel.internal.daemon.worker.privileges"
local runaway = require "tidewheel.internal.daemon.worker.runaway"
local services = require "tidewheel.internal.system.services"
local shrink = require "tidewheel.internal.daemon.worker.shrink"
local snapshot = require "tidewheel.internal.daemon.worker.snapshot"
local socket = require "tidewheel.core.unix_socket"
local stall = require "tidewheel.internal.daemon.worker.stall"
local supervisor = require "tidewheel.internal.system.supervisor"
local system = require "tidewheel.core.system"
local tw = require "tidewheel"
local watchdog = require "tidewheel.core.watchdog"

local BEAT, LAG_SAMPLES = 500, 20
local CLEANUP_TIME = 5000 -- past the deadline, when there is no master to see to that
local SERVICE_TIME = 3000 -- of that, for services to finish
local SERVICE_START = 1000 -- for them to be ready for work, before clients come

---What the master needs to know of the configuration.
local MASTER_SETTINGS = {
  "workers",
  "control",
  "pid_file",
  "log_file",
  "log_level",
  "log_format",
  "start_timeout",
  "stop_delay",
  "stop_timeout",
  "drain_timeout",
  "hang_timeout",
  "expiries",
}

local settings, privileged_files
---@type table<integer, tw.PreparedServer>
local servers
local listeners, lags = {}, { 0 }
local serving = false
local leaving = tw.future()

local function time_for_services() return math.max(drain.time_left(), 0) + SERVICE_TIME end

local function leave(reason, ms)
  drain.begin(reason, not serving and 0 or ms)
  services.drain(time_for_services())
  if not leaving:is_done() then leaving:resolve() end
end

---The master starts another at once, unless this one was full before any client came.
local function make_way()
  if leaving:is_done() then return end
  supervisor.rpc:post("leaving", counters().accepted > 0)
  leave("stop", settings.stop_timeout)
end

---Tells the master that the loop still turns, and notes how late it was for that.
---@async
local function beat()
  local interval = math.min(BEAT, (settings.hang_timeout or math.huge) / 4)
  for count = 0, math.maxinteger do
    local due = tw.now() + interval
    tw.await_sleep(interval)
    local lag = tw.now() - due
    memory.check()
    shrink.check()
    lags[count % LAG_SAMPLES + 1] = lag
    supervisor.rpc:post "beat"
  end
end

---A worker that fails to load is killed, so what it has said must be out before it answers.
local FLUSH = setmetatable({}, {
  __close = function()
    io.stdout:flush()
    log.flush()
  end,
})

---@type table<string, fun(rpc: tw.Rpc, ...): ...>
local commands = {}

---Runs the configuration file and reads the keys: all that is done with the master's privileges.
---@async
function commands.read(rpc, path, slot, files)
  local _flush <close> = FLUSH
  supervisor.slot = slot
  snapshot.install(path:match "^(.*)/", function(...) rpc:post("loaded", ...) end)
  snapshot.add(files)
  settings = config.read(path)
  if settings.workers == "auto" then settings.workers = daemon.cores() end
  if settings.max_memory == nil then settings.max_memory = memory.default(settings.workers) end
  privileged_files = snapshot.paths()
  config.pin_keys(settings, function(...)
    rpc:flush() -- there may be thousands of files, whose reports should not pile up
    return snapshot.take(...)
  end)

  local plan = { addresses = {} }
  for _, name in ipairs(MASTER_SETTINGS) do
    plan[name] = settings[name]
  end
  for i, server in ipairs(settings.servers) do
    plan.addresses[i] = tostring(server.listen)
  end
  return plan
end

---@async
---@return string? problem # of a server that it has left out
function commands.prepare(_, files, patience, is_watched)
  local _flush <close> = FLUSH
  supervisor.streams.repl, settings.is_watched = "tidewheel.internal.repl.session", is_watched
  local dropped, problem = pcall(privileges.drop, settings, privileged_files)
  if not dropped then error(("%s: %s"):format(settings.path, problem), 0) end
  watchdog.outlive_parent_by(settings.stop_timeout and settings.stop_timeout + CLEANUP_TIME or nil)
  memory.limit(settings.max_memory)
  snapshot.add(files)
  servers, problem = config.prepare(settings, patience)
  snapshot.seal()
  supervisor.is_partial = problem ~= nil
  return problem
end

function commands.listener(_, index, fd)
  if not servers[index] then return system.close(fd) end
  listeners[index] = fd
end

function commands.take_turns() core.take_turns() end

---@async
function commands.accept(_, has_siblings)
  serving = true
  if has_siblings then core.take_turns() end
  runaway.watch(settings.runaway_warning, settings.runaway_timeout)
  stall.watch(settings)
  memory.on_full = make_way
  tw.fiber(beat)
  if settings.control then
    require("tidewheel.internal.fiber.errors").witness = require "tidewheel.internal.repl.failures"
  end
  services.release(math.min(SERVICE_START, (settings.start_timeout or math.huge) / 2))
  local labels = {}
  for i, server in pairs(servers) do
    if not leaving:is_done() then server.serve(listeners[i]) end
    labels[i] = server.label
  end
  return labels
end

function commands.stop_is_near() require("tidewheel.internal.net.hooks").announce_stop() end

function commands.drain(_, reason, ms) leave(reason, ms) end

function commands.ping() return true end

function commands.status()
  local status = tw.stats() --[[@as table]]
  status.lua_bytes, status.max_memory = memory.used(), settings.max_memory or nil
  status.loop_lag_ms = math.floor(math.max(0, table.unpack(lags)) * 10) / 10
  status.services = services.status()
  return status
end

supervisor.status = commands.status

function commands.tally() return supervisor.tally() end

function commands.tickets(_, keys) require("tidewheel.core.tickets").use(table.unpack(keys)) end

local function swap(fd, replacement)
  if fd then socket.replace(fd, replacement) end
  system.close(replacement)
end

function commands.stderr(_, fd) swap(2, fd) end

function commands.reopened(_, name, fd) swap(supervisor.logs[name], fd) end

function commands.attach(_, fd, service, ...)
  local module = supervisor.streams[service]
  local found, serve = pcall(require, module)
  if found then return tw.fiber(serve, fd, ...) and true end
  system.close(fd)
  error(module and serve or ("%s is not a service"):format(service), 0)
end

---A terminal sends its signals to every process of ours, and most are for the master alone.
local function handle_signals()
  assert(tw.signal({ "HUP", "USR1", "USR2" }, function() end))
  on_stop_signals(function() supervisor.rpc:post "leaving" end, function() os.exit(0) end)
end

---@async
local function await_master()
  supervisor.rpc.ended:await()
  if serving and not leaving:is_done() then log.warn "the master has gone; draining" end
  leave("stop", settings and settings.stop_timeout)
end

---@async
local function work()
  local fd = launch.parent() or error("a worker can only be started by `tidewheel serve`", 0)
  watchdog.outlive_parent_by(CLEANUP_TIME)
  supervisor.active = true
  supervisor.rpc = Rpc.open(fd, { commands = commands, takes_descriptors = true })
  handle_signals()
  tw.fiber(await_master)
  leaving:await()
  drain.await()
  services.finish(time_for_services())
  supervisor.rpc:post("tally", supervisor.tally())
  supervisor.rpc:flush()
  core.stop() -- what still runs, such as the application's own loops, is cancelled and cleans up
end

local function run_worker()
  services.hold()
  tw.run(work)
end

return run_worker
