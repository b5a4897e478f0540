--- The periods that a query's `d:` takes: "2024-03", "20240301..20240315", "2.weeks.ago..". All
--- are in UTC, and both ends are included.
local date = require "tidewheel.news.mail.date"

local DAY = 86400
-- stylua: ignore
local UNITS = {
  second = 1, minute = 60, hour = 3600, day = DAY, week = 7 * DAY, month = 30 * DAY, year = 365 * DAY,
}

local function day_of(time) return time - time % DAY, time - time % DAY + DAY - 1 end

---@return integer? first, integer? last
local function on_calendar(digits)
  local function part(at) return math.tointeger(tonumber(digits:sub(at, at + 1))) end
  local year, month = tonumber(digits:sub(1, 4), 10), part(5)
  local first = date.utc(year, month or 1, part(7) or 1, part(9) or 0, part(11) or 0, part(13) or 0)
  if not first or #digits == 14 then return first, first end
  if #digits == 8 then return day_of(first) end
  month = month or 12
  return first, date.utc(year + month // 12, month % 12 + 1, 1, 0, 0, 0) - 1
end

local CALENDAR_DIGITS = { [4] = true, [6] = true, [8] = true, [14] = true }

---@return integer? first, integer? last
local function span(text, now)
  local digits = text:find "^%d%d%d%d%-%d%d[-%d:tz]*$" and text:gsub("%D", "") or text:match "^%d+$"
  if digits and CALENDAR_DIGITS[#digits] then return on_calendar(digits) end
  if text:find "^%d+$" and (#text == 9 or #text == 10) then -- Unix time, as lei sends it
    return tonumber(text, 10), tonumber(text, 10)
  end
  if text == "now" then return now, now end
  if text == "today" or text == "yesterday" then
    return day_of(text == "today" and now or now - DAY)
  end
  local count, unit = text:gsub("^last[. ](%a+)$", "1.%1.ago"):match "^(%d+)[. ](%a-)s?[. ]ago$"
  if not (UNITS[unit] and #count <= 6) then return nil end
  local time = now - tonumber(count, 10) * UNITS[unit]
  return time, time
end

---@param text string
---@param now integer
---@return integer? first, integer? last # Unix times; nil if the text is no period
return function(text, now)
  local from, to = text:lower():match "^(.-)%.%.(.*)"
  if not from then
    local first, last = span(text:lower(), now)
    if first and first == last and text:find "[%a][. ]" then return day_of(first) end
    return first, last
  end
  local first = from == "" and math.mininteger or span(from, now)
  local last = to == "" and math.maxinteger or select(2, span(to, now))
  if first and last then return first, last end
end
