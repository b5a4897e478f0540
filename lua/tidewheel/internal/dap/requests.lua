--- The editor's requests. Each returns the body of its response, and perhaps a function to call
--- once that is sent. A raised error becomes a failed response.
local Paths = require "tidewheel.internal.dap.paths"
local columns = require "tidewheel.internal.columns"
local json = require "tidewheel.json"
local source = require "tidewheel.internal.system.source"
local tw = require "tidewheel"

local PATIENCE = 10000
local PATIENCE_FOR_THREADS = 2000 -- a worker that is stuck must not hide the others
local WORKER_BITS = 12 -- of a reference; the rest are a handle of that worker's
local PAGED = 100 -- a longer list is fetched in parts

local CAPABILITIES = {
  supportsConfigurationDoneRequest = true,
  supportsConditionalBreakpoints = true,
  supportsHitConditionalBreakpoints = true,
  supportsLogPoints = true,
  supportsSetVariable = true,
  supportsEvaluateForHovers = true,
  supportsExceptionInfoRequest = true,
  supportsDelayedStackTraceLoading = true,
  supportsCancelRequest = true,
  exceptionBreakpointFilters = { { filter = "uncaught", label = "Uncaught errors" } },
}

---@alias tw.DapAnswer async fun(adapter: tw.Adapter, given: table, seq: integer): table?, function?

---@type table<string, tw.DapAnswer>
local answers = {}

local function kind_of(value) return math.type(value) or type(value) end

local function optional(arguments, name, kind)
  local value = arguments[name]
  if value == nil or kind_of(value) == kind then return value end
  local wanted = kind == "table" and "an object or an array" or "of type " .. kind
  error(("%s must be %s, not %s"):format(name, wanted, json.encode_lossy(value):sub(1, 60)), 0)
end

local function required(arguments, name, kind)
  if type(arguments) ~= "table" then error(("an object with %s is expected"):format(name), 0) end
  return optional(arguments, name, kind) or error(name .. " is missing", 0)
end

---@async
---@param worker tw.DapWorker
local function inspect(worker, ...)
  if worker.rpc:is_closed() then error(("worker %d has ended"):format(worker.pid), 0) end
  return tw.with_timeout(PATIENCE, worker.rpc.call, worker.rpc, "inspect", ...)
end

local function reference(worker, handle) return handle and handle << WORKER_BITS | worker.index or 0 end

---@return tw.DapWorker
---@return integer handle
local function referred_to(adapter, arguments, name)
  local number = required(arguments, name, "integer")
  local worker = adapter.workers:find("index", number & (1 << WORKER_BITS) - 1)
  return worker or error(("%s %d is of no worker that runs"):format(name, number), 0),
    number >> WORKER_BITS
end

---@return tw.DapThread
local function thread_in(adapter, arguments)
  local id = required(arguments, "threadId", "integer")
  return adapter.threads[id] or error(("there is no thread %d"):format(id), 0)
end

-- Setting up

local function announce(adapter)
  return function() adapter.editor:event "initialized" end
end

function answers.initialize(adapter, arguments)
  if (arguments.pathFormat or "path") ~= "path" then error('pathFormat must be "path"', 0) end
  adapter.line_offset = arguments.linesStartAt1 == false and -1 or 0
  adapter.first_column = arguments.columnsStartAt1 == false and 0 or 1
  return CAPABILITIES, adapter.socket and announce(adapter)
end

local function map_paths(adapter, arguments)
  local mappings = optional(arguments, "pathMappings", "table")
  for _, mapping in ipairs(mappings or {}) do
    required(mapping, "localRoot", "string")
    required(mapping, "remoteRoot", "string")
  end
  adapter.paths = Paths.new(mappings)
end

local function has_debuggee(adapter) return adapter.workers.master or adapter.workers.child end

---@async
function answers.attach(adapter, arguments)
  map_paths(adapter, arguments)
  local socket = optional(arguments, "socket", "string") or adapter.socket
  if not socket then error("attach needs a control socket: run `tidewheel dap SOCKET`", 0) end
  if not has_debuggee(adapter) then adapter.workers:attach(socket) end
  for _, worker in ipairs(adapter.workers.list) do
    adapter:give_breakpoints(worker)
  end
  return nil, not adapter.socket and announce(adapter) or nil
end

---@async
function answers.launch(adapter, arguments)
  if has_debuggee(adapter) then error("something is being debugged already", 0) end
  map_paths(adapter, arguments)
  local config, script =
    optional(arguments, "config", "string"), optional(arguments, "script", "string")
  if (config == nil) == (script == nil) then
    error("launch needs either `config` or `script`, as a path", 0)
  end
  local argv = config and { "serve", config, arguments.watch and "--watch" or nil }
    or { "run", script, table.unpack(optional(arguments, "args", "table") or {}) }
  argv[2] = adapter.paths:to_server(argv[2])
  local cwd = optional(arguments, "cwd", "string")
  local options =
    { cwd = cwd and adapter.paths:to_server(cwd), env = optional(arguments, "env", "table") }
  adapter.breakpoints.is_off = arguments.noDebug == true
  adapter.workers:launch(argv, options)
  adapter.has_begun:await()
  if adapter.is_over:is_done() then error(argv[2] .. " did not start: see its output", 0) end
  return nil, not adapter.socket and announce(adapter) or nil
