--- Turns the text of arrays and JSON in a result into Lua values.
local json = require "tidewheel.json"

local function text(value) return value end

local function boolean(value) return value == "t" end

local FLOATS = { NaN = 0 / 0, Infinity = math.huge, ["-Infinity"] = -math.huge }

local function float(value) return FLOATS[value] or tonumber(value) + 0.0 end

local function from_hex(digits) return string.char(tonumber(digits, 16)) end

local function from_octal(digits) return digits == "\\" and "\\" or string.char(tonumber(digits, 8)) end

local function bytes(value)
  if value:find "^\\x" then return (value:sub(3):gsub("..", from_hex)) end
  return (value:gsub("\\\\", "\\134"):gsub("\\(%d%d%d)", from_octal))
end

local function document(value)
  local decoded, problem = json.decode(value)
  if decoded == nil then error({ message = problem }, 0) end
  return decoded
end

---Reads the quoted element that begins at `at`.
---@return string element, integer after
local function quoted(source, at)
  local last = source:find('["\\]', at + 1)
  while source:byte(last) == 92 do
    last = source:find('["\\]', last + 2)
  end
  return source:sub(at + 1, last - 1):gsub("\\(.)", "%1"), last + 1
end

---Reads the list whose brace is at `at`.
---@return table list, integer after
local function list(source, at, element)
  local items, count = json.array {}, 0
  if source:find("^{}", at) then return items, at + 2 end
  repeat -- `at` is on the brace or on a comma
    local first = source:sub(at + 1, at + 1)
    local item
    if first == "{" then
      item, at = list(source, at + 1, element)
    elseif first == '"' then
      item, at = quoted(source, at + 1)
      item = element(item)
    else
      item, at = source:match("^([^,}]*)()", at + 1)
      item = item == "NULL" and json.null or element(item)
    end
    count = count + 1
    items[count] = item
  until source:byte(at) == 125
  return items, at + 1
end

---An array that does not start at 1 has its bounds in front, which a list has no use for.
local function array_of(element)
  return function(source) return (list(source, source:find("{", 1, true), element)) end
end

---By the number of a column's type. Those of the built-in types never change.
local DECODERS = { [114] = document, [3802] = document }
for element, arrays in pairs {
  [boolean] = { 1000 },
  [bytes] = { 1001 },
  [tonumber] = { 1005, 1007, 1016 },
  [float] = { 1021, 1022 },
  [document] = { 199, 3807 },
  [text] = {
    -- xml, "char", name, text, char, varchar, oid, money, numeric, uuid, bit and varbit
    143,
    1002,
    1003,
    1009,
    1014,
    1015,
    1028,
    791,
    1231,
    2951,
    1561,
    1563,
    -- dates, times and intervals; network addresses; ranges
    1115,
    1182,
    1183,
    1185,
    1187,
    1270,
    651,
    775,
    1040,
    1041,
    3905,
    3907,
    3909,
    3911,
    3913,
    3927,
  },
} do
  for _, type in ipairs(arrays) do
    DECODERS[type] = array_of(element)
  end
end

local function decode_column(rows, key, decoder)
  for _, row in ipairs(rows) do
    if row[key] then row[key] = decoder(row[key]) end
  end
end

---@param rows table[]
---@param types table<string|integer, integer> # of the columns that came as text, by their key
---@return table[]? rows, string? message, string? code
return function(rows, types)
  for key, type_number in pairs(types) do
    local decoder = DECODERS[type_number]
    if decoder then
      local ok, failure = pcall(decode_column, rows, key, decoder) ---@type boolean, any
      if not ok and type(failure) ~= "table" then error(failure, 0) end
      if not ok then return nil, ("column %s: %s"):format(key, failure.message), "22P02" end
    end
  end
  return rows
end
