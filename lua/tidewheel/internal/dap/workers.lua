--- The processes that an editor debugs: a master's workers, as they come and go, or one script.
local Rpc = require "tidewheel.internal.daemon.rpc"
local client = require "tidewheel.internal.daemon.client"
local daemon = require "tidewheel.core.daemon"
local launch = require "tidewheel.internal.daemon.launch"
local process = require "tidewheel.core.process"
local tw = require "tidewheel"

local PATIENCE = 30000
local HOLD = 2000 -- the longest that a live server's new worker waits for its breakpoints
local LAST_INDEX = 4095

---@class tw.DapWorker
---@field index integer # small, and not that of another worker
---@field pid integer
---@field rpc tw.Rpc
---@field stop? table # as the worker described it

---What is told of the workers. `on_worker` returns when that one may begin.
---@class tw.WorkerEvents
---@field posts table<string, function> # each is called with the worker
---@field on_worker async fun(worker: tw.DapWorker)
---@field on_worker_end fun(worker: tw.DapWorker)
---@field on_output fun(text: string, category: string)
---@field on_end fun(status?: table)

---@class tw.DapWorkers
---@field list tw.DapWorker[] # oldest first
---@field master? tw.Rpc # the latest to be attached to
---@field private masters table<tw.Rpc, true> # there are two during an upgrade
---@field child? tw.Child
---@field private events tw.WorkerEvents
---@field private last_index integer
---@field private is_closed? true
local Workers = {}
Workers.__index = Workers

---@param events tw.WorkerEvents
---@return tw.DapWorkers
function Workers.new(events)
  return setmetatable({ list = {}, masters = {}, events = events, last_index = 0 }, Workers)
end

---@param field "index"|"pid"
---@return tw.DapWorker?
function Workers:find(field, value)
  for _, worker in ipairs(self.list) do
    if worker[field] == value then return worker end
  end
end

---@async
function Workers:remove_when_ended(worker)
  worker.rpc.ended:await()
  for i, other in ipairs(self.list) do
    if other == worker then table.remove(self.list, i) end
  end
  self.events.on_worker_end(worker)
end

---@async
function Workers:add(pid, fd)
  repeat
    self.last_index = self.last_index % LAST_INDEX + 1
  until not self:find("index", self.last_index)
  local worker = { index = self.last_index, pid = pid }
  worker.rpc = Rpc.open(fd, { commands = self.events.posts, owner = worker })
  table.insert(self.list, worker)
  tw.fiber(self.remove_when_ended, self, worker)
  self.events.on_worker(worker)
end

---A worker that has just ended, or is stuck, is passed over.
---@async
---@param master tw.Rpc
function Workers:join(master, pid)
  local who = ("an editor of user %d, process %d"):format(daemon.uid(), process.id())
  local ok, fd = master:try(HOLD, "attach", pid, "repl", { client = who, editor = true })
  if not ok then return end
  if self:find("pid", pid) then return require("tidewheel.core.system").close(fd) end
  self:add(pid, fd)
end

---@async
function Workers:ask_master(...)
  local ok, answer = assert(self.master):try(PATIENCE, ...)
  if not ok then error(tostring(answer), 0) end
  return answer
end

---What a master calls.
---@param path? string # of its control socket, which it leaves to a successor
function Workers:commands(path)
  local commands = {}
  ---@async
  function commands.worker_starts(master, pid) self:join(master, pid) end
  ---@async
  function commands.successor_serves()
    if path and not self.is_closed then pcall(self.attach, self, path) end
  end
  return commands
end

---One who attached during an upgrade knows only one master, so the path is tried again.
---@async
function Workers:outlive(master, path)
  master.ended:await()
  self.masters[master] = nil
  self.master = next(self.masters) or master
  if next(self.masters) then return end
  if self.is_closed or not pcall(self.attach, self, path) then self.events.on_end() end
end

---@async
---@param path string # of the control socket
function Workers:attach(path)
  local master = client.connect(path, self:commands(path))
  self.master = master
  self:ask_master("follow", HOLD)
  for _, worker in ipairs(self:ask_master("status").workers) do
    if worker.state ~= "starting" then self:join(master, worker.pid) end
  end
  self.masters[master] = true
  tw.fiber(self.outlive, self, master, path)
end

---@async
function Workers:pass_output(pipe, category)
  for text in function() return pipe:read_some() end do
    self.events.on_output(text, category)
  end
end

---@async
function Workers:see_child_out(child)
  local output = tw.fiber(self.pass_output, self, child.stdout, "stdout")
  self:pass_output(child.stderr, "stderr")
  output:await()
  self.events.on_end(child:await())
end

---Starts a server or a script. Neither runs the user's handlers until `on_worker` has returned.
---@async
---@param argv string[] # for `tidewheel`: "serve" or "run", and the rest
---@param options tw.ChildOptions
function Workers:launch(argv, options)
  options.stdout, options.stderr = "pipe", "pipe"
  local child, fd = launch.start({ "debuggee", table.unpack(argv) }, options)
  self.child = child
  tw.fiber(self.see_child_out, self, child)
  if argv[1] == "serve" then
    self.master = Rpc.open(fd, { commands = self:commands(), takes_descriptors = true })
    return self.master:post("follow", PATIENCE)
  end
  ---@async
  tw.fiber(function()
    self:add(child.pid, fd)
    for _, script in ipairs(self.list) do
      script.rpc:post("inspect", "start_script")
    end
  end)
end

---Each worker then drops its breakpoints and lets its fiber go on. What was launched ends.
function Workers:close()
  self.is_closed = true
  for _, worker in ipairs(self.list) do
    worker.rpc:close()
  end
  for master in pairs(self.masters) do
    master:close()
  end
  if self.master then self.master:close() end
end

return Workers
