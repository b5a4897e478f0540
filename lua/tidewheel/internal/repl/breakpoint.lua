--- One breakpoint: its line, and what decides whether a fiber that gets there stops.
local bytecode = require "tidewheel.internal.repl.bytecode"
local frames = require "tidewheel.internal.repl.frames"
local show = require "tidewheel.internal.repl.show"
local sources = require "tidewheel.internal.repl.sources"

local BUDGET = 1000000 -- instructions, for a condition or a log point

---@class tw.BreakpointOptions
---@field condition? string # Lua
---@field hits? string # such as "3", ">= 10" or "% 100"
---@field log? string # a message with Lua in braces, which is shown in place of a stop

---@class tw.Breakpoint
---@field id integer
---@field file string
---@field line integer
---@field condition? string
---@field hits integer
local Breakpoint = {}
Breakpoint.__index = Breakpoint

---What is compiled for each. It is kept apart, since the prompt shows and exports a breakpoint.
---@type table<tw.Breakpoint, table>
local compiled = setmetatable({}, { __mode = "k" })

local HIT_OPERATORS = { [""] = "==", ["="] = "==", ["=="] = "==", ["%"] = "%" }
for operator in ("> >= < <="):gmatch "%S+" do
  HIT_OPERATORS[operator] = operator
end

local function expression(source, name)
  local chunk, problem = load("return " .. source, name, "t")
  return chunk or error(problem, 0)
end

local function compile_hits(text)
  local operator, count = text:match "^%s*([<>=%%]*)%s*0*([1-9]%d*)%s*$"
  operator = HIT_OPERATORS[operator]
    or error(("a hit count is written 3, >= 10 or %% 100, not %s"):format(show.brief(text)), 0)
  return expression(("... %s %s%s"):format(operator, count, operator == "%" and " == 0" or ""))
end

---A list of texts and chunks.
local function compile_message(text)
  local parts, at = {}, 1
  for first, braced, after in text:gmatch "()(%b{})()" do
    parts[#parts + 1] = text:sub(at, first - 1)
    parts[#parts + 1], at = expression(braced:sub(2, -2), "=message"), after
  end
  parts[#parts + 1] = text:sub(at)
  return parts
end

---A line without code stands for the next one that has some.
---@param id integer
---@param file string
---@param line integer
---@param options tw.BreakpointOptions
---@return tw.Breakpoint
function Breakpoint.new(id, file, line, options)
  local path = (sources.find(file)[1] or {}).path or file
  local identity = sources.identity(path) or error(("there is no file %s"):format(file), 0)
  local found = bytecode.next_line(bytecode.read(sources.compile(path)), line)
  if not found then error(("no function in %s has code from line %d on"):format(path, line), 0) end
  local self = { id = id, file = path, line = found, condition = options.condition, hits = 0 }
  compiled[self] = {
    identity = identity,
    condition = options.condition and expression(options.condition, "=condition"),
    hits = options.hits and compile_hits(options.hits),
    message = options.log and compile_message(options.log),
  }
  return setmetatable(self, Breakpoint)
end

---@return string # its file's real path
function Breakpoint:identity() return compiled[self].identity end

---From here on it raises at every instruction, so that `pcall` cannot absorb it.
local function overspend()
  debug.sethook(overspend, "", 1)
  error("it ran for too long", 0)
end

---Hooks are off in the thread that is in one, so a chunk gets a thread and a budget.
---@return boolean ok
---@return any result
local function evaluate(chunk, locals, upvalues, finish)
  local function index(_, name)
    local variable = frames.find(locals, name) or frames.find(upvalues, name)
    if variable then return variable.value end
    return _G[name]
  end
  debug.setupvalue(chunk, 1, setmetatable({}, { __index = index }))
  local thread = coroutine.create(finish and function() return finish((chunk())) end or chunk)
  debug.sethook(thread, overspend, "", BUDGET)
  local ok, result = coroutine.resume(thread)
  if coroutine.status(thread) ~= "dead" then return false, "it cannot wait" end
  return ok, result
end

local function as_text(value) return type(value) == "string" and value or show.line(value) end

local function fill_in(parts, locals, upvalues)
  local texts = {}
  for i, part in ipairs(parts) do
    texts[i] = part
    if type(part) == "function" then
      local ok, result = evaluate(part, locals, upvalues, as_text)
      texts[i] = ok and result or ("<%s>"):format(show.error(result))
    end
  end
  return table.concat(texts)
end

---Only the first is reported, since it may happen for every client.
local function warn(self, notify, why)
  if compiled[self].warned then return end
  compiled[self].warned = true
  notify(("breakpoint %d was passed, as %s"):format(self.id, why))
end

---Is told of a fiber at its line. A condition that fails stops nothing.
---@param frame tw.StackFrame
---@param locals tw.Variable[]
---@param can_stop boolean
---@param notify fun(text: string)
---@return boolean stops
function Breakpoint:reach(frame, locals, can_stop, notify)
  local parts, upvalues = compiled[self], frames.upvalues(frame.func)
  if parts.condition then
    local ok, result = evaluate(parts.condition, locals, upvalues)
    if not ok then warn(self, notify, "its condition failed: " .. show.error(result)) end
    if not (ok and result) then return false end
  end
  self.hits = self.hits + 1
  if parts.hits and not parts.hits(self.hits) then return false end
  if parts.message then
    notify(fill_in(parts.message, locals, upvalues))
    return false
  end
  if not can_stop then warn(self, notify, "a fiber cannot stop there") end
  return can_stop
end

return Breakpoint
