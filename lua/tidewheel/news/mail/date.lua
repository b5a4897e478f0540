--- Dates in headers: written as RFC 5322 says, read as archives really spell them.
--- A text that could mean two days, or that has a word of unknown meaning, is no date.
local date = {}

local MAX_LENGTH = 200

-- In English, French, German, Spanish, Italian, Portuguese, Dutch and Swedish. An underscore stands
-- for a letter outside ASCII, in any character set.
local MONTH_NAMES = {
  "january janvier januar j_nner enero gennaio janeiro januari",
  "february f_vrier fevrier februar febrero febbraio fevereiro februari",
  "march mars m_rz maerz mrz marzo mar_o maart mrt",
  "april avril abril aprile",
  "may mai mayo maggio maio mei maj",
  "june juin juni junio giugno junho",
  "july juillet juli julio luglio julho",
  "august ao_t aout agosto augustus augusti",
  "september septembre septiembre settembre setembro",
  "october octobre oktober octubre ottobre outubro",
  "november novembre noviembre novembro",
  "december d_cembre decembre dezember diciembre dicembre dezembro",
}

---By each name and each abbreviation of it; false for one that two months share.
local MONTHS = {} ---@type table<string, integer|false>
local ENGLISH = {} ---@type table<string, true>
for number, names in ipairs(MONTH_NAMES) do
  ENGLISH[names:sub(1, 3)], ENGLISH[names:match "%a+"] = true, true
  for name in names:gmatch "%S+" do
    for length = 3, #name do
      local short = name:sub(1, length)
      MONTHS[short] = (MONTHS[short] == nil or MONTHS[short] == number) and number
    end
  end
end

local FILLERS = {} ---@type table<string, true>
for word in ("st nd rd th er of at de del den um om kl t"):gmatch "%a+" do
  FILLERS[word] = true
end

