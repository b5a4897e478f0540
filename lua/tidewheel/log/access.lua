--- The access logs that listeners name. Each file is opened once, and stays open.
local files = require "tidewheel.core.log"
local log = require "tidewheel.log"
local variables = require "tidewheel.schema.variables"

local access_log = {}

local descriptors = { stdout = 1, stderr = 2 }

---@type table<string, tw.LogFile>
access_log.in_use = {}

---Opens a log ahead of its use, and in another way: a worker has the master do it.
---@param path string
---@param open fun(path: string): integer?, string?
function access_log.open_with(path, open)
  if descriptors[path] then return end
  local fd, problem = open(path)
  descriptors[path] = fd or error("access_log: " .. problem, 0)
end

---Opens in that way each log that a server's options name, at any depth.
---@param options table
---@param open fun(path: string): integer?, string?
---@param seen? table<table, true>
function access_log.open_all(options, open, seen)
  seen = seen or {}
  seen[options] = true
  for key, value in pairs(options) do
    if key == "access_log" and type(value) == "string" and not variables.find(value) then
      access_log.open_with(value, open)
    elseif type(value) == "table" and not getmetatable(value) and not seen[value] then
      access_log.open_all(value, open, seen)
    end
  end
end

---Raises if the file cannot be opened.
---@param path string # or "stdout" or "stderr"
---@param format? "text"|"json" # the log's own
---@return tw.LogFile
function access_log.open(path, format)
  access_log.open_with(path, require("tidewheel.core.daemon").open_log)
  access_log.in_use[path] = files.file(descriptors[path], path, (format or log.format) == "json")
  return access_log.in_use[path]
end

return access_log
