--- Sizes and durations as people write them: `"8MiB"`, `"1.5 s"`, or a plain number.
local units = {}

units.SIZE = 'a size such as 65536 or "64KiB"'
units.DURATION = 'a duration such as 30000 or "30s", or false'
units.COUNT = "a whole number from 1 up, or false"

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
  t = KIB ^ 4,
  tib = KIB ^ 4,
  tb = 1e12,
}
local DURATIONS = {}
for ms, names in pairs {
  [1] = "ms msec millisecond milliseconds",
  [1000] = "s sec secs second seconds",
  [60000] = "m min mins minute minutes",
  [3600000] = "h hr hour hours",
  [86400000] = "d day days",
} do
  for name in names:gmatch "%a+" do
    DURATIONS[name] = ms
  end
end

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
  local bytes = scale(tonumber(value) or value, SIZES)
  if bytes then return math.floor(math.min(bytes, 2 ^ 60)) end
  return nil, units.SIZE
end

---@param value any
---@return number|false? ms # false stands for no limit
---@return string? expected
function units.duration(value)
  if value == false then return false end
  local ms = scale(value, DURATIONS)
  if ms then return ms end
  return nil, units.DURATION
end

---@param value any
---@return integer|false? count # false stands for no limit
---@return string? expected
function units.count(value)
  if value == false then return false end
  local count = (tonumber(value) or 0) >= 1 and math.tointeger(value)
  if count then return count end
  return nil, units.COUNT
end

return units
