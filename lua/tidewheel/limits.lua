--- Every connection's limits and the worker's, with their defaults.
local core = require "tidewheel.core"
local units = require "tidewheel.units"

local limits = {}

---@alias tw.Limits table<string, number|string|false>

---A protocol's `limits` may change these and add its own. The name gives the kind: `_timeout` is
---a duration, and a default that is a bare number is a count.
---@type tw.Limits
limits.DEFAULTS = {
  max_line = "64KiB", -- what read_line takes unless told otherwise
  max_skip = "1MiB", -- how much of a longer line is discarded before giving up
  memory_buffer = "64KiB", -- unsent output kept in memory
  max_spool = "64MiB", -- and on disk, before the writer waits
  max_per_address = false, -- connections from one IP address
  idle_timeout = "10m", -- no traffic either way
  first_timeout = false, -- from accept to the first complete read, TLS included
  line_timeout = "60s", -- to finish a line that has begun
  handshake_timeout = "15s",
  send_timeout = "60s", -- output waits and the peer takes none
  linger_timeout = "5s", -- for the peer to close after we have
}

local function parser_for(name, default)
  if name:find "_timeout$" then return units.duration end
  return type(default) == "string" and units.size or units.count
end

---@param name string
local function parse(parser, name, value)
  local parsed, expected = parser(value)
  if parsed == nil then error(("%s must be %s, not %s"):format(name, expected, value), 0) end
  return parsed
end

---Merges the defaults, a protocol's and the user's, as numbers. Raises on a mistake.
---@param declared? tw.Limits # the protocol's
---@param chosen? tw.Limits
---@return table<string, number|false>
function limits.resolve(declared, chosen)
  local resolved, parsers = {}, {}
  for _, defaults in ipairs { limits.DEFAULTS, declared or {} } do
    for name, default in pairs(defaults) do
      parsers[name] = parsers[name] or parser_for(name, default)
      resolved[name] = parse(parsers[name], "limits." .. name, default)
    end
  end
  for name, value in pairs(chosen or {}) do
    if not parsers[name] then error(("limits.%s is not a limit"):format(name), 0) end
    resolved[name] = parse(parsers[name], "limits." .. name, value)
  end
  return resolved
end

local SETTERS = {
  spool_dir = function(path) assert(core.set_spool_dir(path)) end,
  max_total_spool = function(size)
    core.set_max_total_spool(parse(units.size, "max_total_spool", size))
  end,
  max_connections = function(count)
    core.set_max_connections(parse(units.count, "max_connections", count) or 0)
  end,
}

---@class tw.Settings
---@field spool_dir? string # /var/tmp; not a tmpfs, which is memory after all
---@field max_total_spool? integer|string # 1 GiB; past it, the longest-stalled client is dropped
---@field max_connections? integer|false # the descriptor limit, less a reserve

---Changes the settings that all of this process's connections share.
---@param settings tw.Settings
function limits.configure(settings)
  for name, value in pairs(settings) do
    if not SETTERS[name] then error(("%s is not a setting"):format(name), 2) end
    SETTERS[name](value)
  end
end

return limits
