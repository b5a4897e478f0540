--- A worker as the master sees it. The other side is ../worker/init.lua.
local Rpc = require "tidewheel.internal.daemon.rpc"
local launch = require "tidewheel.internal.daemon.launch"
local log = require "tidewheel.log"
local other_master = require "tidewheel.internal.daemon.master.other_master"
local tickets = require "tidewheel.internal.daemon.master.tickets"
local totals = require "tidewheel.internal.daemon.master.totals"
local tw = require "tidewheel"
local watch = require "tidewheel.internal.daemon.master.watch"

local PATIENCE = 1000 -- for an answer that takes no work
local CLEANUP_TIME = 5000 -- past a drain's deadline, for cancelled fibers to unwind

---@class tw.WorkerHandle
---@field pid integer
---@field slot integer
---@field generation tw.Generation
---@field state "starting"|"serving"|"draining"|"ended"
---@field started number # by `tw.now`
---@field served? number # when it began to
---@field rpc tw.Rpc
---@field left tw.Future # once it takes no more connections, for whatever reason
---@field ended tw.Future # with how it did
---@field privileged boolean # has run nothing but the configuration yet
---@field problem? string # for which it lacks a server
---@field worn_out? boolean # it left because serving had filled its memory
---@field package process tw.Child
---@field package killed? boolean # by us, who have said why
---@field package lost? boolean # it went without being dismissed
---@field package silence number
---@field package helpers tw.Fiber[]
local WorkerHandle = { __name = "tw.WorkerHandle" }
WorkerHandle.__index = WorkerHandle

---Every worker that has not ended, oldest first.
---@type tw.WorkerHandle[]
WorkerHandle.all = {}

---The editors that set their breakpoints in a worker before it accepts, and how long each may take.
---@type table<tw.Rpc, number>
WorkerHandle.followers = {}

---True through `stop_delay`, when a replacement must fail its health checks too.
WorkerHandle.stop_is_near = false

---@param state "draining"|"ended"
function WorkerHandle:leave(state)
  self.state = state
  if not self.left:is_done() then self.left:resolve() end
end

function WorkerHandle:kill()
  self.killed = true
  self.process:kill "KILL"
end

---Asks something that needs no work. Gives nothing if the worker is too busy to answer.
---@async
---@param name string
---@param ... any
---@return any
function WorkerHandle:ask(name, ...)
  local ok, answer = self.rpc:try(PATIENCE, name, ...)
  return ok and answer or nil
end

---Asks all the workers at once.
---@async
---@param name string
---@return table<tw.WorkerHandle, any> answers
function WorkerHandle.ask_all(name)
  local answers = {}
  tw.nursery(function(nursery)
    for _, worker in ipairs(WorkerHandle.all) do
      if worker.state ~= "starting" then
        nursery:spawn(function() answers[worker] = worker:ask(name) end)
      end
    end
  end)
  return answers
end

---Brings the totals up to date.
---@async
function WorkerHandle.collect_tallies()
  for worker, tally in pairs(WorkerHandle.ask_all "tally") do
    if worker.state ~= "ended" then totals.note(worker, tally) end
  end
end

---@param name string
---@param ... any
function WorkerHandle.tell_all(name, ...)
  for _, worker in ipairs(WorkerHandle.all) do
    worker.rpc:post(name, ...)
  end
end

---What a worker may ask of the master. It may have lost its privileges, so nothing here lets it
---name a file once it has run application code.
---@type table<string, fun(worker: tw.WorkerHandle, ...): ...>
local commands = {}

function commands.beat(worker) worker.silence = 0 end

function commands.loaded(worker, key, file) worker.generation:remember(key, file, worker.privileged) end

function commands.log_file(worker, path)
  if not worker.privileged then error("a log must be named by the configuration", 0) end
  local resource = worker.generation:claim("log", path)
  return Rpc.descriptor(resource.fd), resource.name
end

function commands.memory(worker, name, size)
  return Rpc.descriptor(worker.generation:claim("memory", name, size).fd)
end

function commands.load_failure() return watch.failure end

function commands.tally(worker, tally) totals.note(worker, tally) end

---@async
function commands.totals()
  other_master.collect_tally()
  WorkerHandle.collect_tallies()
  return totals.sum()
end

function commands.leaving(worker, worn_out)
  worker.worn_out = worn_out
  worker:dismiss "stop"
