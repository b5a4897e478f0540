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

local SECOND <const>, MINUTE <const>, DAY <const> = 1000, 60000, 86400000

---The minutes, hours and days that people write in seconds. Few would choose them as milliseconds.
local ROUND_SECONDS = {}
for seconds, counts in pairs {
  [60] = { 2, 3, 4, 5, 10, 15, 20, 30 },
  [3600] = { 1, 2, 3, 4, 6, 8, 12 },
  [86400] = { 1, 2, 3, 7, 14, 30, 31, 60, 90, 180, 365, 400, 730 },
} do
  for _, count in ipairs(counts) do
    ROUND_SECONDS[count * seconds] = true
  end
end

---Whether a bare number makes sense only as seconds, for a setting that is usually `usual` ms.
---A float comes from arithmetic, as on `tw.now()`, unless it is a short fraction such as 0.5.
local function is_seconds(number, usual)
  if usual < SECOND then return false end
  if math.type(number) == "float" then
    return number < 10 and number % 1 ~= 0 and number * 100 % 5 == 0
  end
  local is_whole_hours = number % 3600 == 0 and number % MINUTE ~= 0 -- as 36000, for ten
  if usual >= DAY and (number % SECOND ~= 0 or is_whole_hours) then return true end
  if number < 100 then return number > 0 and number * 100 < usual end
  return ROUND_SECONDS[number] and (number >= 1800 or usual >= 30 * SECOND)
end

---As `units.duration`, for a timeout or a lifetime: a bare number that was surely meant as seconds
---is refused. A result that looks like one is a float, so that it passes when it is handed on.
---@param value any
---@param usual number # milliseconds that are typical of the setting, such as its default
---@return number|false? ms
---@return string? complaint # to follow the setting's name; none if the value is no duration at all
function units.setting(value, usual)
  local ms = units.duration(value)
  if not ms or not is_seconds(ms, usual > MINUTE and usual or MINUTE) then return ms end
  if ms ~= value or not is_seconds(ms, usual) then return ms + 0.0 end
  local text = 'is %s, and a bare number is milliseconds: write "%ss" for seconds, or else "%sms"'
  return nil, text:format(ms, ms, ms)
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
