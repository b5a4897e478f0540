--- The master: it holds the sockets and directs the workers, and never runs the configuration.
local Generation = require "tidewheel.internal.daemon.master.generation"
local Rpc = require "tidewheel.internal.daemon.rpc"
local WorkerHandle = require "tidewheel.internal.daemon.master.worker_handle"
local control = require "tidewheel.internal.daemon.master.control"
local core = require "tidewheel.core"
local daemon = require "tidewheel.core.daemon"
local expiry = require "tidewheel.internal.daemon.expiry"
local launch = require "tidewheel.internal.daemon.launch"
local log = require "tidewheel.log"
local on_stop_signals = require "tidewheel.internal.daemon.stop_signals"
local other_master = require "tidewheel.internal.daemon.master.other_master"
local pid_file = require "tidewheel.internal.daemon.master.pid_file"
local printable = require("tidewheel.core.log").printable
local resources = require "tidewheel.internal.daemon.master.resources"
local socket = require "tidewheel.core.unix_socket"
local systemd = require "tidewheel.internal.daemon.master.systemd"
local tickets = require "tidewheel.internal.daemon.master.tickets"
local totals = require "tidewheel.internal.daemon.master.totals"
local tw = require "tidewheel"
local upgrade = require "tidewheel.internal.daemon.master.upgrade"
local watch = require "tidewheel.internal.daemon.master.watch"

---For the very first reading of the file, which has yet to say what it allows.
local FIRST_START_TIMEOUT = 60000
local TIME_TO_EXIT = 10000 -- past the deadline of a stop

---@class tw.Master
---@field path string
---@field arguments string[] # that start another like it
---@field started number
---@field current tw.Generation
---@field pending? tw.Generation # being loaded
---@field reload_error? string # of the last reload
---@field stopping? boolean
---@field finished tw.Future # once nothing of the server is left but this process
---@field package watches boolean
---@field package turn tw.Mutex # one change at a time
---@field package stop_asked tw.Future
---@field package aside? boolean # a successor has the pid file and the control socket
---@field package pid_file? string
---@field package control? tw.Resource
---@field package close_control? fun()
local Master = {}
Master.__index = Master

---@param generation tw.Generation
---@return string?
local function pid_file_of(generation)
  local path = generation.settings.pid_file
  return path and resources.absolute(generation.folder, path)
end

---@param master tw.Master
---@param path? string # where it has been written
local function use_pid_file(master, path)
  if master.pid_file ~= path then pid_file.remove(master.pid_file) end
  master.pid_file = path
end

---@param master tw.Master
---@param listener? tw.Resource
local function use_control(master, listener)
  if master.control == listener then return end
  if master.close_control then master.close_control() end
  master.control, master.close_control = listener, listener and control.start(master, listener.fd)
end

---@param master tw.Master
local function move_pid_file(master, suffix)
  local path = pid_file_of(master.current)
  if not path then return end
  local ok, problem = pcall(pid_file.write, path .. suffix)
  if ok then return use_pid_file(master, path .. suffix) end
  log.error("%s", problem)
end

---Leaves the pid file's name and the control socket to a successor.
function Master:step_aside()
  self.aside = true
  move_pid_file(self, ".oldbin")
  use_control(self, nil)
end

function Master:step_in()
  self.aside = false
  if self.stopping then return end
  move_pid_file(self, "")
  use_control(self, self.current.control)
end

---@param generation tw.Generation
---@param previous? tw.Generation
local function announce(generation, previous)
  for i, listener in ipairs(generation.listeners) do
    if not (previous and previous.claims[listener]) then
      log.info("listening on %s (%s)", listener.bound, generation.labels[i])
    end
  end
  for _, resource in ipairs(resources.held) do
    if resource.activated and not generation.claims[resource] then
      log.warn("no server uses the activated socket %s (%s)", resource.bound, resource.name)
    end
  end
  for _, warning in ipairs(expiry.warnings(generation.settings.expiries or {})) do
    log.warn("%s", warning)
  end
