--- The control socket, through which the other commands reach a master.
local Rpc = require "tidewheel.internal.daemon.rpc"
local WorkerHandle = require "tidewheel.internal.daemon.master.worker_handle"
local core = require "tidewheel.core"
local daemon = require "tidewheel.core.daemon"
local log = require "tidewheel.log"
local process = require "tidewheel.core.process"
local socket = require "tidewheel.core.unix_socket"
local system = require "tidewheel.core.system"
local tw = require "tidewheel"

local ACCEPT_PAUSE = 100

local control = {}

---What a client may call. A raised error goes back to it.
---@type table<string, fun(master: tw.Master, ...): ...>
local commands = {}

---@async
function commands.reload(master)
  local generation = master:reload()
  return generation.number, generation.size
end

---The RPC channel's end then tells the client that the master has gone.
---@async
function commands.stop(master)
  if not master.stopping then log.info "stopping on `tidewheel stop`" end
  master:stop()
  master.finished:await()
end

local function seconds_since(time) return math.floor((tw.now() - time) / 1000) end

---@async
function commands.status(master)
  local answers, workers = WorkerHandle.ask_all "status", {}
  for i, worker in ipairs(WorkerHandle.all) do
    local row = answers[worker] or {}
    row.state = (answers[worker] or worker.state == "starting") and worker.state or "stuck"
    if row.state == "serving" and worker.problem then row.state = "partial" end
    row.pid, row.slot, row.generation = worker.pid, worker.slot, worker.generation.number
    row.uptime_seconds, row.memory_bytes =
      seconds_since(worker.started), process.resident_bytes(worker.pid)
    workers[i] = row
  end

  local generation, listeners = master.current, {}
  for i, listener in ipairs(generation.listeners) do
    listeners[i] = { address = listener.bound, protocol = generation.labels[i] }
  end
  return {
    version = tw.version,
    pid = process.id(),
    state = master.stopping and "stopping" or master.pending and "reloading" or "serving",
    config = master.path,
    generation = generation.number,
    uptime_seconds = seconds_since(master.started),
    reload_error = master.reload_error,
    listeners = listeners,
    workers = workers,
  }
end

---Joins the client to a worker by a socket pair of their own. The worker gives its end to the
---module that `supervisor.streams` has under `service`.
---@async
function commands.attach(_, pid, service, ...)
  for _, worker in ipairs(WorkerHandle.all) do
    if worker.pid == pid and worker.state ~= "starting" then
      local near, far = assert(system.socket_pair())
      local ok, problem =
        pcall(worker.rpc.call, worker.rpc, "attach", Rpc.descriptor(far), service, ...)
      system.close(far)
      tw.fiber(system.close, near) -- once the reply has taken its copy
      return ok and Rpc.descriptor(near) or error(problem, 0)
    end
  end
  error(("there is no worker %s"):format(pid), 0)
end

---Serves one client, who has been admitted.
---@param master tw.Master
---@param fd integer
---@return tw.Rpc
function control.serve(master, fd)
  local own, rpc = setmetatable({}, { __index = commands }), nil
  ---From now on, each new worker waits up to `ms` for the client's `worker_starts` to return.
  function own.follow(_, ms) WorkerHandle.followers[assert(rpc)] = ms end
  rpc = Rpc.open(fd, { commands = own, owner = master })
  return rpc
end

---The file's mode is the first guard; this one holds even if somebody widens it.
local function admit(master, fd)
  local uid, pid = socket.peer(fd)
  if uid == 0 or uid == daemon.uid() then return control.serve(master, fd) end
  log.warn("refused a control connection from user %s (process %s)", uid, pid)
  system.close(fd)
end

---Serves a listening socket until the calling fiber is cancelled.
---@async
---@param master tw.Master
---@param listener integer
local function accept_clients(master, listener)
  while true do
    local fd = socket.accept(listener)
    if fd then
      admit(master, fd)
      core.pace()
    elseif fd == false then
      tw.await_read(listener)
    else
      tw.await_sleep(ACCEPT_PAUSE)
    end
  end
end

---Starts serving in the background.
---@param master tw.Master
---@param listener integer
---@return fun() stop
function control.start(master, listener)
  local fd = assert(system.duplicate(listener)) -- the master may close its own while we unwind
  local fiber = tw.fiber(function()
    pcall(accept_clients, master, fd)
    system.close(fd)
  end)
  return function() fiber:cancel() end
end

return control
