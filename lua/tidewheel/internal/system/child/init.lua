--- `tw.child`: a process that is watched until it has been reaped.
local Connection = require "tidewheel.internal.net.connection"
local WaitQueue = require "tidewheel.core.wait_queue"
local core = require "tidewheel.core"
local launch = require "tidewheel.internal.system.child.launch"
local object = require "tidewheel.internal.net.object"
local process = require "tidewheel.core.process"
local schema = require "tidewheel.schema"
local signal = require "tidewheel.internal.system.signal"
local signals = require "tidewheel.core.signal"
local watch = require "tidewheel.core.watch"

local STATE = object.STATE
local LOOK_AGAIN = 20 -- while there is no descriptor to watch a child with

local child = {}

---@class tw.ChildOptions
---@field env? table<string, string|number|false> # changes to ours; false removes a name
---@field clear_env? boolean # start from no variables
---@field cwd? string
---@field stdin? tw.ChildStream # "null"
---@field stdout? tw.ChildStream # "inherit"
---@field stderr? tw.ChildStream # "inherit"
---@field fds? table<integer, tw.ChildStream> # from 3 up
---@field group? boolean # true: its process group shares its signals and end; false: it is in ours
---@field grace? number|string # 1 s, from TERM to KILL
---@field handler? tw.Stepper # `event_step(self, status)` runs when it has exited

local STREAM = schema.any()

---@type tw.Fields
child.OPTIONS = {
  env = schema.table(),
  clear_env = schema.boolean(),
  cwd = schema.path(),
  stdin = STREAM,
  stdout = STREAM,
  stderr = STREAM,
  fds = schema.table(),
  group = schema.boolean(),
  grace = schema.duration { default = "1s" },
  handler = schema.any(),
}

local OPTIONS = schema.record { fields = child.OPTIONS }

---@class tw.ExitStatus
---@field ok boolean # it exited with 0
---@field code? integer # absent, like `signal`, if other code in this process reaped it
---@field signal? string|integer # what killed it

---@class tw.Child: tw.Object
---@field pid integer
---@field stdin? tw.Connection
---@field stdout? tw.Connection
---@field stderr? tw.Connection
---@field fds table<integer, tw.Connection> # every pipe and socket, by the child's number
local Child = object.kind "tw.Child"
local Reaper = object.kind "tw.Reaper"

local cap = 32 ---@type number
local running = 0
local line ---@type tw.WaitQueue

---A place is counted from when it is handed over, so that a newcomer cannot jump the line.
local function fill_places()
  while running < cap and line:wake_one() do
    running = running + 1
  end
end

local function free_place()
  running = running - 1
  fill_places()
end

line = WaitQueue.new(nil, free_place)

---@param count integer|false
function child.set_cap(count)
  cap = count or math.huge
  fill_places()
end

local function give_up_place(state)
  if state.has_place then free_place() end
  state.has_place = false
end

---Reaps the child if it has exited.
---@param self tw.Child
---@return tw.ExitStatus?
local function collect(self)
  local state = self[STATE]
  if state.status then return state.status end
  local how, number = process.reap(state.pid, state.group and not state.detached)
  if not how then return nil end
  state.status = {
    ok = how == "code" and number == 0,
    code = how == "code" and number or nil,
    signal = how == "signal" and signal.name(number) or nil,
  }
  give_up_place(state)
  if state.reaper then state.reaper:close() end
  if state.stdin_pipe then Connection.close(state.stdin_pipe) end
  Child.requeue(self)
  return state.status
end

---What notices the exit. A descriptor of the child's own leaves SIGCHLD to other libraries.
---@param self tw.Child
---@return tw.Object?
local function reaper_of(self)
  local state = self[STATE]
  if watch.is_open(state.reaper) then return state.reaper end
  local function look() collect(self) end
  local fd = not signal.PORTABLE and process.descriptor(state.pid)
  if fd then
    state.reaper = object.new(Reaper, look, { fd = fd, events = "r", owned = true })
  else
    state.reaper = signal.listen("CHLD", look)
    if state.reaper then state.reaper:requeue() end -- for an exit that came first
  end
  return state.reaper
end

---@async
---@param self tw.Child
---@return tw.ExitStatus?
local function await_exit(self, ms)
  local deadline = core.now() + ms
  while not collect(self) and core.now() < deadline do
    local reaper = reaper_of(self)
    if reaper then
      watch.await(reaper, "child:await", nil, math.max(deadline - core.now(), 0))
    else
      core.await_sleep(LOOK_AGAIN)
    end
  end
  return self[STATE].status
