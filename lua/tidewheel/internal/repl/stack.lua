--- A fiber's stack and one frame of it, as values that show themselves.
local frames = require "tidewheel.internal.repl.frames"
local look = require "tidewheel.internal.repl.look"
local show = require "tidewheel.internal.repl.show"
local sources = require "tidewheel.internal.repl.sources"

local stack = {}

local SHOWN_FRAMES = 20

---@class tw.FrameCopy
---@field number integer
---@field file string
---@field line integer
---@field name string
---@field locals table<string, any>
---@field upvalues table<string, any>

---What only the screen needs of each copy.
local details = setmetatable({}, { __mode = "k" })

---Lua has no name for what was reached by a tail call or from C, as most handlers are.
---@param frame tw.StackFrame
local function name_of(frame)
  return sources.declared_name(frame.source, debug.getinfo(frame.func, "S").linedefined)
    or frame.name
end

stack.name_of = name_of

local function heading(copy)
  return ("#%d %s:%d in %s"):format(copy.number, copy.file, copy.line, copy.name)
end

local function add_variables(lines, variables, label)
  for _, variable in ipairs(variables) do
    lines[#lines + 1] = ("    %s%s = %s"):format(label, variable.name, show.brief(variable.value))
  end
  return lines
end

local Frame = {}

function Frame.__view(copy)
  local lines = sources.excerpt(details[copy].source, copy.line)
  table.insert(lines, 1, heading(copy))
  add_variables(lines, details[copy].locals, "")
  return table.concat(add_variables(lines, details[copy].upvalues, "upvalue "), "\n")
end

local function by_name(variables)
  local values = {}
  for _, variable in ipairs(variables) do
    values[variable.name] = variable.value
  end
  return values
end

---@param frame tw.StackFrame
---@param number integer
---@return tw.FrameCopy
function stack.frame(frame, number)
  local locals, upvalues = frames.locals(frame), frames.upvalues(frame.func)
  local copy = { number = number, file = look.shorten(frame.file), line = frame.line }
  copy.name, copy.locals, copy.upvalues = name_of(frame), by_name(locals), by_name(upvalues)
  details[copy] = { source = frame.source, locals = locals, upvalues = upvalues }
  return setmetatable(copy, Frame)
end

local Stack = { __list = true }

function Stack.__view(copies)
  local lines = {}
  for i = 1, math.min(#copies, SHOWN_FRAMES) do
    lines[#lines + 1] = heading(copies[i])
    add_variables(lines, details[copies[i]].locals, "")
  end
  if #copies > SHOWN_FRAMES then
    lines[#lines + 1] = ("and %d more"):format(#copies - SHOWN_FRAMES)
  end
  return lines[1] and table.concat(lines, "\n") or "no frames"
end

---@param list tw.StackFrame[]
---@return tw.FrameCopy[]
function stack.copy(list)
  local copies = {}
  for number, frame in ipairs(list) do
    copies[number] = stack.frame(frame, number)
  end
  return setmetatable(copies, Stack)
end

---Where a fiber has stopped: the source around the line, and the locals.
---@param frame tw.StackFrame
---@param stop tw.Stop
---@return string
function stack.describe_stop(frame, stop)
  local lines = sources.excerpt(frame.source, frame.line)
  local place = ("%s:%d in %s"):format(look.shorten(frame.file), frame.line, name_of(frame))
  local cause = stop.breakpoint and (" (breakpoint %d)"):format(stop.breakpoint.id) or ""
  if stop.failure then cause = ", as it was when it failed: " .. stop.failure.message end
  table.insert(lines, 1, ("fiber %d stopped at %s%s"):format(stop.fiber.id, place, cause))
  return table.concat(add_variables(lines, frames.locals(frame), ""), "\n")
end

return stack