end

---@param worker tw.WorkerHandle
local function add_helper(worker, fn, ...) table.insert(worker.helpers, tw.fiber(fn, worker, ...)) end

---Silence is counted in our own steps, so that a machine that was suspended loses no worker.
---@async
---@param worker tw.WorkerHandle
local function kill_if_hung(worker, limit)
  local step = math.min(limit / 4, 1000)
  repeat
    tw.await_sleep(step)
    worker.silence = worker.silence + step
  until worker.silence > limit
  log.error("worker %d has not turned its loop for %g s; killing it", worker.pid, limit / 1000)
  worker:kill()
end

---@async
---@param worker tw.WorkerHandle
local function kill_if_late(worker, ms)
  tw.await_sleep(ms + CLEANUP_TIME)
  log.warn("worker %d is still there after its deadline; killing it", worker.pid)
  worker:kill()
end

---Without its RPC channel a worker drains, as it would if we had died.
---@async
---@param worker tw.WorkerHandle
local function notice_broken_rpc(worker)
  worker.rpc.ended:await()
  if worker.state ~= "serving" then return end
  worker.lost = true
  worker:dismiss "stop"
end

---@async
---@param worker tw.WorkerHandle
local function await_followers(worker)
  tw.nursery(function(nursery)
    for rpc, patience in pairs(WorkerHandle.followers) do
      if rpc:is_closed() then WorkerHandle.followers[rpc] = nil end
      nursery:spawn(rpc.try, rpc, patience, "worker_starts", worker.pid)
    end
  end)
end

---Hands over the listeners, and returns once the worker accepts on them.
---@async
---@return string[] labels # of its servers
function WorkerHandle:serve()
  local generation = self.generation
  for i, listener in ipairs(generation.listeners) do
    self.rpc:post("listener", i, Rpc.descriptor(listener.fd))
  end
  if WorkerHandle.stop_is_near then self.rpc:post "stop_is_near" end
  self.state, self.served = "serving", tw.now()
  await_followers(self)
  local limit = generation.settings.hang_timeout
  if limit then add_helper(self, kill_if_hung, limit) end
  add_helper(self, notice_broken_rpc)
  return self.rpc:call("accept", generation.size > 1)
end

---Has the worker finish what it has and exit. One that never served is just killed.
---@param reason "reload"|"stop"
function WorkerHandle:dismiss(reason)
  if self.state == "starting" or self.state == "ended" then return self:kill() end
  local settings = self.generation.settings
  local ms = settings[reason == "stop" and "stop_timeout" or "drain_timeout"]
  self.rpc:post("drain", reason, ms)
  self:leave "draining"
  if ms then add_helper(self, kill_if_late, ms) end
end

---@async
---@param worker tw.WorkerHandle
local function reap(worker)
  local status = worker.process:await()
  pcall(tw.with_timeout, PATIENCE, worker.rpc.ended.await, worker.rpc.ended) -- its last words
  tw.yield()
  worker.rpc:close()

  local how = status.signal and "was killed by SIG" .. status.signal
    or ("exited with status %s"):format(status.code)
  local expected = worker.killed or worker.state == "starting" or (status.ok and not worker.lost)
  if not expected then log.error("worker %d %s", worker.pid, how) end
  for _, helper in ipairs(worker.helpers) do
    helper:cancel()
  end
  for i, other in ipairs(WorkerHandle.all) do
    if other == worker then table.remove(WorkerHandle.all, i) end
  end
  totals.settle(worker)
  worker:leave "ended"
  worker.ended:resolve(how)
end

---Starts the process, which then waits to be told what to load.
---@async
---@param generation tw.Generation
---@param slot integer
---@return tw.WorkerHandle
function WorkerHandle.start(generation, slot)
  local process, fd = launch.start { "worker" }
  local worker = setmetatable({
    process = process,
    pid = process.pid,
    slot = slot,
    generation = generation,
    state = "starting",
    started = tw.now(),
    privileged = true,
    left = tw.future(),
    ended = tw.future(),
    silence = 0,
    helpers = {},
  }, WorkerHandle)
  worker.rpc = Rpc.open(fd, { commands = commands, owner = worker })
  worker.rpc:post("tickets", tickets.keys)
  table.insert(WorkerHandle.all, worker)
  tw.fiber(reap, worker)
  return worker
end

return WorkerHandle
