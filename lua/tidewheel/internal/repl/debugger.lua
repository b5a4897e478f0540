--- Breakpoints and steps. A prompt has at most one fiber stopped; meanwhile others pass its
--- breakpoints, so that stopping on a busy line holds up one client and not all of them.
local bytecode = require "tidewheel.internal.repl.bytecode"
local core = require "tidewheel.core"
local dump = require "tidewheel.internal.fiber.dump"
local errors = require "tidewheel.internal.fiber.errors"
local frames = require "tidewheel.internal.repl.frames"
local hook = require "tidewheel.core.hook"
local probe = require "tidewheel.core.probe"
local show = require "tidewheel.internal.repl.show"
local sources = require "tidewheel.internal.repl.sources"

local CONDITION_BUDGET = 1000000 -- instructions
local WATCH_INTERVAL = 10

---@class tw.Breakpoint
---@field id integer
---@field file string
---@field line integer
---@field condition? string
---@field hits integer

---@class tw.Stop
---@field fiber tw.Fiber
---@field thread thread
---@field depth integer
---@field line integer
---@field names string[]
---@field since number
---@field held tw.Fiber[]
---@field breakpoint? tw.Breakpoint
---@field in_ours boolean

---@class tw.Debugger
---@field breakpoints tw.Breakpoint[]
---@field stop? tw.Stop
---@field package step? { how: "step"|"next"|"finish", from: tw.Stop }
---@field package tests table<tw.Breakpoint, { identity: string, chunk?: function, warned?: true }>
---@field package last_id integer
---@field package on_stop fun(stop: tw.Stop)
---@field package on_notice fun(text: string)
local Debugger = {}
Debugger.__index = Debugger

---@type table<tw.Debugger, true>
local active = {}
local identities = {} -- of chunks, by source

---A chunk made from a string is not remembered: an app may compile one for every request.
local function identity_of(source)
  if not source:find "^@" then return false end
  if identities[source] == nil then
    identities[source] = sources.identity(source:sub(2)) or false
  end
  return identities[source]
end

local function depth_of(thread, level)
  local low, high = level, level + 1
  while debug.getinfo(thread, high + 1, "") do
    low, high = high, 2 * high
  end
  while high - low > 1 do
    local middle = (low + high) // 2
    if debug.getinfo(thread, middle + 1, "") then
      low = middle
    else
      high = middle
    end
  end
  return low - level
end

---From here on it raises at every instruction, so that `pcall` cannot absorb it.
local function overspend()
  debug.sethook(overspend, "", 1)
  error("it ran for too long", 0)
end

---Hooks are off in the thread that is in one, so the condition gets a thread and a budget.
---@return boolean ok
---@return any result
local function evaluate(chunk, locals, upvalues)
  local function index(_, name)
    local variable = frames.find(locals, name) or frames.find(upvalues, name)
    if variable then return variable.value end
    return _G[name]
  end
  debug.setupvalue(chunk, 1, setmetatable({}, { __index = index }))
  local thread = coroutine.create(chunk)
  debug.sethook(thread, overspend, "", CONDITION_BUDGET)
  local ok, result = coroutine.resume(thread)
  if coroutine.status(thread) ~= "dead" then return false, "it cannot wait" end
  return ok, result
end

---A condition that fails stops nothing, since it may fail for every client; the first is reported.
---@param frame tw.Frame
---@return tw.Breakpoint?
function Debugger:match(frame, locals, can_stop)
  for _, breakpoint in ipairs(self.breakpoints) do
    local test = self.tests[breakpoint]
    if breakpoint.line == frame.line and test.identity == identity_of(frame.source) then
      local ok, result = true, true
      if test.chunk then
        ok, result = evaluate(test.chunk, locals, frames.upvalues(frame.func))
      end
      if ok and result then breakpoint.hits = breakpoint.hits + 1 end
      if ok and result and can_stop then return breakpoint end
      if (result or not ok) and not test.warned then
        test.warned = true
        local why = ok and "a fiber cannot stop there"
          or "its condition failed: " .. show.error(result)
        self.on_notice(("breakpoint %d was passed, as %s"):format(breakpoint.id, why))
      end
    end
  end
end

---It looks no further down the stack than the step began, however deep a call has gone since.
---@param frame tw.Frame
---@param level integer # of the frame, for the caller
function Debugger:has_stepped(frame, level)
  local how, from = self.step.how, self.step.from
  if frame.ours and not from.in_ours then return false end
  if how == "step" then return true end
  if frame.thread ~= from.thread then return coroutine.status(from.thread) ~= "normal" end
  return not debug.getinfo(level + 1 + from.depth + (how == "next" and 1 or 0), "")
end