end

---@async
local function give_to_all(adapter)
  if adapter.socket and not has_debuggee(adapter) then adapter.workers:attach(adapter.socket) end
  tw.nursery(function(nursery)
    for _, worker in ipairs(adapter.workers.list) do
      nursery:spawn(adapter.breakpoints.give_to, adapter.breakpoints, worker, adapter.paths)
    end
  end)
end

---@async
function answers.setBreakpoints(adapter, arguments)
  local file, wishes = required(arguments, "source", "table"), {}
  for i, wish in ipairs(optional(arguments, "breakpoints", "table") or {}) do
    wishes[i] = { line = required(wish, "line", "integer") - adapter.line_offset }
    for _, name in ipairs { "condition", "hitCondition", "logMessage" } do
      wishes[i][name] = optional(wish, name, "string")
    end
  end
  local path = adapter.files[optional(file, "sourceReference", "integer")]
    or required(file, "path", "string")
  local list, described = adapter.breakpoints:replace(path, file, wishes), json.array {}
  give_to_all(adapter)
  for i, breakpoint in ipairs(list) do
    described[i] = adapter:describe(breakpoint)
  end
  return { breakpoints = described }
end

---@async
function answers.setExceptionBreakpoints(adapter, arguments)
  adapter.breakpoints.catches = required(arguments, "filters", "table")[1] ~= nil
  give_to_all(adapter)
end

function answers.configurationDone(adapter)
  if not adapter.is_configured:is_done() then adapter.is_configured:resolve() end
end

local IN_ORDER = "initialize attach launch setBreakpoints setExceptionBreakpoints configurationDone"

-- Looking

