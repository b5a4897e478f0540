--- Sizes and durations as people write them: `"8MiB"`, `"1.5 s"`, or a plain number.
local units = {}

local KIB <const> = 1024
local SIZES = {
  b = 1,
  k = KIB,
  kib = KIB,
  kb = 1e3,
  m = KIB ^ 2,
  mib = KIB ^ 2,
  mb = 1e6,
  g = KIB ^ 3,
  gib = KIB ^ 3,
  gb = 1e9,
}
local DURATIONS = { ms = 1, s = 1000, m = 60000, min = 60000, h = 3600000, d = 86400000 }

---@return number?
local function scale(value, factors)
  if type(value) == "string" then
    local digits, unit = value:match "^%s*([%d.]+)%s*(%a+)%s*$"
    local number, factor = tonumber(digits or ""), factors[(unit or ""):lower()]
    value = number and factor and number * factor
  end
  return type(value) == "number" and value >= 0 and value or nil
end

---@param value any
---@return integer? bytes
---@return string? expected
function units.size(value)
  local bytes = scale(value, SIZES)
  if bytes then return math.floor(math.min(bytes, 2 ^ 60)) end
  return nil, 'a size such as 65536 or "64KiB"'
end

---@param value any
---@return number|false? ms # false stands for no limit
---@return string? expected
function units.duration(value)
  if value == false then return false end
  local ms = scale(value, DURATIONS)
  if ms then return ms end
  return nil, 'a duration such as 30000 or "30s", or false'
end

---@param value any
---@return integer|false? count # false stands for no limit
---@return string? expected
function units.count(value)
  if value == false then return false end
  local count = math.type(value) and value >= 1 and math.tointeger(value)
  if count then return count end
  return nil, "a whole number from 1 up, or false"
end

return units
