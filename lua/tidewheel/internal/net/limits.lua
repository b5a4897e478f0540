--- Every connection's limits and the worker's, with their defaults.
local core = require "tidewheel.core"
local schema = require "tidewheel.schema"
local spelling = require "tidewheel.schema.spelling"

local count, duration, size = schema.count, schema.duration, schema.size

local limits = {}

---@alias tw.Limits table<string, number|string|false|tw.Rule>

---@type tw.Fields
limits.CONNECTION = {
  max_line = size { "What `read_line` takes unless told otherwise", default = "64KiB" },
  max_frame = size { "What `read_frame` takes unless told otherwise", default = "1MiB" },
  max_skip = size { "How much of a longer line is discarded before giving up", default = "1MiB" },
  memory_buffer = size { "Unsent output kept in memory", default = "64KiB" },
  max_spool = size { "Unsent output kept on disk, before the writer waits", default = "64MiB" },
  max_per_address = count { "Connections from one IP address to one worker", default = false },
  idle_timeout = duration { "With no traffic either way", default = "10m" },
  first_timeout = duration { "From accept to the first read, TLS included", default = false },
  line_timeout = duration { "To finish a line, frame or `read(n)` that has begun", default = "60s" },
  handshake_timeout = duration { "For the TLS handshake", default = "15s" },
  send_timeout = duration { "Output waits and the peer takes none", default = "60s" },
  linger_timeout = duration { "For the peer to close after we have", default = "5s" },
}

---@type tw.Fields
limits.WORKER = {
  spool_dir = schema.path {
    "Where unsent output goes. Not a tmpfs, which is memory after all",
    shown = "`/var/tmp`",
  },
  max_total_spool = size {
    "A worker's unsent output on disk. Past it, the longest-stalled client is dropped",
    shown = '`"1GiB"`',
  },
  max_connections = count {
    "Clients that one worker has accepted; more wait. Outgoing connections do not count",
    shown = "the descriptor limit, less a reserve",
  },
  max_queue_time = duration {
    "An [overloaded](overload.md) worker refuses requests that have waited this long",
    check = function(ms)
      if ms ~= 0 then return ms end
      return nil, "cannot be 0 (use false to refuse nothing)"
    end,
    usual = 500,
    shown = '`"500ms"`',
  },
  max_children = count { "Child processes of one worker; more wait their turn", shown = "`32`" },
  offload_threads = schema.integer {
    "The most that one worker starts for `tw.offload`",
    min = 1,
    max = 1024,
    shown = "`4`",
  },
}

---A new limit may be declared by its default alone. Then `_timeout` ends a duration's name, and a
---bare number is a count.
local function rule_for(name, default)
  for known in pairs(limits.CONNECTION) do
    local likely, _, edits = spelling.nearest(name, { [known] = known })
    if likely and edits <= 1 then
      local text = "limits.%s is unknown%s; if it is the protocol's own, declare it with a rule"
      error(text:format(name, spelling.hint(likely)), 0)
    end
  end
  if name:find "_timeout$" then return duration() end
  return type(default) == "string" and size() or count()
end

---The limits of a protocol's connections.
---@param declared? tw.Limits # the protocol's: rules, or other defaults
---@return tw.Fields
function limits.fields(declared)
  local fields = schema.merge(limits.CONNECTION)
  for name, rule in pairs(declared or {}) do
    if not schema.is_rule(rule) then
      rule = schema.derive(fields[name] or rule_for(name, rule), { default = rule })
    end
    fields[name] = rule --[[@as tw.Rule]]
  end
  return fields
end

---Merges the defaults, a protocol's and the user's, as numbers. Raises on a mistake.
---@param declared? tw.Limits # the protocol's
---@param chosen? tw.Limits
---@return table<string, number|false>
function limits.resolve(declared, chosen)
  return schema.check(schema.record { fields = limits.fields(declared) }, chosen or {}, "limits")
end

---@class tw.Settings
---@field spool_dir? string
---@field max_total_spool? integer|string
---@field max_connections? integer|false
---@field max_queue_time? number|string|false
---@field max_children? integer|false
---@field offload_threads? integer

---Changes the settings that all of this process's connections share.
---@param settings tw.Settings
function limits.configure(settings)
  local new = schema.check(schema.record { fields = limits.WORKER, required = true }, settings)
  if new.spool_dir then
    local ok, problem = core.set_spool_dir(new.spool_dir)
    if not ok then error("spool_dir: " .. problem, 0) end
  end
  if new.max_total_spool then core.set_max_total_spool(new.max_total_spool) end
  if new.max_connections ~= nil then core.set_max_connections(new.max_connections or 0) end
  if new.max_queue_time ~= nil then core.set_max_queue_time(new.max_queue_time or nil) end
  if new.max_children ~= nil then
    require("tidewheel.internal.system.child").set_cap(new.max_children)
  end
  if new.offload_threads then require("tidewheel.core.offload").set_threads(new.offload_threads) end
end

return limits
