--- `tidewheel dap`: the Debug Adapter Protocol, on the prompt's debugger. This keeps the state of
--- one editor's session, and turns the workers' news into events. requests.lua answers the editor.
local Breakpoints = require "tidewheel.internal.dap.breakpoints"
local Editor = require "tidewheel.internal.dap.editor"
local Paths = require "tidewheel.internal.dap.paths"
local Workers = require "tidewheel.internal.dap.workers"
local core = require "tidewheel.core"
local requests = require "tidewheel.internal.dap.requests"
local tw = require "tidewheel"

local TIME_TO_END = 5000 -- for what was launched, before it is killed

---@class tw.DapThread
---@field id integer
---@field worker tw.DapWorker
---@field fiber integer # 0 stands for the worker itself

---@class tw.Adapter
---@field socket? string
---@field editor tw.Editor
---@field workers tw.DapWorkers
---@field breakpoints tw.DapBreakpoints
---@field paths tw.PathMap
---@field threads table<integer, tw.DapThread> # by the editor's id
---@field thread_ids table<string, integer>
---@field last_thread integer
---@field files table # that the editor lacks, and their numbers
---@field line_offset integer # -1 if the editor counts lines from 0
---@field first_column integer
---@field turn tw.Mutex # requests that set things up are answered in order
---@field has_begun tw.Future # once there is a worker, or there will be none
---@field is_configured tw.Future
---@field is_over tw.Future
---@field chosen? tw.DapWorker # in which the console's lines run outside a frame
local Adapter = {}
Adapter.__index = Adapter

---A fiber's id belongs to its worker, and may be larger than the protocol allows.
---@param worker tw.DapWorker
---@param fiber integer
---@return integer
function Adapter:thread_id(worker, fiber)
  local key = worker.pid .. ":" .. fiber
  if not self.thread_ids[key] then
    self.last_thread = self.last_thread + 1
    self.thread_ids[key] = self.last_thread
    self.threads[self.last_thread] = { id = self.last_thread, worker = worker, fiber = fiber }
  end
  return self.thread_ids[key]
end

---@param thread tw.DapThread
function Adapter:forget(thread)
  self.threads[thread.id], self.thread_ids[thread.worker.pid .. ":" .. thread.fiber] = nil, nil
end

---@param breakpoint tw.DapBreakpoint
function Adapter:describe(breakpoint)
  local is_set = math.type(breakpoint.outcome) ~= nil
  local why_not = self.breakpoints.is_off and "it runs without debugging" or "no worker runs yet"
  return {
    id = breakpoint.id,
    verified = is_set,
    source = breakpoint.source,
    line = (is_set and breakpoint.outcome or breakpoint.line) + self.line_offset,
    message = not is_set and (breakpoint.outcome or why_not) or nil,
  }
end

---@async
---@param worker tw.DapWorker
function Adapter:give_breakpoints(worker)
  for _, breakpoint in ipairs(self.breakpoints:give_to(worker, self.paths)) do
    self.editor:event("breakpoint", { reason = "changed", breakpoint = self:describe(breakpoint) })
  end
end

local function resolve(future)
  if not future:is_done() then future:resolve() end
end

---What a worker's session posts.
---@param self tw.Adapter
local function posts_for(self)
  local posts, editor = {}, self.editor
  function posts.context() end
  function posts.stopped() end
  function posts.output(_, text, style)
    editor:print(text .. "\n", style == "error" and "stderr" or nil)
  end

  function posts.stop(worker, stop)
    worker.stop = stop
    editor:event("stopped", {
      reason = stop.failure and "exception"
        or stop.is_breakpoint and "breakpoint"
        or stop.is_pause and "pause"
        or "step",
      text = stop.failure and stop.failure.message,
      threadId = self:thread_id(worker, stop.fiber),
      hitBreakpointIds = stop.breakpoint and { stop.breakpoint },
      allThreadsStopped = false,
    })
  end

  function posts.continued(worker, fiber)
    worker.stop = nil
    editor:event(
      "continued",
      { threadId = self:thread_id(worker, fiber), allThreadsContinued = false }
    )
  end

  function posts.ended(worker, fiber)
    editor:event("thread", { reason = "exited", threadId = self:thread_id(worker, fiber) })
  end
  return posts
end

---@param self tw.Adapter
---@return tw.WorkerEvents
local function events_for(self)
  local events, editor = { posts = posts_for(self) }, self.editor

  ---@async
  function events.on_worker(worker)
    self:give_breakpoints(worker)
    resolve(self.has_begun)
    if self.workers.child then self.is_configured:await() end
  end

  function events.on_worker_end(worker)
    if worker.stop then events.posts.ended(worker, worker.stop.fiber) end
    if self.chosen == worker then self.chosen = nil end
  end

  function events.on_output(text, category) editor:print(text, category) end

  function events.on_end(status)
    if status then editor:event("exited", { exitCode = status.code or 1 }) end
    editor:event "terminated"
    resolve(self.has_begun)
    resolve(self.is_over)
  end
  return events
end

---@async
---@param request tw.DapRequest
function Adapter:answer(request)
  local ok, outcome, afterwards = pcall(requests.answer, self, request)
  if core.interrupted() then return end
  self.editor:respond(request, ok, outcome)
  if ok and afterwards then afterwards() end
end

---@async
function Adapter:close()
  self.workers:close()
  local child = self.workers.child
  if not child then return end
  tw.within(TIME_TO_END, self.is_over.await, self.is_over)
  child:kill "KILL"
end

---Serves one editor, until it disconnects or its input ends.
---@async
---@param socket? string
local function run_adapter(socket)
  local editor <close> = Editor.open()
  local self = setmetatable({
    socket = socket,
    editor = editor,
    breakpoints = Breakpoints.new(),
    paths = Paths.new(),
    threads = {},
    thread_ids = {},
    last_thread = 0,
    files = {},
    line_offset = 0,
    first_column = 1,
    turn = tw.mutex(),
    has_begun = tw.future(),
    is_configured = tw.future(),
    is_over = tw.future(),
  }, Adapter)
  self.workers = Workers.new(events_for(self))
  local request = editor:receive()
  while request and request.command ~= "disconnect" do
    tw.fiber(self.answer, self, request)
    request = editor:receive()
  end
  tw.yield() -- the last requests begin
  self:close()
  if request then editor:respond(request, true) end
  core.stop()
end

return run_adapter
