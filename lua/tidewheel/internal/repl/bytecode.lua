--- Two facts about a function that only its compiled form has: which lines of the functions inside
--- it have code, and which of its upvalues it assigns to. The format is that of Lua 5.4's ldump.c.
local bytecode = {}

local HEADER_SIZE = 32 -- with the count of the main function's upvalues
local SETUPVAL, ABSOLUTE_LINE = 10, -128
local INTEGER, FLOAT, STRING = 3, 19, 4

---@class tw.Prototype
---@field assigns table<integer, true> # by the upvalue's index, from 1; inner functions included
---@field lines table<integer, true> # its own
---@field inner tw.Prototype[]
---@field outer (integer|false)[] # for each upvalue, which of the enclosing function's it is

local Reader = {}
Reader.__index = Reader

function Reader:take(format)
  local value, after = string.unpack(format, self.bytes, self.at)
  self.at = after
  return value
end

function Reader:size()
  local size = 0
  repeat
    local byte = self:take "B"
    size = size << 7 | byte & 0x7F
  until byte >= 0x80
  return size
end

function Reader:skip_string()
  local size = self:size()
  self.at = self.at + math.max(size - 1, 0)
end

function Reader:skip_constants()
  for _ = 1, self:size() do
    local tag = self:take "B"
    if tag == INTEGER or tag == FLOAT then self:take "j" end
    if tag & 0x0F == STRING then self:skip_string() end
  end
end

---Each instruction has the change of line, or else is in a list of absolute lines.
function Reader:lines(line)
  local changes, absolute, lines = {}, {}, {}
  for pc = 1, self:size() do
    changes[pc] = self:take "b"
  end
  for _ = 1, self:size() do
    local pc = self:size() + 1
    absolute[pc] = self:size()
  end
  for pc, change in ipairs(changes) do
    line = change == ABSOLUTE_LINE and absolute[pc] or line + change
    lines[line] = true
  end
  return lines
end

function Reader:skip_names()
  for _ = 1, self:size() do
    self:skip_string()
    self:size()
    self:size()
  end
  for _ = 1, self:size() do
    self:skip_string()
  end
end

---@return tw.Prototype
function Reader:prototype()
  local prototype = { assigns = {}, inner = {}, outer = {} }
  self:skip_string()
  local first_line = self:size()
  self:size()
  self:take "c3"
  for _ = 1, self:size() do
    local instruction = self:take "I4"
    if instruction & 0x7F == SETUPVAL then
      prototype.assigns[(instruction >> 16 & 0xFF) + 1] = true
    end
  end
  self:skip_constants()
  for i = 1, self:size() do
    local is_local, index = self:take("c3"):byte(1, 2)
    prototype.outer[i] = is_local == 0 and index + 1
  end
  for i = 1, self:size() do
    prototype.inner[i] = self:prototype()
    for index in pairs(prototype.inner[i].assigns) do
      local own = prototype.inner[i].outer[index]
      if own then prototype.assigns[own] = true end
    end
  end
  prototype.lines = self:lines(first_line)
  self:skip_names()
  return prototype
end

---@param fn function # written in Lua
---@return tw.Prototype
function bytecode.read(fn)
  return setmetatable({ bytes = string.dump(fn), at = HEADER_SIZE + 1 }, Reader):prototype()
end

---The first line, from `line` on, at which a function inside the prototype has code.
---@param prototype tw.Prototype
---@param line integer
---@return integer?
function bytecode.next_line(prototype, line)
  local best = math.huge
  for _, inner in ipairs(prototype.inner) do
    best = math.min(best, bytecode.next_line(inner, line) or best)
    for candidate in pairs(inner.lines) do
      if candidate >= line then best = math.min(best, candidate) end
    end
  end
  return math.tointeger(best)
end

return bytecode