end

---Everything that can fail. Until its last step, no client has met the new generation.
---@async
---@param generation tw.Generation
---@param previous? tw.Generation
local function bring_up(generation, previous)
  generation:prepare()
  expiry.check_none_lost(
    previous and previous.settings.expiries or {},
    generation.settings.expiries or {}
  )
  local path = pid_file_of(generation)
  if path then pid_file.write(path) end
  generation:serve()
end

---Loads the configuration afresh and moves to it, or raises and leaves everything as it was.
---@async
---@param master tw.Master
local function advance(master)
  local previous = master.current
  local timeout = not previous and FIRST_START_TIMEOUT or previous.settings.start_timeout
  local generation = Generation.new(master.path, timeout)
  generation.on_file = master.watches and watch.note or nil
  master.pending = generation
  local ok, problem = pcall(bring_up, generation, previous)
  master.pending = nil
  if not ok then
    generation:retire "reload"
    local path = generation.settings and pid_file_of(generation)
    if path ~= master.pid_file then pid_file.remove(path) end
    resources.keep_only(previous and previous.claims or {})
    error(problem, 0)
  end

  master.current = generation
  if previous then previous:retire "reload" end
  socket.replace(2, generation:stderr())
  log.level, log.format = generation.settings.log_level or "info", generation.settings.log_format
  use_pid_file(master, pid_file_of(generation))
  use_control(master, generation.control)
  resources.keep_only(generation.claims)
  announce(generation, previous)
  if previous then WorkerHandle.ask_all "ping" end -- after which no old worker takes a client
end

---Returns once only new workers accept. Raises the cause if nothing has changed.
---@async
---@return tw.Generation
function Master:reload()
  local _turn <close> = self.turn:guard()
  if self.stopping then error("not reloading: the server is stopping", 0) end
  if self.aside then error("not reloading: an upgrade is under way", 0) end
  systemd.notify_reloading()
  local ok, problem = pcall(advance, self)
  local news = ok and "reloaded " .. self.path or ("reload failed: %s"):format(problem)
  log.write((ok or self.stopping) and "info" or "error", "%s", news)
  news = printable(news)
  self.reload_error = not ok and printable(tostring(problem)) or nil
  watch.failure = not ok and tostring(problem) or nil
  if self.watches and self.current.log then Generation.tell_terminal(news) end
  if not self.stopping then systemd.notify("READY=1", "STATUS=" .. news) end
  return ok and self.current or error(news, 0)
end

---@param master tw.Master
local function stop_serving(master)
  if master.stop_asked:is_done() then return end
  if master.pending then master.pending:retire "stop" end
  if master.current then master.current:retire "stop" end
  for _, worker in ipairs(WorkerHandle.all) do
    worker:dismiss "stop"
  end
  resources.release(function(resource) return resource.kind == "listener" end)
  master.stop_asked:resolve()
end

---Begins to stop. `finished` tells when that is done.
function Master:stop()
  if self.stopping then return end
  self.stopping = true
  local settings = self.current and self.current.settings or { stop_timeout = 0 }
  local delay = not upgrade.successor and settings.stop_delay
  if upgrade.successor then
    systemd.notify("MAINPID=" .. upgrade.successor)
  else
    systemd.notify_stopping((delay or 0) + (settings.stop_timeout or math.huge) + TIME_TO_EXIT)
  end
  if not delay then return stop_serving(self) end
  if self.pending then self.pending:retire "stop" end
  WorkerHandle.stop_is_near = true
  WorkerHandle.tell_all "stop_is_near"
  ---@async
  tw.fiber(function()
    tw.await_sleep(delay)
    stop_serving(self)
  end)
end

