--- How a statement's values travel, which follows from the types that the server gives them.
local values = {}

local BYTEA, BYTEA_ARRAY, JSON_ARRAY = 17, 1001, 199
local JSON, JSON_ARRAYS = { [114] = true, [3802] = true }, { [JSON_ARRAY] = true, [3807] = true }
local STRINGS = { [BYTEA] = true, [25] = true, [1042] = true, [1043] = true }
local SCALARS = { ["nil"] = true, boolean = true, number = true, string = true }
local MAX_DEPTH = 6 -- PostgreSQL's, for an array

---The types whose binary form the binding reads: boolean, bytea, name, the integers, float8
---and the texts.
local BINARY = {}
for _, type in ipairs { 16, 17, 19, 20, 21, 23, 25, 701, 1043 } do
  BINARY[type] = true
end

---Types from this number on were made in the database, and may be domains.
values.FIRST_OWN_TYPE = 16384

---Follows a type through domains and arrays to the one at the bottom.
values.UNDERLYING = [[
  WITH RECURSIVE chain(type, is_array, step) AS (
    SELECT $1::oid, false, 0 UNION ALL
    SELECT CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END, is_array OR typtype <> 'd',
      step + 1
    FROM chain JOIN pg_catalog.pg_type ON oid = type WHERE typtype = 'd' OR typcategory = 'A')
  SELECT type::int8, is_array FROM chain ORDER BY step DESC LIMIT 1]]

---The built-in type whose values are sent in the same way, from a row of UNDERLYING.
---@param type integer
---@param is_array boolean
---@return integer
function values.stand_in(type, is_array)
  if not is_array then return type end
  return type == BYTEA and BYTEA_ARRAY or JSON[type] and JSON_ARRAY or 0
end

---@class tw.postgres.Statement
---@field name string
---@field types integer[] # of its parameters
---@field formats string # as `pgconn:send` takes them
---@field binary_rows boolean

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
  }
end

local HEX = {}
for byte = 0, 255 do
  HEX[string.char(byte)] = ("%02x"):format(byte)
end

local function json() return require "tidewheel.json" end

local function is_null(value) return type(value) == "userdata" and value == json().null end

local function number(value)
  local whole = math.tointeger(value)
  if whole then return tostring(whole) end
  if value ~= value then return "NaN" end
  local short = ("%.15g"):format(value)
  return tonumber(short) == value and short or ("%.17g"):format(value)
end

local function element(value, wanted)
  if type(value) == "number" then return number(value) end
  if type(value) == "boolean" then return tostring(value) end
  if is_null(value) then return "NULL" end
  if type(value) == "table" then value = json().encode(value) end
  if type(value) ~= "string" then error(("an array cannot hold a %s"):format(type(value)), 0) end
  if wanted == BYTEA_ARRAY then value = "\\x" .. value:gsub(".", HEX) end
  return '"' .. value:gsub('[\\"]', "\\%0") .. '"'
end

local function array(list, wanted, depth)
  if depth > MAX_DEPTH then error("an array is nested too deeply", 0) end
  local parts = {}
  for _ in pairs(list) do
    local item = list[#parts + 1]
    if item == nil then error("a table for an array must be a list without gaps", 0) end
    local is_dimension = type(item) == "table" and not JSON_ARRAYS[wanted]
    parts[#parts + 1] = is_dimension and array(item, wanted, depth + 1) or element(item, wanted)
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
    if is_null(value) then
      all[i] = nil
    elseif type(value) == "table" and not STRINGS[wanted] then
      all[i] = JSON[wanted] and json().encode(value) or array(value, wanted, 1)
    elseif not SCALARS[type(value)] then
      error(("$%d cannot be a %s"):format(i, type(value)), 0)
    end
  end
  return table.unpack(all, 1, all.n)
end

return values
