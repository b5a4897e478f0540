--- The values of header fields (RFC 9110 section 5.6).
local remembered = require "tidewheel.http.message.remembered"
local request = require "tidewheel.http.server.request"

local fields = {}

---Browsers write a backslash in a file name as it is, so it escapes only a quote or another.
---@return string? value, integer? after
local function quoted(text, at)
  local start = at + 1
  repeat
    at = text:find('["\\]', at + 1)
    if not at then return nil end
    local closed = text:sub(at, at) == '"'
    if not closed and text:find('^["\\]', at + 1) then at = at + 1 end
  until closed
  return text:sub(start, at - 1):gsub('\\(["\\])', "%1"), at + 1
end

---@return table<string, string>? # nil if one is malformed
local function strict_parameters(text, at)
  local parameters = {}
  while not text:find("^[ \t;]*$", at) do
    local name, start = text:match("^[ \t]*;[ \t]*([^=; \t]+)=()", at)
    if not name then return nil end
    local found
    if text:sub(start, start) == '"' then
      found, at = quoted(text, start)
    else
      found, at = text:match("^([^; \t]*)()", start)
    end
    if not at then return nil end
    parameters[name:lower()] = parameters[name:lower()] or found
  end
  return parameters
end

local function trimmed(text) return text:match "^.*[^ \t]" or "" end

---For senders that escape nothing, or leave spaces unquoted: a value lasts until the next
---semicolon, or if it is quoted until a quote that stands before one.
local function loose_parameters(text, at)
  local parameters = {}
  text = text .. ";"
  while at <= #text do
    local name, start = text:match("^[ \t]*([^=; \t]+)[ \t]*=[ \t]*()", at)
    if not name and text:find("^[ \t]", at) then
      at = text:find("[^ \t]", at)
    elseif not name then
      at = text:find(";", at, true) + 1
    else
      local is_quoted = text:sub(start, start) == '"'
      local found, after = text:match(is_quoted and '^"(.-)"[ \t]*;()' or "^([^;]*);()", start)
      if not found then break end
      name, at = name:lower(), after
      parameters[name] = parameters[name] or is_quoted and found or trimmed(found)
    end
  end
  return parameters
end

---Takes `text/html; charset="utf-8"` apart.
---@param text? string
---@return string value # in lower case
---@return table<string, string> parameters # by lower-case name; the first of each
function fields.parse(text)
  text = text or ""
  local value, at = text:match "^[ \t]*([^;, \t]*)()"
  return value:lower(), strict_parameters(text, at) or loose_parameters(text, at + 1)
end

---By the text of an Accept-Encoding field: whether each coding that it names is wanted.
---@type table<string, table<string, boolean>>
local CODINGS = remembered(function(field)
  local wanted = {}
  for item in field:gmatch "[^,]+" do
    local name, parameters = fields.parse(item)
    if wanted[name] == nil then wanted[name] = (tonumber(parameters.q or "1") or 0) > 0 end
  end
  return wanted
end)

---Whether the client takes a content coding, such as "gzip".
---@param req tw.Request
---@param coding string
---@return boolean
function fields.accepts(req, coding)
  local wanted = CODINGS[request.header(req, "accept-encoding") or ""]
  if wanted[coding] == nil then return wanted["*"] or false end
  return wanted[coding]
end

---@param time integer # Unix time
---@return string
function fields.date(time)
  return os.date("!%a, %d %b %Y %H:%M:%S GMT", time) --[[@as string]]
end

local MONTHS = "JanFebMarAprMayJunJulAugSepOctNovDec"

---A date in any of the three forms of section 5.6.7.
---@param text? string
---@return integer? time # Unix time
function fields.time(text)
  if not text or #text > 40 then return nil end
  local day, name, year, hour, minute, second =
    text:match "^%a+, (%d%d)[ -](%a%a%a)[ -](%d%d%d?%d?) (%d%d):(%d%d):(%d%d) GMT$"
  if not day then
    name, day, hour, minute, second, year =
      text:match "^%a+ (%a%a%a)  ?(%d%d?) (%d%d):(%d%d):(%d%d) (%d%d%d%d)$"
  end
  local at = name and MONTHS:find(name, 1, true)
  if not at or at % 3 ~= 1 then return nil end
  year = tonumber(year)
  if year < 100 then year = year + (year < 70 and 2000 or 1900) end
  -- Counted from March, a year ends with its leap day.
  local month = (at // 3 + 10) % 12
  year = year - month // 10
  local days = year * 365 + year // 4 - year // 100 + year // 400 + (153 * month + 2) // 5 - 719469
  return (((days + tonumber(day)) * 24 + tonumber(hour)) * 60 + tonumber(minute)) * 60
    + tonumber(second)
end

---A sender's name for a file, less any folder, control character or leading dot.
---@param name string
---@return string # may be empty
function fields.file_name(name) return name:gsub("%c", ""):gsub("^.*[/\\]", ""):match "^[. ]*(.*)" end

return fields