---@param master tw.Master
local function reopen_logs(master)
  for _, resource in ipairs(resources.held) do
    if resource.kind == "log" and not resources.is_stream(resource) then
      local fd, problem = resources.reopen(resource)
      if fd then WorkerHandle.tell_all("reopened", resource.name, Rpc.descriptor(fd)) end
      if not fd then log.error("%s", problem) end
    end
  end
  if master.current.log then
    socket.replace(2, master.current:stderr())
    WorkerHandle.tell_all("stderr", Rpc.descriptor(master.current:stderr()))
  end
  log.info "reopened the logs"
end

---Runs `change` once the server is up and no other change is being made.
---@param change fun(master: tw.Master)
local function in_turn(change)
  ---@async
  ---@param master tw.Master
  return function(master)
    local _turn <close> = master.turn:guard()
    if master.current and not master.stopping then change(master) end
  end
end

---@param master tw.Master
local function stop_at_once(master, name)
  log.warn("stopping at once on SIG%s", name)
  stop_serving(master)
  for _, worker in ipairs(WorkerHandle.all) do
    worker:kill()
  end
end

---@type table<string, async fun(master: tw.Master)>
local SIGNALS = {
  HUP = function(master) pcall(master.reload, master) end,
  USR1 = in_turn(reopen_logs),
  USR2 = in_turn(function(master) tw.fiber(upgrade.start, master) end),
  TTIN = in_turn(function(master) master.current:grow() end),
  TTOU = in_turn(function(master) master.current:shrink() end),
}

---@param master tw.Master
local function handle_signals(master)
  for name, action in pairs(SIGNALS) do
    assert(tw.signal(name, function() tw.fiber(action, master) end))
  end
  on_stop_signals(function(name)
    log.info("stopping on SIG%s", name)
    master:stop()
  end, function(name) stop_at_once(master, name) end)
end

---@async
local function rotate_tickets()
  while true do
    tw.await_sleep(tickets.ROTATION)
    tickets.rotate()
    WorkerHandle.tell_all("tickets", tickets.keys)
  end
end

---@async
---@param master tw.Master
local function start(master, predecessor)
  local _turn <close> = master.turn:guard()
  if predecessor then
    upgrade.take_over(predecessor, function() advance(master) end)
  else
    tickets.rotate()
    advance(master)
    systemd.notify("READY=1", "STATUS=serving " .. master.path)
  end
  tw.fiber(rotate_tickets)
  tw.fiber(systemd.show_life)
  if master.watches then tw.fiber(watch.run, function() pcall(master.reload, master) end) end
end

---@async
---@param master tw.Master
local function finish(master)
  while WorkerHandle.all[1] do
    WorkerHandle.all[1].ended:await()
  end
  other_master.leave_tally()
  use_control(master, nil)
  use_pid_file(master, nil)
  resources.release(function() return true end)
  master.finished:resolve()
  tw.yield() -- for the replies to those who asked
  core.stop()
end

---@async
---@param master tw.Master
---@param rpc tw.Rpc
local function stop_with(master, rpc)
  rpc.ended:await()
  master:stop()
end

---Serves until told to stop. Raises if the first generation cannot be started.
---@async
---@param path string
---@param watches boolean # reloads whenever a file changes
---@param editor? integer # the control connection of an editor that has launched this server
local function run_master(path, watches, editor)
  path = resources.absolute(assert(daemon.real_path "."), path)
  local master = setmetatable({
    path = path,
    arguments = { "serve", path, watches and "--watch" or nil },
    watches = watches,
    started = tw.now(),
    turn = tw.mutex(),
    stop_asked = tw.future(),
    finished = tw.future(),
  }, Master)
  local predecessor = launch.parent()
  resources.held = systemd.sockets()
  function totals.own() return require "tidewheel.metrics.master"(master) end
  handle_signals(master)
  if editor then tw.fiber(stop_with, master, control.serve(master, editor)) end

  local ok, problem = pcall(start, master, predecessor)
  local failed = not ok and not master.stopping
  if ok then master.stop_asked:await() end
  finish(master)
  if failed then error(problem, 0) end
end

return run_master
