--- Breakpoints and steps. A prompt has at most one fiber stopped; meanwhile others pass its
--- breakpoints, so that stopping on a busy line holds up one client and not all of them.
local Breakpoint = require "tidewheel.internal.repl.breakpoint"
local core = require "tidewheel.core"
local dump = require "tidewheel.internal.fiber.dump"
local errors = require "tidewheel.internal.fiber.errors"
local failures = require "tidewheel.internal.repl.failures"
local frames = require "tidewheel.internal.repl.frames"
local hook = require "tidewheel.core.hook"
local probe = require "tidewheel.core.probe"
local sources = require "tidewheel.internal.repl.sources"

local WATCH_INTERVAL = 10

---@class tw.Stop
---@field fiber tw.Fiber
---@field thread? thread
---@field depth? integer
---@field line? integer
---@field names? string[]
---@field since? number
---@field held tw.Fiber[]
---@field breakpoint? tw.Breakpoint
---@field in_ours? boolean
---@field is_pause? boolean
---@field failure? tw.Failure # the error at which it stopped
---@field frames? tw.StackFrame[] # with a failure: copies, as they were when that was raised

---@class tw.Debugger
---@field breakpoints tw.Breakpoint[]
---@field stop? tw.Stop
---@field package step? { how: "step"|"next"|"finish"|"pause", from: tw.Stop }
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

---@param frame tw.StackFrame
---@return tw.Breakpoint?
function Debugger:match(frame, locals, can_stop)
  local found
  for _, breakpoint in ipairs(self.breakpoints) do
    local is_here = breakpoint.line == frame.line
      and breakpoint:identity() == identity_of(frame.source)
    if is_here and breakpoint:reach(frame, locals, can_stop, self.on_notice) then
      found = found or breakpoint
    end
  end
  return found
end

---It looks no further down the stack than the step began, however deep a call has gone since.
---@param frame tw.StackFrame
---@param level integer # of the frame, for the caller
function Debugger:has_stepped(frame, level)
  local how, from = self.step.how, self.step.from
  if frame.ours and not from.in_ours then return false end
  if how == "step" or how == "pause" then return true end
  if frame.thread ~= from.thread then return coroutine.status(from.thread) ~= "normal" end
  return not debug.getinfo(level + 1 + from.depth + (how == "next" and 1 or 0), "")
end

---Whether another fiber may stop. A pause keeps none from it, since its own may never run again.
function Debugger:is_free() return not self.stop and (not self.step or self.step.how == "pause") end

---The fiber, and the nurseries around it, whose deadlines would cancel it.
local function governed(fiber)
  local fibers = { fiber }
  while true do
    local parent = dump.find(core.inspect(fibers[#fibers]).parent)
    if not parent or core.inspect(parent).wait ~= "nursery" then return fibers end
    fibers[#fibers + 1] = parent
  end
end

local refresh

---@param frame tw.StackFrame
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
      is_pause = self.step and self.step.how == "pause" and self.step.from.fiber == fiber,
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
  local frame = frames.at(coroutine.running(), HOOKED) --[[@as tw.StackFrame]]
  local locals = frames.locals(frame)
  can_stop = can_stop and not (frame.ours and not core.inspect(assert(core.current())).owner)
  for debugger in pairs(active) do
    local is_stepped = debugger.step and debugger.step.from.fiber.id == id
    local breakpoint = debugger:match(frame, locals, can_stop)
    local is_free = is_stepped or debugger:is_free()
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
local stepped = {} -- fibers, by id

---Nothing that goes wrong here may become the handler's error.
local function on_line(id, _, can_stop)
  if not stepped[id] and not files[identity_of(debug.getinfo(2, "S").source)] then return false end
  local ok, stops = pcall(decide, id, can_stop)
  if not ok then errors.report(stops) end
  return ok and stops
end

---The last part of each path by which this file has been, or would be, loaded.
local function names_of(breakpoint)
  local identity = breakpoint:identity()
  return { [identity:match "[^/]*$"] = true, [breakpoint.file:match "[^/]*$"] = true }
end

function refresh()
  local places = {}
  files, stepped, identities = {}, {}, {}
  for debugger in pairs(active) do
    for _, breakpoint in ipairs(debugger.breakpoints) do
      files[breakpoint:identity()] = true
      for name in pairs(names_of(breakpoint)) do
        places[#places + 1] = { line = breakpoint.line, name = name }
      end
    end
    if debugger.step then
      local id = debugger.step.from.fiber.id
      stepped[id], places[#places + 1] = true, { fiber = id }
    end
  end
  if places[1] then return hook.follow(on_line, places) end
  hook.follow()
end

---@param file string
---@param line integer
---@param options tw.BreakpointOptions
---@return tw.Breakpoint
function Debugger:add(file, line, options)
  local breakpoint = Breakpoint.new(self.last_id + 1, file, line, options)
  self.last_id = breakpoint.id
  table.insert(self.breakpoints, breakpoint)
  refresh()
  return breakpoint
end

---Stops at the errors that no handler catches, or ends that. Lua cannot suspend a fiber while it
---raises, so the error takes its course, and the stop has copies of the frames.
---@param on boolean
function Debugger:catch(on)
  failures.watchers[self] = on
      and function(failure, fiber, copies)
        if not self:is_free() then return end
        self.step = nil
        self.stop = { fiber = fiber, frames = copies, failure = failure, held = {} }
        self.on_stop(self.stop)
      end
    or nil
end

---Whether a fiber is stopped, or anything is set that could stop one.
function Debugger:can_stop()
  return (self.stop or self.breakpoints[1] or failures.watchers[self]) ~= nil
end

---@param id? integer # all of them by default
function Debugger:delete(id)
  local before = #self.breakpoints
  for i = before, 1, -1 do
    if self.breakpoints[i].id == (id or self.breakpoints[i].id) then
      table.remove(self.breakpoints, i)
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
  if not stop.failure then hook.resume(stop.fiber) end
  return stop
end

local function end_step(self, step)
  if self.step == step then self.step = nil end
  refresh()
end

---@async
local function await_step(self, how, from)
  local step = { how = how, from = from }
  local _step <close> = setmetatable({}, { __close = function() end_step(self, step) end })
  self.step = step
  refresh()
  core.yield()
  while self.step == step and not from.fiber:is_done() do
    core.await_sleep(WATCH_INTERVAL) -- to await the fiber would take its error away from the log
  end
  return self.step ~= step
end

---Returns once the fiber has stopped again, or has ended. If this is cancelled, the fiber runs on.
---@async
---@param how "step"|"next"|"finish"
---@return boolean stopped
function Debugger:advance(how)
  local from = self:resume()
  return not from.failure and await_step(self, how, from)
end

---Stops a fiber at the next line of the user's that it runs. It returns as `advance` does.
---@async
---@param fiber tw.Fiber
---@return boolean stopped
function Debugger:pause(fiber) return await_step(self, "pause", { fiber = fiber }) end

function Debugger:close()
  if self.stop then self:resume() end
  self.step, active[self] = nil, nil
  self:catch(false)
  refresh()
end

---Both functions are called inside the fiber concerned, and cannot wait.
---@param on_stop fun(stop: tw.Stop)
---@param on_notice fun(text: string)
---@return tw.Debugger
function Debugger.new(on_stop, on_notice)
  local self = { breakpoints = {}, last_id = 0, on_stop = on_stop, on_notice = on_notice }
  active[self] = true
  return setmetatable(self, Debugger)
end

return Debugger
