--- The log. Control characters are escaped, so a client's bytes cannot forge or hide a line.

---@alias tw.LogLevel "debug"|"info"|"warn"|"error"

---@class tw.Log
---@field level tw.LogLevel # the least that is written
---@field format "text"|"json"
---@field sink fun(level: tw.LogLevel, message: string)
local log = { level = "info", format = "text" }

log.RANKS = { debug = 1, info = 2, warn = 3, error = 4 }

---A message's further lines, such as a traceback, are indented.
local function escape(byte)
  if byte == "\n" then return "\n  " end
  return byte == "\t" and byte or ("\\x%02x"):format(byte:byte())
end

function log.sink(level, message)
  local time = os.date "!%Y-%m-%dT%H:%M:%SZ"
  io.stderr:write(("%s %s %s\n"):format(time, level, (message:gsub("%c", escape))))
end

---With further arguments, `message` is a format for them.
---@param level tw.LogLevel
---@param message string
---@param ... any
function log.write(level, message, ...)
  if log.RANKS[level] < log.RANKS[log.level] then return end
  log.sink(level, select("#", ...) > 0 and message:format(...) or tostring(message))
end

---@param message string
function log.debug(message, ...) log.write("debug", message, ...) end

---@param message string
function log.info(message, ...) log.write("info", message, ...) end

---@param message string
function log.warn(message, ...) log.write("warn", message, ...) end

---@param message string
function log.error(message, ...) log.write("error", message, ...) end

return log