end

---Waits for the child to exit. One that fills a pipe will not until that is read.
---@async
---@return tw.ExitStatus
function Child:await()
  core.check_wait "child:await"
  return await_exit(self, math.huge) --[[@as tw.ExitStatus]]
end

---@return tw.ExitStatus? status # nil while it runs
function Child:status() return collect(self) end

---@param name? string|integer # "TERM"
---@return true? ok
---@return string? message
---@return string? code
function Child:kill(name)
  local state, number = self[STATE], signal.number(name or "TERM")
  if state.status then return nil, "kill: the child has exited", "closed" end
  return signals.send(state.group and -state.pid or state.pid, number)
end

---Lets the child outlive its scope, this object and this process, and frees its place.
function Child:detach()
  self[STATE].detached = true
  give_up_place(self[STATE])
  watch.tether(self, false)
end

---@param self tw.Child
local function dismiss(self)
  local state = self[STATE]
  if state.dismissed then return end
  state.dismissed = true
  if not state.detached then
    state.group = state.leads -- a shell that is ended would leave its commands running
    Child.kill(self, "TERM")
  end
  for _, conn in pairs(state.connections) do
    (state.detached and Connection.close or Connection.abort)(conn)
  end
end

---Closes its streams. A child that still runs gets TERM, then KILL after the grace, and is reaped.
function Child:close()
  dismiss(self)
  watch.methods.close(self)
end

function Child:abort()
  dismiss(self)
  watch.methods.abort(self)
end

---Runs however the object came to be closed. After a plain exit the output is still to be read.
---@async
---@param self tw.Child
local function finish(self)
  local state = self[STATE]
  if not state.ran_out then dismiss(self) end
  if state.detached or state.status then return end
  local _shield <close> = core.scope("child:close", nil, finish, true)
  if await_exit(self, state.grace) then return end
  Child.kill(self, "KILL")
  await_exit(self, math.huge)
end

---@async
---@param self tw.Child
local function step(self)
  local state = self[STATE]
  local status, event_step = state.status, getmetatable(self).event_step
  if event_step then event_step(self, status) end
  if not status then return end
  state.ran_out = true
  watch.methods.close(self)
end

---@return tw.Child? child
---@return string? message
---@return string? code
local function open(state, plan, class)
  local started, problem, code = launch.start(plan, state)
  if not started then return nil, problem, code end
  local self, connections = object.new(class, step, {}), state.connections
  state.object = self
  self[STATE] = state
  state.stdin_pipe = plan.streams[0] == "pipe" and connections[0]
  self.pid, self.fds = state.pid, connections
  self.stdin, self.stdout, self.stderr = connections[0], connections[1], connections[2]
  self:defer(finish)
  watch.tether(self, true)
  if class ~= Child then watch.hold_loop(self) end
  if not reaper_of(self) then self:spawn(await_exit, self, math.huge) end
  return self
end

---Undoes an `open` that failed. The process goes first, by a call that needs no memory.
local function take_back(state)
  if state.pid then process.destroy(state.pid, state.group) end
  give_up_place(state)
  for _, conn in pairs(state.connections) do
    conn:abort()
  end
  if state.reaper then state.reaper:close() end
  if state.object then watch.methods.abort(state.object) end
  state.status = { ok = false }
end

---Starts a program, without a shell. Waits while `max_children` others run. The child is closed
---if this fiber, or a scope that is open around this call, is cancelled.
---@async
---@param argv (string|number)[] # the program, looked for on our PATH, and its arguments
---@param options? tw.ChildOptions
---@return tw.Child? child
---@return string? message
---@return string? code
function child.start(argv, options)
  options = schema.check(OPTIONS, options or {}) --[[@as tw.ChildOptions]]
  local plan, class = launch.plan(argv, options), object.class(Child, options.handler)
  core.check_wait "child"

  local state = {
    pid = false,
    object = false,
    connections = {},
    has_place = true,
    leads = plan.group,
    group = options.group, -- whether the group is signalled too
    grace = options.grace or math.huge,
  }
  if running < cap then
    running = running + 1
  else
    WaitQueue.wait("child", nil, line)
  end
  local ok, self, problem, code = pcall(open, state, plan, class)
  if ok and self then return self end
  take_back(state)
  if not ok then error(self, 0) end
  return nil, problem, code
end

return child