-- Hours east of UTC. Any other name counts as UTC (RFC 5322 section 4.3).
-- stylua: ignore
local ZONES = {
  z = 0, ut = 0, utc = 0, gmt = 0, wet = 0, west = 1,
  est = -5, edt = -4, cst = -6, cdt = -5, mst = -7, mdt = -6, pst = -8, pdt = -7,
  eastern = -5, central = -6, mountain = -7, pacific = -8, akst = -9, akdt = -8, hst = -10,
  bst = 1, cet = 1, met = 1, mez = 1, cest = 2, mest = 2, mesz = 2, metdst = 2, eet = 2, eest = 3,
  sast = 2, hkt = 8, sgt = 8, awst = 8, jst = 9, kst = 9, aest = 10, aedt = 11, nzst = 12, nzdt = 13,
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

---Seconds east of UTC, from what follows the time; nil if that is unknown or impossible.
local function parse_zone(text)
  local sign, hours, minutes = text:match "([+-])(%d%d?):?(%d%d)%f[%D]"
  if not sign then
    sign, hours = text:match "([+-])(%d%d?)%f[%D]"
  end
  if not sign then
    sign, hours, minutes = text:match "^ *(%f[%d])(%d%d)(%d%d)%f[%D]"
  end
  if sign then
    hours, minutes = tonumber(hours), tonumber(minutes or "0")
    if hours > 14 or minutes > 59 then return nil end
    return (sign == "-" and -60 or 60) * (hours * 60 + minutes)
  end
  local name, rest = text:match "(%a+) *(.*)"
  hours = ZONES[name]
  -- Windows spells zones out, and "Central Europe Standard Time" is not "Central Standard Time".
  local season = hours and rest:match "^%a+"
  if season == "dst" or season == "daylight" then return (hours + 1) * 3600 end
  return (season == nil or season == "standard" or #name <= 4) and hours and hours * 3600 or nil
end

---The numbers in a text, and the month that it names. A first word may be a day of the week in any
---language, and "mar" is Tuesday in several, so that word is the month only if nothing else is.
---@return string[]? numbers, integer? month
local function scan(text)
  local numbers, month, first = {}, nil, nil
  for word, digits in text:gsub("[\128-\255]+", "_"):gmatch "([%a_]*)(%d*)" do
    if word ~= "" and not (first or numbers[1]) then
      first = word
    elseif MONTHS[word] and not month then
      month = MONTHS[word]
    elseif word ~= "" and not FILLERS[word] and (month or numbers[1]) then
      return nil
    end
    numbers[#numbers + 1] = digits ~= "" and digits or nil
  end
  return numbers, month or #numbers < 3 and MONTHS[first] or nil
end

---Programs wrote 2001 as "01", and by mistake as "101" and "0101".
local function full_year(digits)
  local year = #digits >= 2 and #digits <= 4 and tonumber(digits, 10)
  if not year or year >= 1900 then return year or nil end
  if #digits == 2 then return year + (year < 50 and 2000 or 1900) end
  return year >= 70 and year < 200 and year + 1900 or nil
end

---The year, month and day, from the text before the time and that after it, and the rest of that.
local function parse_day(before, after)
  local numbers, month = scan(before)
  if not numbers then return nil end
  if month and #numbers == 1 then -- as in "Sat Feb 3 04:05:06 EST 2001"
    local start, year, stop = after:match "%s()([12]%d%d%d)%f[%D]()"
    if not start then return nil end
    numbers[2], after = year, after:sub(1, start - 1) .. after:sub(stop)
  end
  if #numbers ~= (month and 2 or 3) then return nil end
  local is_year_first = #numbers[1] == 4
  local year = table.remove(numbers, is_year_first and 1 or #numbers)
  if #numbers[1] > 2 or not month and (#numbers[2] > 2 or #year ~= 4) then return nil end
  local day = tonumber(numbers[is_year_first and #numbers or 1], 10)
  if not month then
    month = tonumber(numbers[is_year_first and 1 or 2], 10)
    -- With dots the day comes first. With slashes or dashes it does so in some countries only.
    if month > 12 and not is_year_first then
      day, month = month, day
    elseif day <= 12 and day ~= month and not (is_year_first or before:find "%d%. ?%d") then
      return nil
    end
  end
  return full_year(year), month, day, after
end

local TIMES = {
  "()%f[%d](%d%d?):(%d%d?):?(%d?%d?)%f[%D]()",
  "%d,? +()(%d%d?)[.h](%d%d)%.?(%d?%d?)%f[^%d.]()",
}

local USUAL = "^%a%a%a, (%d%d?) (%a%a%a) ([12]%d%d%d) (%d%d):(%d%d):(%d%d) ([+-]%d%d[0-5]%d)$"

---Nearly every date is spelled just so, and is much quicker to read at one go.
local function parse_usual(text)
  local day, name, year, hour, minute, second, offset = text:match(USUAL)
  local month = name and MONTHS[name:lower()]
  if not month then return nil end
  local size = tonumber(offset:sub(2), 10)
  if tonumber(year, 10) < 1900 or size >= 1500 then return nil end
  local zone = (size // 100 * 60 + size % 100) * (offset:find "^%-" and -60 or 60)
  hour, minute, second = tonumber(hour, 10), tonumber(minute, 10), tonumber(second, 10)
  local time = date.utc(tonumber(year, 10), month, tonumber(day, 10), hour, minute, second)
  return time and time - zone, zone
end

---@return integer? time, integer? zone
local function parse(text)
  local usual, usual_zone = parse_usual(text)
  if usual then return usual, usual_zone end
  text = text:sub(1, MAX_LENGTH):lower():gsub("%b()", " ")
  local start, hour, minute, second, stop = text:match(TIMES[1])
  if not start then
    start, hour, minute, second, stop = text:match(TIMES[2])
  end
  local year, month, day, after =
    parse_day(text:sub(1, (start or 0) - 1), start and text:sub(stop) or "")
  if not (year and month and day and after) then return nil end

  local hours, minutes = tonumber(hour or "0", 10), tonumber(minute or "0", 10)
  local half, rest = after:match "^%s*([ap])%.? ?m%f[%A](.*)"
  if half and hours <= 12 then hours = hours % 12 + (half == "p" and 12 or 0) end
  local time = date.utc(year, month, day, hours, minutes, tonumber(second or "", 10) or 0)
  local zone = parse_zone(rest or after)
  return time and time - (zone or 0), zone
end

---@param text string
---@return integer? time # Unix time; nil if the text is no date
function date.parse(text) return (parse(text)) end

---@type fun(text: string): integer?, integer? # also the writer's zone, in seconds east of UTC
date.parse_zoned = parse

---@param time integer # Unix time
---@return string
function date.format(time)
  return os.date("!%a, %d %b %Y %H:%M:%S +0000", time) --[[@as string]]
end

---Whether a date is spelled so that every news server can read it: in RFC 5322's order and in
---English. The obsolete forms count, and so does a missing zone.
---@param text string
---@return boolean
function date.is_standard(text)
  local name, rest = text:match "^%a*,? *%d%d? +(%a%a%a+) +%d%d+ +%d%d?:%d%d?:?%d?%d?(.*)"
  if not (name and ENGLISH[name:lower()]) then return false end
  local zone = rest:match "^ +[+-]%d%d%d%d()" or not rest:find "^ *[AaPp][Mm]" and 1
  return zone and rest:sub(zone, MAX_LENGTH):gsub("%b()", ""):find "^[ %a]*$" ~= nil
end

---@param text string
---@return integer? time # nil unless the date is standard
function date.parse_standard(text) return date.is_standard(text) and parse(text) or nil end

---The same moment in the same zone, as RFC 5322 spells it. "-0000" says that the zone is unknown.
---@param text string
---@return string? # nil if the text is no date, or one before 1970
function date.respell(text)
  local time, zone = parse(text)
  if not time or math.min(time, time + (zone or 0)) < 0 then return nil end
  local minutes = math.abs(zone or 0) // 60
  return os.date("!%a, %d %b %Y %H:%M:%S ", time + (zone or 0))
    .. ("%s%02d%02d"):format(zone and zone >= 0 and "+" or "-", minutes // 60, minutes % 60)
end

return date
