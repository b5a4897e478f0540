--- Numbers, ranges and times as commands spell them (RFC 3977 section 9.8). Each is nil if wrong.
local date = require "tidewheel.news.mail.date"
local number_at = require("tidewheel.core.mail").number

local arguments = {}

local DASH = ("-"):byte()
arguments.LAST = 0x7FFFFFFF -- the highest article number

---@param text string
---@return integer?
function arguments.number(text)
  local number, after = number_at(text, 1)
  return after > #text and number or nil
end

---"n", "n-" or "n-m"; and INN's "-m" and "-".
---@param text string
---@return integer? first, integer? last
function arguments.range(text)
  local first, dash = number_at(text, 1)
  if dash > #text then return first, first end
  if text:byte(dash) ~= DASH then return nil end
  local last, after = number_at(text, dash + 1)
  if after > #text then return first or 1, last or arguments.LAST end
end

---A year of two digits is the latest one that is not in the future (section 7.3.2).
local function full_year(digits)
  local year = tonumber(digits)
  if #digits == 4 then return year >= 1900 and year or nil end
  local present = tonumber(os.date "!%Y")
  return #digits == 2 and present - (present - year) % 100 or nil
end

---@param day_text string # [yy]yymmdd
---@param time_text string # hhmmss
---@param zone? string # without one, the server's
---@param distributions? string # "<...>", which old clients add; ignored
---@return integer? time # Unix time
function arguments.time(day_text, time_text, zone, distributions)
  if zone and not distributions and zone:find "^<.*>$" then zone = nil end
  if zone and zone:upper() ~= "GMT" and zone:upper() ~= "UTC" then return nil end
  if distributions and not distributions:find "^<.*>$" then return nil end

  local digits, month, day = day_text:match "^(%d%d%d?%d?)(%d%d)(%d%d)$"
  local hour, min, sec = time_text:match "^(%d%d)(%d%d)(%d%d)$"
  local year = digits and hour and full_year(digits)
  if not year then return nil end
  local function n(text) return tonumber(text, 10) end
  local time = date.utc(year, n(month), n(day), n(hour), n(min), n(sec))
  if zone or not time then return time end
  -- Nothing here is older than 1970, and os.time cannot give the second before it.
  if year < 1970 then return time end
  return os.time { year = year, month = month, day = day, hour = hour, min = min, sec = sec }
end

return arguments
