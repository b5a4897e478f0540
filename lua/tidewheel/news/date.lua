--- Dates in headers: written as RFC 5322 says, read as archives really spell them.
local date = {}

local MAX_LENGTH = 200
local MONTHS = {} ---@type table<string, integer>
for number, name in ("jan feb mar apr may jun jul aug sep oct nov dec"):gmatch "()(%a+)" do
  MONTHS[name] = number // 4 + 1
end

-- Hours east of UTC. Any other name counts as UTC (RFC 5322 section 4.3).
-- stylua: ignore
local ZONES = {
  est = -5, edt = -4, cst = -6, cdt = -5, mst = -7, mdt = -6, pst = -8, pdt = -7,
  bst = 1, cet = 1, met = 1, mez = 1, cest = 2, mest = 2, mesz = 2, eet = 2, eest = 3,
  jst = 9, kst = 9, aest = 10, aedt = 11, nzst = 12, nzdt = 13,
}

---Days from 1970 to the first of a month. Counting years from March puts the leap day last.
local function days_before(year, month)
  local months = year * 12 + month - 3
  year, month = months // 12, months % 12
  return year * 365 + year // 4 - year // 100 + year // 400 + (153 * month + 2) // 5 - 719468
end

---The Unix time of a moment in UTC, or nil if the calendar has no such moment.
---@param year integer
---@param month integer
---@param day integer
---@param hour integer
---@param minute integer
---@param second integer
---@return integer?
function date.utc(year, month, day, hour, minute, second)
  if month < 1 or month > 12 or hour > 23 or minute > 59 or second > 60 then return nil end
  local days = days_before(year, month) + day - 1
  if day < 1 or days >= days_before(year, month + 1) then return nil end
  return ((days * 24 + hour) * 60 + minute) * 60 + second
end

---Seconds east of UTC, from what follows the time. An impossible offset counts as UTC.
local function parse_zone(text)
  local sign, hours, minutes = text:match "([+-])(%d%d?):?(%d%d)%f[%D]"
  if not sign then
    sign, hours = text:match "([+-])(%d%d?)%f[%D]"
  end
  if not sign then return (ZONES[text:match "%a%a%a+"] or 0) * 3600 end
  hours, minutes = tonumber(hours), tonumber(minutes or "0")
  if hours > 14 or minutes > 59 then return 0 end
  return (sign == "-" and -60 or 60) * (hours * 60 + minutes)
end

---The year, month and day, from the text before the time and that after it.
local function parse_day(before, after)
  local year, month, day = before:match "(%d%d%d%d)[-/](%d%d?)[-/](%d%d?)"
  if year then return tonumber(year), tonumber(month), tonumber(day) end
  for word in before:gmatch "(%a%a%a)%a*" do
    month = MONTHS[word] or month
  end
  day, year = before:match "(%d+)%D*(%d*)"
  if year == "" then year = after:match "%s(%d%d%d%d)%f[%D]" end
  if not (month and year) or #year > 4 or #day > 2 then return nil end
  year = tonumber(year)
  if year < 1000 then year = year + (year < 50 and 2000 or 1900) end
  return year, month, tonumber(day)
end

---@param text string
---@return integer? time # Unix time; nil if the text is no date
function date.parse(text)
  text = text:sub(1, MAX_LENGTH):lower()
  local start, hour, minute, second, stop = text:match "%f[%d]()(%d%d?)[:.](%d%d?)[:.]?(%d?%d?)()"
  local before, after = text, ""
  if start then
    before, after = text:sub(1, start - 1), text:sub(stop):gsub("%b()", " ")
  end
  local year, month, day = parse_day(before, after)
  if not (year and month and day) then return nil end

  local hours, minutes = tonumber(hour or "0", 10), tonumber(minute or "0", 10)
  local half = after:match "^%s*([ap])m%f[%A]"
  if half and hours <= 12 then hours = hours % 12 + (half == "p" and 12 or 0) end
  local time = date.utc(year, month, day, hours, minutes, tonumber(second or "", 10) or 0)
  return time and time - parse_zone(after)
end

---@param time integer # Unix time
---@return string
function date.format(time)
  return os.date("!%a, %d %b %Y %H:%M:%S +0000", time) --[[@as string]]
end

return date
