--- How a statement's values travel, which follows from the types that the server gives them.
local values = {}

local BYTEA, BYTEA_ARRAY = 17, 1001
local JSON = { [114] = true, [3802] = true }
local MAX_DEPTH = 6 -- PostgreSQL's, for an array

---The types whose binary form the binding reads: boolean, bytea, name, the integers, float8
---and the texts.
local BINARY = {}
for _, type in ipairs { 16, 17, 19, 20, 21, 23, 25, 701, 1043 } do
  BINARY[type] = true
end

---@class tw.postgres.Statement
---@field name string
---@field types integer[] # of its parameters
---@field formats string # as `link:send` takes them
---@field binary_rows boolean
---@field width integer

---@param name string
---@param parameters integer[]
---@param columns integer[]
---@return tw.postgres.Statement
function values.statement(name, parameters, columns)
  local formats, binary_rows = {}, true
  for i, type in ipairs(parameters) do
    formats[i] = type == BYTEA and "b" or "t"
  end
  for _, type in ipairs(columns) do
    binary_rows = binary_rows and BINARY[type] or false
  end
  return {
    name = name,
    types = parameters,
    formats = table.concat(formats),
    binary_rows = binary_rows,
    width = #columns,
  }
end

local HEX = {}
for byte = 0, 255 do
  HEX[string.char(byte)] = ("%02x"):format(byte)
end

local function element(value, of_bytes)
  if math.type(value) == "float" then
    local short = ("%.15g"):format(value)
    return tonumber(short) == value and short or ("%.17g"):format(value)
  end
  if type(value) == "number" or type(value) == "boolean" then return tostring(value) end
  if type(value) ~= "string" then error(("an array cannot hold a %s"):format(type(value)), 0) end
  if of_bytes then value = "\\x" .. value:gsub(".", HEX) end
  return '"' .. value:gsub('[\\"]', "\\%0") .. '"'
end

local function array(list, of_bytes, depth)
  if depth > MAX_DEPTH then error("an array is nested too deeply", 0) end
  local parts = {}
  for _ in pairs(list) do
    local item = list[#parts + 1]
    if item == nil then error("a table for an array must be a list without gaps", 0) end
    parts[#parts + 1] = type(item) == "table" and array(item, of_bytes, depth + 1)
      or element(item, of_bytes)
  end
  return "{" .. table.concat(parts, ",") .. "}"
end

---Turns each table among the values into JSON or an array.
---@param statement tw.postgres.Statement
---@return any ...
function values.flatten(statement, ...)
  local all = table.pack(...)
  for i, wanted in ipairs(statement.types) do
    local value = all[i]
    if type(value) == "table" then
      all[i] = JSON[wanted] and require("tidewheel.json").encode(value)
        or array(value, wanted == BYTEA_ARRAY, 1)
    elseif type(value) == "function" or type(value) == "userdata" or type(value) == "thread" then
      error(("$%d cannot be a %s"):format(i, type(value)), 0)
    end
  end
  return table.unpack(all, 1, all.n)
end

return values
