--- A log message's fields as text. Any value can be written, and none can end its line or its
--- quotes. Unlike `tidewheel.json`, this refuses nothing: a cycle or a huge table is cut short.
local printable = require("tidewheel.core.log").printable

local MAX_DEPTH, MAX_VALUE, MAX_TOTAL = 5, 8 * 1024, 64 * 1024
local OUR_KEYS = { time = true, level = true, message = true }

local log_fields = {}

---True for a table that has no text of its own.
---@param value any
---@return boolean
function log_fields.is_table(value)
  local class = getmetatable(value)
  return type(value) == "table" and not (type(class) == "table" and class.__tostring)
end

local function quoted(value)
  local text = tostring(value)
  return '"'
    .. printable(#text > MAX_VALUE and text:sub(1, MAX_VALUE) .. "..." or text, true)
    .. '"'
end

local function by_text(a, b) return tostring(a) < tostring(b) end

---@return any[] keys # in order
---@return boolean is_list
local function keys_of(map)
  local keys, is_list = {}, true
  for key in pairs(map) do
    keys[#keys + 1], is_list = key, is_list and key == #keys + 1
  end
  if not is_list then table.sort(keys, by_text) end
  return keys, is_list
end

---Joins what `write` gives for each key, while there is room.
---@param room { bytes: integer }
local function joined(keys, room, separator, write)
  local parts = {}
  for i, key in ipairs(keys) do
    if room.bytes < 0 then break end
    local before = room.bytes
    parts[i] = write(key)
    room.bytes = before - #parts[i] - #separator
  end
  return table.concat(parts, separator)
end

local function json_of(value, room, depth)
  if type(value) == "boolean" then return tostring(value) end
  if type(value) == "number" and value - value == 0 then
    local short = tostring(value):gsub(",", ".") -- the comma is some locales'
    return tonumber(short) == value and short or (("%.17g"):format(value):gsub(",", "."))
  end
  local json = package.loaded["tidewheel.json"]
  if json and value == json.null then return "null" end
  if not log_fields.is_table(value) then return quoted(value) end
  if depth == MAX_DEPTH then return '"..."' end
  local keys, is_list = keys_of(value)
  local text = joined(keys, room, ",", function(key)
    local item = json_of(value[key], room, depth + 1)
    return is_list and item or quoted(key) .. ":" .. item
  end)
  return is_list and keys[1] and "[" .. text .. "]" or "{" .. text .. "}"
end

local function word_of(value, room)
  local is_word = type(value) == "string" and #value <= MAX_VALUE and value:find "^[%w_.:/@+-]+$"
  return is_word and value or json_of(value, room, 1)
end

---As in `name="Ann Lee" user=7`.
---@param fields table
---@return string
function log_fields.text(fields)
  local room = { bytes = MAX_TOTAL }
  return joined(
    keys_of(fields),
    room,
    " ",
    function(key) return word_of(tostring(key), room) .. "=" .. word_of(fields[key], room) end
  )
end

---Members for a line's JSON object, each after a comma. A name that the line has gets a `_` first.
---@param fields table
---@return string
function log_fields.json(fields)
  local room = { bytes = MAX_TOTAL }
  return joined(keys_of(fields), room, "", function(key)
    local name = key
    while OUR_KEYS[name] or name ~= key and fields[name] ~= nil do
      name = "_" .. name
    end
    return "," .. quoted(name) .. ":" .. json_of(fields[key], room, 1)
  end)
end

return log_fields
