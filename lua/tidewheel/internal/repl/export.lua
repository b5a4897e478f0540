--- Any value as JSON. What JSON cannot hold becomes a string, and a long list is done in turns.
local core = require "tidewheel.core"
local json = require "tidewheel.json"
local printable = require("tidewheel.core.log").printable
local show = require "tidewheel.internal.repl.show"

local MAX_DEPTH, MAX_VALUES, SLICE = 32, 2000000, 20

---@async
local function is_list(value)
  local count = 0
  for _ in next, value do
    count = count + 1
  end
  local marked = debug.getmetatable(value)
  marked = marked == getmetatable(json.array()) or marked and rawget(marked, "__list")
  return count == rawlen(value) and (count > 0 or marked)
end

local function text_of(value)
  local text = type(value) == "string" and value or show.name(value)
  return utf8.len(text) and text or printable(text)
end

local function scalar(value)
  if value == nil then return json.null end
  local finite = type(value) == "number" and math.abs(value) < math.huge
  if finite or type(value) == "boolean" or value == json.null then return value end
  return text_of(value)
end

---True for a table that the encoder can take as it is.
local function is_flat(value)
  if type(value) ~= "table" then return false end
  local class = debug.getmetatable(value)
  return class ~= nil and rawget(class, "__flat")
end

local write

---@async
local function write_list(list, state, depth)
  local out, length = state.out, rawlen(list)
  out "["
  for first = 1, length, SLICE do
    local slice, flat = {}, true
    for i = 1, math.min(SLICE, length - first + 1) do
      slice[i] = rawget(list, first + i - 1)
      flat = flat and is_flat(slice[i])
    end
    local encoded, text = flat, ""
    if flat then
      encoded, text = pcall(json.encode, slice)
    end
    if encoded then out((first > 1 and "," or "") .. text:sub(2, -2)) end
    for i = 1, encoded and 0 or math.min(SLICE, length - first + 1) do
      if first + i > 2 then out "," end
      write(slice[i], state, depth + 1)
    end
    core.pace()
  end
  out "]"
end

---The entries are copied first, since the table may change while others have their turn.
---@async
local function write_object(value, state, depth)
  local keys, values = {}, {}
  for key, entry in next, value do
    keys[#keys + 1], values[#keys + 1] = key, entry
  end
  state.out "{"
  for i, key in ipairs(keys) do
    state.out((i > 1 and "," or "") .. json.encode(text_of(key)) .. ":")
    write(values[i], state, depth + 1)
    core.pace()
  end
  state.out "}"
end

---@async
function write(value, state, depth)
  state.left = state.left - 1
  if state.left < 0 then error(("more than %d values for JSON"):format(MAX_VALUES), 0) end
  if type(value) ~= "table" then return state.out(json.encode(scalar(value))) end
  if state.open[value] then return state.out '"<cycle>"' end
  if depth > MAX_DEPTH then return state.out '"<too deep>"' end
  state.open[value] = true
  (is_list(value) and write_list or write_object)(value, state, depth)
  state.open[value] = nil
end

---@async
---@param value any
---@param out async fun(piece: string)
local function export(value, out) write(value, { out = out, open = {}, left = MAX_VALUES }, 1) end

return export
