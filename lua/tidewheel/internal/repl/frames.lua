--- Reading and changing the variables on a stack that is not running.
local core = require "tidewheel.core"
local errors = require "tidewheel.internal.fiber.errors"

local frames = {}

local MAX_DEPTH = 200 -- each level costs more to find than the last

---@class tw.StackFrame
---@field thread thread
---@field level integer
---@field func function
---@field source string
---@field file string
---@field line integer
---@field name string
---@field ours boolean
---@field names? string[] # of the locals, where Lua would give those of an instruction earlier
---@field locals? tw.Variable[] # in a copy of a frame that has ended

---@class tw.Variable
---@field name string
---@field index integer
---@field value any

---Counts `level` as `debug.getinfo` would in the caller.
---@param thread thread
---@param level integer
---@return tw.StackFrame|false|nil # false for a C function, and nil past the end
function frames.at(thread, level)
  local info = debug.getinfo(thread, thread == coroutine.running() and level + 1 or level, "Slnf")
  if not info or info.what == "C" then return info and false end
  local name = info.what == "main" and "main chunk" or info.name ~= "?" and info.name
  return {
    thread = thread,
    level = level,
    func = info.func,
    source = info.source,
    file = info.short_src,
    line = info.currentline,
    name = name or ("function at line %d"):format(info.linedefined),
    ours = errors.is_ours(info),
  }
end

---A fiber's Lua frames, the innermost first.
---@param fiber tw.Fiber
---@param stop? tw.Stop # if it stands at one
---@return tw.StackFrame[]
function frames.all(fiber, stop)
  if stop and stop.frames then return stop.frames end
  local info = fiber ~= core.current() and core.inspect(fiber)
  local threads, all = info and info.threads or {}, {}
  for i = #threads, 1, -1 do
    for level = 0, MAX_DEPTH do
      local frame = frames.at(threads[i], level)
      if frame == nil then break end
      all[#all + 1] = frame or nil
    end
  end
  if stop and all[1] then
    all[1].line, all[1].names = stop.line, stop.names
  end
  return all
end

---Those of them that are the user's, or else Tidewheel's own.
---@param fiber tw.Fiber
---@param stop? tw.Stop
---@return tw.StackFrame[]
function frames.of(fiber, stop)
  local all, users = frames.all(fiber, stop), {}
  for _, frame in ipairs(all) do
    if not frame.ours then users[#users + 1] = frame end
  end
  return users[1] and not (stop and stop.in_ours) and users or all
end

---A frame of the running thread must be read by the function that called `frames.at`.
---@param frame tw.StackFrame
---@return tw.Variable[]
function frames.locals(frame)
  if frame.locals then return frame.locals end
  local level = frame.thread == coroutine.running() and frame.level + 1 or frame.level
  local found = {}
  for index = 1, math.huge do
    local name, value = debug.getlocal(frame.thread, level, index)
    if not name then break end
    if frame.names then name = frame.names[index] end
    if name and name:sub(1, 1) ~= "(" then
      found[#found + 1] = { name = name, index = index, value = value }
    end
  end
  return found
end

---@param fn function
---@return tw.Variable[]
function frames.upvalues(fn)
  local found = {}
  for index = 1, math.huge do
    local name, value = debug.getupvalue(fn, index)
    if not name then break end
    if name ~= "_ENV" then found[#found + 1] = { name = name, index = index, value = value } end
  end
  return found
end

---Of two with one name, the later hides the earlier.
---@param variables tw.Variable[]
---@return tw.Variable?
function frames.find(variables, name)
  for i = #variables, 1, -1 do
    if variables[i].name == name then return variables[i] end
  end
end

---@param frame tw.StackFrame
---@return boolean found
---@return any value
function frames.get(frame, name)
  local found = frames.find(frames.locals(frame), name)
    or frames.find(frames.upvalues(frame.func), name)
  return found ~= nil, found and found.value
end

---@param frame tw.StackFrame
---@return boolean found
function frames.set(frame, name, value)
  local found = frames.find(frames.locals(frame), name)
  if found and frame.locals then
    found.value = value
    return true
  end
  if found then return debug.setlocal(frame.thread, frame.level, found.index, value) ~= nil end
  found = frames.find(frames.upvalues(frame.func), name)
  return found ~= nil and debug.setupvalue(frame.func, found.index, value) ~= nil
end

return frames
