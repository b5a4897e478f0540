--- The parts of a value or a frame, as an editor lists and changes them. Tables are read raw.
local core = require "tidewheel.core"
local frames = require "tidewheel.internal.repl.frames"
local probe = require "tidewheel.core.probe"
local show = require "tidewheel.internal.repl.show"

local variables = {}

local MAX_PARTS, MAX_KEYS_SEEN = 1000, 100000

---@class tw.Part
---@field name string
---@field value? any
---@field set? fun(value: any)
---@field note? string # in place of a value

---Which of a table's parts are wanted: a run of its list, its other keys alone, or by default both.
---@alias tw.PartRange { first: integer?, count: integer?, named: boolean? }

local function fields_of(value)
  local fields = type(value) == "userdata" and debug.getuservalue(value, 1) or value
  return type(fields) == "table" and fields or nil
end

---@param value any
---@return boolean
function variables.has_parts(value)
  if type(value) == "function" then return frames.upvalues(value)[1] ~= nil end
  return core.is_connection(value) or next(fields_of(value) or {}) ~= nil
end

local function field(holder, fields, key)
  local is_name = type(key) == "string" and key:find "^[%a_][%w_]*$"
  local function set(value)
    if holder == fields then return rawset(fields, key, value) end
    holder[key] = value
  end
  local name = is_name and key or ("[%s]"):format(show.brief(key))
  return { name = name, value = rawget(fields, key), set = set }
end

local function by_name(a, b) return a.name < b.name end

---The keys that are not in the list, without those under which Tidewheel keeps its own state.
local function named_fields(holder, fields)
  local parts, length, seen = {}, rawlen(fields), 0
  for key in next, fields do
    seen = seen + 1
    if #parts == MAX_PARTS or seen > MAX_KEYS_SEEN then
      table.sort(parts, by_name)
      parts[#parts + 1] = { name = "...", note = "there are more: index it in the console" }
      return parts
    end
    local is_listed = math.type(key) == "integer" and key >= 1 and key <= length
    if not (is_listed or type(key) == "string" and key:find "^tw%.") then
      parts[#parts + 1] = field(holder, fields, key)
    end
  end
  table.sort(parts, by_name)
  return parts
end

local function upvalues_of(fn)
  local parts = frames.upvalues(fn) --[[@as table]]
  for _, part in ipairs(parts) do
    function part.set(value) debug.setupvalue(fn, part.index, value) end
  end
  return parts
end

---@param value any
---@param range tw.PartRange
---@return tw.Part[]
function variables.of_value(value, range)
  if type(value) == "function" then return upvalues_of(value) end
  local fields, parts = fields_of(value) or {}, {}
  local first, count = range.first or 1, math.min(range.count or MAX_PARTS, MAX_PARTS)
  for i = first, range.named and 0 or math.min(first + count - 1, rawlen(fields)) do
    parts[#parts + 1] = field(value, fields, i)
  end
  if range.first then return parts end
  local named = named_fields(value, fields)
  table.move(named, 1, #named, #parts + 1, parts)
  local state = core.is_connection(value) and probe.connection(value)
  parts[#parts + 1] = state and { name = "(state)", value = state } or nil
  return parts
end

---Of two locals with one name, only the later can be reached.
---@param frame tw.StackFrame
---@param scope "locals"|"upvalues"
---@return tw.Part[]
function variables.of_frame(frame, scope)
  if scope == "upvalues" then return upvalues_of(frame.func) end
  local locals, parts = frames.locals(frame), {}
  for _, variable in ipairs(locals) do
    if frames.find(locals, variable.name) == variable then
      local function set(value) frames.set(frame, variable.name, value) end
      parts[#parts + 1] = { name = variable.name, value = variable.value, set = set }
    end
  end
  return parts
end

return variables