---The fiber, and the nurseries around it, whose deadlines would cancel it.
local function governed(fiber)
  local fibers = {}
  repeat
    fibers[#fibers + 1] = fiber
    fiber = dump.find(core.inspect(fiber).parent)
  until not fiber or core.inspect(fiber).wait ~= "nursery"
  return fibers
end

local refresh

---@param frame tw.Frame
function Debugger:park(frame, locals, depth, breakpoint)
  local fiber, names = assert(core.current()), {}
  for _, variable in ipairs(locals) do
    names[variable.index] = variable.name
  end
  self.step, self.stop =
    nil, {
      fiber = fiber,
      thread = frame.thread,
      depth = depth,
      line = frame.line,
      names = names,
      in_ours = frame.ours,
      since = core.now(),
      held = governed(fiber),
      breakpoint = breakpoint,
    }
  for _, held in ipairs(self.stop.held) do
    probe.hold(held)
  end
  refresh()
  self.on_stop(self.stop)
end

local HOOKED = 4 -- above `decide`: pcall and `on_line`

---In Tidewheel's own code only a connection's fiber may stop: others serve the prompt itself.
local function decide(id, can_stop)
  local frame = frames.at(coroutine.running(), HOOKED) --[[@as tw.Frame]]
  local locals = frames.locals(frame)
  can_stop = can_stop and not (frame.ours and not core.inspect(assert(core.current())).owner)
  for debugger in pairs(active) do
    local is_stepped = debugger.step and debugger.step.from.fiber.id == id
    local breakpoint = debugger:match(frame, locals, can_stop)
    local is_free = is_stepped or not (debugger.stop or debugger.step)
    if
      is_free and (breakpoint or is_stepped and can_stop and debugger:has_stepped(frame, HOOKED))
    then
      debugger:park(frame, locals, depth_of(frame.thread, HOOKED), breakpoint)
      return true
    end
  end
  return false
end

local files = {} -- in which there are breakpoints
local wanted = {}

---Nothing that goes wrong here may become the handler's error.
local function on_line(id, _, can_stop)
  if not wanted[-id] and not files[identity_of(debug.getinfo(2, "S").source)] then return false end
  local ok, stops = pcall(decide, id, can_stop)
  if not ok then errors.report(stops) end
  return ok and stops
end

function refresh()
  files, wanted, identities = {}, {}, {}
  for debugger in pairs(active) do
    for _, breakpoint in ipairs(debugger.breakpoints) do
      files[debugger.tests[breakpoint].identity], wanted[breakpoint.line] = true, true
    end
    if debugger.step then wanted[-debugger.step.from.fiber.id] = true end
  end
  if next(wanted) then return hook.follow(on_line, wanted) end
  hook.follow()
end

---A line without code stands for the next one that has some.
---@param file string
---@param line integer
---@param condition? string
---@return tw.Breakpoint
function Debugger:add(file, line, condition)
  local path = (sources.find(file)[1] or {}).path or file
  local identity = sources.identity(path) or error(("there is no file %s"):format(file), 0)
  local found = bytecode.next_line(bytecode.read(sources.compile(path)), line)
  if not found then error(("no function in %s has code from line %d on"):format(path, line), 0) end
  local chunk, problem = load("return " .. (condition or ""), "=condition", "t")
  if not chunk then error(problem, 0) end

  self.last_id = self.last_id + 1
  local breakpoint =
    { id = self.last_id, file = path, line = found, condition = condition, hits = 0 }
  self.tests[breakpoint] = { identity = identity, chunk = condition and chunk }
  table.insert(self.breakpoints, breakpoint)
  refresh()
  return breakpoint
end

---@param id? integer # all of them by default
function Debugger:delete(id)
  local before = #self.breakpoints
  for i = before, 1, -1 do
    if self.breakpoints[i].id == (id or self.breakpoints[i].id) then
      self.tests[table.remove(self.breakpoints, i)] = nil
    end
  end
  if id and #self.breakpoints == before then error(("there is no breakpoint %s"):format(id), 0) end
  refresh()
end

---Lets the stopped fiber go on, with its deadlines put off by as long as it has stood.
function Debugger:resume()
  local stop = self.stop or error("no fiber is stopped", 0)
  self.stop = nil
  for _, held in ipairs(stop.held) do
    probe.release(held, core.now() - stop.since)
  end
  hook.resume(stop.fiber)
  return stop
end

local function end_step(self)
  self.step = nil
  refresh()
end

---Returns once the fiber has stopped again, or has ended. If this is cancelled, the fiber runs on.
---@async
---@param how "step"|"next"|"finish"
---@return boolean stopped
function Debugger:advance(how)
  local from = self:resume()
  local _step <close> = setmetatable({}, { __close = function() end_step(self) end })
  self.step = { how = how, from = from }
  refresh()
  core.yield()
  while self.step and not from.fiber:is_done() do
    core.await_sleep(WATCH_INTERVAL) -- to await the fiber would take its error away from the log
  end
  return not self.step
end

function Debugger:close()
  if self.stop then self:resume() end
  active[self] = nil
  refresh()
end

---Both functions are called inside the fiber concerned, and cannot wait.
---@param on_stop fun(stop: tw.Stop)
---@param on_notice fun(text: string)
---@return tw.Debugger
function Debugger.new(on_stop, on_notice)
  local self =
    { breakpoints = {}, tests = {}, last_id = 0, on_stop = on_stop, on_notice = on_notice }
  active[self] = true
  return setmetatable(self, Debugger)
end

return Debugger
