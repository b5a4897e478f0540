--- The settings at the top of a configuration file.
local common = require "tidewheel.options"
local limits = require "tidewheel.internal.net.limits"
local schema = require "tidewheel.schema"

local duration, path = schema.duration, schema.path

local options = {}

local function not_empty(list) return list[1] and list, "must list at least one server" end

---A bare number is milliseconds or bytes, and one that was meant as seconds or MiB would let no
---worker live.
local function at_least(least, shown, example)
  local complaint = ('must be at least %s; write its unit, as in "%s"'):format(shown, example)
  return function(value)
    if value == false or value >= least then return value end
    return nil, complaint
  end
end

local LIVABLE = at_least(100, "100 ms", "30s")
local TICK = at_least(10, "10 ms", "5s")

---An access log takes these two names for the streams, so they must not quietly become files.
local function log_path(name)
  if name == "stdout" then return nil, 'must be a file or "stderr"' end
  return name ~= "stderr" and name
end

---@type tw.Fields
options.KNOWN = schema.merge(limits.WORKER, {
  servers = schema.list {
    "What to serve: see [servers](#servers)",
    of = schema.table(),
    check = not_empty,
    required = true,
  },
  limits = schema.table "[Limits](#limits) for every server that has them and sets no other",

  workers = schema.either {
    'Processes that serve; `"auto"` starts one for each core',
    of = { schema.integer { min = 1, max = 1024 }, schema.choice { of = { "auto" } } },
    default = 1,
    mistaken = { "worker_processes" },
  },
  control = path "A Unix socket for `repl`, `status`, `reload` and `stop`",
  pid_file = path { "Holds the master's process id", mistaken = { "pid" } },
  user = schema.string "Workers run as this user once the sockets are bound",
  group = schema.string { "Workers run as this group", shown = "the user's" },
  max_memory = schema.size {
    "A worker's [Lua heap](deploy.md#memory), from 1 MiB; `false` for no limit",
    shown = "a share of the memory",
    check = at_least(1 << 20, "1 MiB", "512MiB"),
  },
  shared = require("tidewheel.shared.settings").SHARED,

  access_log = path "For every server that names no other and does not say `false`",
  access_log_format = schema.derive(common.LISTEN.access_log_format, { "Likewise for its form" }),
  metrics = schema.derive(common.ADDRESS, {
    "An address at which to serve the [metrics](observing.md#metrics)",
  }),
  log_file = path {
    "Where the log goes",
    shown = "standard error",
    mistaken = { "error_log" },
    check = log_path,
  },
  log_level = schema.choice {
    "The least that is logged",
    of = { "debug", "info", "warn", "error" },
    default = "info",
  },
  log_format = schema.choice {
    "The form of the log's lines",
    of = { "text", "json" },
    default = "text",
  },

  start_timeout = duration { "For a new worker to be ready", default = "15s", check = LIVABLE },
  stop_delay = duration {
    "Before a stop, serve on this long and [fail health checks](cluster.md#health)",
    usual = "10s",
  },
  stop_timeout = duration { "For connections to finish when the server stops", default = "30s" },
  drain_timeout = duration { "For old workers to finish after a reload", default = "1h" },
  hang_timeout = duration {
    "A worker that is silent this long is replaced",
    default = "30s",
    check = LIVABLE,
  },
  blocked_warning = duration {
    "A call that [blocks the loop](deploy.md#calls-that-block) this long is logged",
    default = "500ms",
    check = TICK,
  },
  runaway_warning = duration {
    "Lua that runs this long has its stack logged",
    default = "1s",
    check = TICK,
  },
  runaway_timeout = duration { "Lua that runs this long is stopped", default = "5s", check = TICK },
})

---Gives the settings with their defaults, in milliseconds and bytes. Raises on a mistake.
---@param settings table
---@return table
function options.resolve(settings)
  local resolved = schema.check(schema.record { fields = options.KNOWN }, settings)
  if settings.max_memory == false then resolved.max_memory = false end -- nil is the default limit
  return resolved
end

return options
