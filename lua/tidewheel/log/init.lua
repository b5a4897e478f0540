--- The log. Control characters are escaped, so a client's bytes cannot forge or hide a line, and
--- a line that standard error will not take is dropped, so that it cannot stall the loop.
local core = require "tidewheel.core"
local files = require "tidewheel.core.log"
local log_fields = require "tidewheel.log.fields"

local MAX_MESSAGE = 64 * 1024
local QUIET_TIME, MAX_SUBJECTS = 10000, 256

---@alias tw.LogLevel "debug"|"info"|"warn"|"error"

---@class tw.Log
---@field level tw.LogLevel # the least that is written
---@field format "text"|"json"
---@field sink fun(level: tw.LogLevel, text: string, fields?: table, message?: string)
---@field follower? fun(level: tw.LogLevel, message: string) # sees every level
local log = { level = "info", format = "text" }

log.RANKS = { debug = 1, info = 2, warn = 3, error = 4 }

---How many messages of each level have been logged.
log.counts = { debug = 0, info = 0, warn = 0, error = 0 }

---Waits, for a second at most, until every log is written. The process does so as it exits.
log.flush = files.flush

local stderr, announced = files.file(2, "stderr"), 0

---@return integer # the lines that standard error has not taken
function log.dropped() return (stderr:dropped()) end

local second, time

local function send(level, message, members)
  local json = log.format == "json"
  local layout = json and '{"time":"%s","level":"%s","message":"%s"%s}\n' or "%s %s %s%s\n"
  if #message > MAX_MESSAGE then message = message:sub(1, MAX_MESSAGE) .. "..." end
  local now = os.time()
  if now ~= second then
    second, time = now, os.date("!%Y-%m-%dT%H:%M:%SZ", now)
  end
  return stderr:send(layout:format(time, level, files.printable(message, json), members or ""))
end

---`text` is the message followed by its fields. If there are any, they and it are also given apart.
function log.sink(level, text, fields, message)
  local members = fields and log.format == "json" and log_fields.json(fields)
  if not send(level, members and message or text, members) then return end
  local dropped, cause = stderr:dropped()
  if dropped == announced then return end
  send("warn", ("the log dropped %d lines: %s"):format(dropped - announced, cause))
  announced = dropped
end

---How many values a format takes, and whether one of them could be a table.
local function places_in(format)
  local count, takes_any = 0, false
  for letter in format:gmatch "%%[-+ #%d.]*(.?)" do
    if letter ~= "%" then count = count + 1 end
    takes_any = takes_any or letter == "s" or letter == "p"
  end
  return count, takes_any
end

---Loses no argument: a last table that the format has no place for is the fields, and any other
---value that is left over follows the message.
---@return string message
---@return table? fields
local function compose(format, ...)
  local count, fields = select("#", ...), nil
  if count == 0 and log_fields.is_table(format) then return "", format end
  format = tostring(format)
  if count == 0 then return format end
  local places, takes_any = places_in(format)
  local last = select(count, ...)
  if (places < count or not takes_any) and (last == nil or log_fields.is_table(last)) then
    count, fields = count - 1, last
  end
  if count == 0 then return format, fields end
  local parts = { format:format(...) }
  for i = places + 1, count do
    local value = select(i, ...)
    parts[#parts + 1] = log_fields.is_table(value) and log_fields.text(value) or tostring(value)
  end
  return table.concat(parts, " "), fields
end

local tags = require("tidewheel.internal.sync.local").new { inherit = true }

---@param fields? table
---@return table? # with this fiber's tags, unless it has others of the same names
local function with_tags(fields)
  local own = tags:get()
  if not (own and fields) then return own or fields end
  local all = {}
  for _, part in ipairs { own, fields } do
    for name, value in pairs(part) do
      all[name] = value
    end
  end
  return all
end

---Adds fields to every line that this fiber, and those that it starts, will log. In a handler that
---lasts until the step or the request ends.
---@param fields table
function log.tag(fields)
  if type(fields) ~= "table" then error("log.tag takes a table of fields", 2) end
  tags:set(with_tags(fields))
end

---With further arguments, `message` is a format for them. A table after those holds fields.
---@param level tw.LogLevel
---@param message string
---@param ... any
function log.write(level, message, ...)
  local rank, least = log.RANKS[level], log.RANKS[log.level]
  if not (rank and least) then
    local text = "%s is not a level of the log (debug, info, warn or error)"
    error(text:format(rank and log.level or level), 2)
  end
  local wanted = rank >= least
  if not (wanted or log.follower) then return end
  local said, fields = compose(message, ...)
  fields = with_tags(fields)
  local text, more = said, fields and log_fields.text(fields) or ""
  if more ~= "" then -- on the first line, where a search finds them beside the message
    local first, rest = said:match "^([^\n]*)(.*)$"
    text = first .. (first ~= "" and " " or "") .. more .. rest
  end
  if log.follower then log.follower(level, text) end
  if not wanted then return end
  log.counts[level] = log.counts[level] + 1
  log.sink(level, text, fields, said)
end

local subjects, subject_count = {}, 0

---As `write`, for what may recur with every request: a subject gets one line in 10 s.
---@param level tw.LogLevel
---@param subject string
---@param message string
---@param ... any
function log.sparingly(level, subject, message, ...)
  local last, now = subjects[subject], core.now()
  if last and now >= last.time and now < last.time + QUIET_TIME then
    last.omitted = last.omitted + 1
    return
  end
  if not last and subject_count == MAX_SUBJECTS then
    subjects, subject_count = {}, 0
  end
  subjects[subject], subject_count = { time = now, omitted = 0 }, subject_count + (last and 0 or 1)
  if not last or last.omitted == 0 then return log.write(level, message, ...) end
  local said, fields = compose(message, ...)
  log.write(level, "%s (and %d more since the last such line)", said, last.omitted, fields)
end

---An access log besides the listener's. In a configuration it must be named by an `access_log` key.
---@param path string
---@param format? "text"|"json"
---@return tw.LogFile
function log.open_access(path, format) return require("tidewheel.log.access").open(path, format) end

---@param message string
function log.debug(message, ...) log.write("debug", message, ...) end

---@param message string
function log.info(message, ...) log.write("info", message, ...) end

---@param message string
function log.warn(message, ...) log.write("warn", message, ...) end

---@param message string
function log.error(message, ...) log.write("error", message, ...) end

return log