---@async
function answers.threads(adapter)
  local asked, threads, is_listed = {}, json.array {}, {}
  for i, worker in ipairs(adapter.workers.list) do
    asked[i] =
      { worker, tw.fiber(worker.rpc.try, worker.rpc, PATIENCE_FOR_THREADS, "inspect", "fibers") }
  end
  local function add(worker, fiber, name)
    threads[#threads + 1] = { id = adapter:thread_id(worker, fiber), name = name }
    is_listed[threads[#threads].id] = true
  end
  for _, question in ipairs(asked) do
    local worker, ok, fibers, unlisted = question[1], question[2]:await()
    local note = not ok and " (not answering)"
      or unlisted > 0 and (" (%d more fibers)"):format(unlisted)
    add(worker, 0, ("worker %d%s"):format(worker.pid, note or ""))
    for _, fiber in ipairs(ok and fibers or {}) do
      add(worker, fiber.id, fiber.name)
    end
  end
  for id, thread in pairs(adapter.threads) do
    local is_stopped = thread.worker.stop and thread.worker.stop.fiber == thread.fiber
    if not (is_listed[id] or is_stopped) then adapter:forget(thread) end
  end
  return { threads = threads }
end

---A file that the editor has no copy of gets a number, by which it can ask for the text.
local function source_of(adapter, frame)
  if not frame.path then return nil end
  local file = { name = frame.path:match "[^/]*$", path = adapter.paths:to_editor(frame.path) }
  if frame.ours then
    file.presentationHint, file.origin = "deemphasize", "Tidewheel"
  end
  if not (file.path or adapter.files[frame.path]) then
    table.insert(adapter.files, frame.path)
    adapter.files[frame.path] = #adapter.files
  end
  file.sourceReference = not file.path and adapter.files[frame.path] or nil
  return file
end

---@async
function answers.stackTrace(adapter, arguments)
  local thread, shown = thread_in(adapter, arguments), json.array {}
  local frames = thread.fiber > 0 and inspect(thread.worker, "frames", thread.fiber) or {}
  local first = math.max(optional(arguments, "startFrame", "integer") or 0, 0)
  local levels = optional(arguments, "levels", "integer") or 0
  for i = first + 1, levels > 0 and math.min(first + levels, #frames) or #frames do
    shown[#shown + 1] = {
      id = reference(thread.worker, frames[i].handle),
      name = frames[i].name,
      source = source_of(adapter, frames[i]),
      line = frames[i].line + adapter.line_offset,
      column = adapter.first_column,
      presentationHint = frames[i].ours and "subtle" or nil,
    }
  end
  return { stackFrames = shown, totalFrames = #frames }
end

function answers.source(adapter, arguments)
  local path = adapter.files[required(arguments, "sourceReference", "integer")]
  return {
    content = source.read(path) or error("that file cannot be read", 0),
    mimeType = "text/x-lua",
  }
end

---@async
function answers.scopes(adapter, arguments)
  local worker, handle = referred_to(adapter, arguments, "frameId")
  local scopes = inspect(worker, "scopes", handle)
  for i, scope in ipairs(scopes) do
    scopes[i] =
      { name = scope.name, variablesReference = reference(worker, scope.handle), expensive = false }
  end
  scopes[1].presentationHint = "locals"
  return { scopes = scopes }
end

---@param key "value"|"result" # the protocol's name for the text
local function variable(worker, described, key)
  return {
    name = described.name,
    [key] = described.text,
    type = described.type,
    variablesReference = reference(worker, described.handle),
    indexedVariables = (described.length or 0) > PAGED and described.length or nil,
  }
end

---@async
function answers.variables(adapter, arguments)
  local worker, handle = referred_to(adapter, arguments, "variablesReference")
  local range, count =
    { named = arguments.filter == "named" }, optional(arguments, "count", "integer")
  if arguments.filter == "indexed" then
    range.first = (optional(arguments, "start", "integer") or 0) + 1
    range.count = count ~= 0 and count or nil
  end
  local list = json.array {}
  for i, described in ipairs(inspect(worker, "variables", handle, range)) do
    list[i] = variable(worker, described, "value")
  end
  return { variables = list }
end

function answers.exceptionInfo(adapter, arguments)
  local stop = thread_in(adapter, arguments).worker.stop
  local failure = stop and stop.failure or error("that thread has not stopped at an error", 0)
  local details = { message = failure.message, stackTrace = failure.traceback }
  return {
    exceptionId = "error",
    description = failure.message,
    breakMode = "unhandled",
    details = details,
  }
end

-- Acting

---@async
function answers.setVariable(adapter, arguments)
  local worker, handle = referred_to(adapter, arguments, "variablesReference")
  local name, text = required(arguments, "name", "string"), required(arguments, "value", "string")
  return variable(worker, inspect(worker, "assign", handle, name, text), "value")
end

---The prompt's two commands that concern all the workers.
---@async
local function about_workers(adapter, word, which)
  local workers = adapter.workers.master and adapter.workers:ask_master("status").workers
    or error("there are no workers without a server", 0)
  if word == "workers" then
    return table.concat(
      columns.lay_out({ { "NUMBER", "slot" }, table.unpack(columns.WORKERS) }, workers),
      "\n"
    )
  end
  for _, worker in ipairs(workers) do
    if
      worker.pid == tonumber(which)
      or worker.slot == tonumber(which) and worker.state == "serving"
    then
      adapter.chosen = adapter.workers:find("pid", worker.pid)
      return ("outside a frame, lines now run in worker %d"):format(worker.pid)
    end
  end
  error(("there is no worker %s: the form is :worker NUMBER|PID"):format(which), 0)
end

---@async
function answers.evaluate(adapter, arguments, seq)
  local text = required(arguments, "expression", "string")
  local word, rest = text:match "^%s*:(workers?)%f[%A]%s*(%S*)"
  if word then return { result = about_workers(adapter, word, rest), variablesReference = 0 } end
  local list, worker, handle = adapter.workers.list, nil, nil
  if arguments.frameId then
    worker, handle = referred_to(adapter, arguments, "frameId")
  end
  worker = worker or adapter.chosen or list[#list] or error("no worker runs", 0)
  local is_typed = (arguments.context or "repl") == "repl"
  local described = worker.rpc:call("inspect", "evaluate", text, handle, seq, is_typed)
  return variable(worker, described, "result")
end

---Only an evaluation takes long enough to be cancelled. Editors cancel other requests as a matter
---of course, once the answer is no longer on the screen.
function answers.cancel(adapter, arguments)
  local seq = optional(arguments, "requestId", "integer")
  for _, worker in ipairs(adapter.workers.list) do
    worker.rpc:post("inspect", "cancel", seq)
  end
end

for command, how in pairs { continue = false, next = "next", stepIn = "step", stepOut = "finish" } do
  ---@async
  answers[command] = function(adapter, arguments)
    local thread = thread_in(adapter, arguments)
    local stop = thread.worker.stop
    inspect(thread.worker, "resume", thread.fiber, how or nil)
    if thread.worker.stop == stop then thread.worker.stop = nil end
    return not how and { allThreadsContinued = false } or nil
  end
end

---@async
function answers.pause(adapter, arguments)
  local thread = thread_in(adapter, arguments)
  if thread.fiber == 0 then
    error("a worker is never stopped as a whole: pause one of its fibers", 0)
  end
  inspect(thread.worker, "pause", thread.fiber)
end

local requests = {}

---@async
---@param adapter tw.Adapter
---@param request tw.DapRequest
---@return table? body
---@return function? afterwards
function requests.answer(adapter, request)
  local answer = answers[request.command]
    or error(("%q is not a request that this adapter knows"):format(request.command), 0)
  local _turn <close> = IN_ORDER:find("%f[%w]" .. request.command .. "%f[%W]")
    and adapter.turn:guard()
  return answer(adapter, request.arguments, request.seq)
end

return requests
