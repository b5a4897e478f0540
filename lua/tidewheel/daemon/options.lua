--- The settings that govern the master and its workers, with their defaults.
local units = require "tidewheel.units"

local options = {}

local function text(value)
  if type(value) == "string" and value ~= "" then return value end
  return nil, "a string"
end

local function worker_count(value)
  return value == "auto" and value or units.count(value) or nil, 'a whole number from 1 up, or "auto"'
end

---@type table<string, { parse: (fun(value: any): any, string?), default: any }>
options.KNOWN = {
  workers = { parse = worker_count, default = 1 },
  control = { parse = text },
  pid_file = { parse = text },
  log_file = { parse = text },
  user = { parse = text },
  group = { parse = text },
  start_timeout = { parse = units.duration, default = "15s" },
  stop_timeout = { parse = units.duration, default = "30s" },
  drain_timeout = { parse = units.duration, default = "1h" },
  hang_timeout = { parse = units.duration, default = "30s" },
  runaway_warning = { parse = units.duration, default = "1s" },
  runaway_timeout = { parse = units.duration, default = "5s" },
  max_memory = { parse = units.size },
}

---Replaces each of them in `settings` with its value in milliseconds or bytes, or raises.
---@param settings table
function options.resolve(settings)
  for name, option in pairs(options.KNOWN) do
    local value = settings[name]
    if value == nil then value = option.default end
    if value ~= nil then
      local parsed, expected = option.parse(value)
      if parsed == nil then error(("%s must be %s, not %s"):format(name, expected, value), 0) end
      settings[name] = parsed
    end
  end
end

return options
