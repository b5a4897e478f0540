--- The metrics that every worker has. Each is read only when someone asks for it.
local Gate = require "tidewheel.internal.sync.gate"
local access_log = require "tidewheel.log.access"
local core = require "tidewheel.core"
local counters = require "tidewheel.core.counters"
local instruments = require "tidewheel.metrics.instruments"
local log = require "tidewheel.log"
local process = require "tidewheel.core.process"
local stall = require "tidewheel.core.stall"

local function single(kind, name, help, read)
  instruments.declare(kind, name, help, { collect = function(metric) metric.value = read() end })
end

local function counter_by(label, name, help, read)
  local function collect(metric)
    for value, count in pairs(read()) do
      metric:with(value).value = count
    end
  end
  instruments.declare("counter", name, help, { labels = { label }, collect = collect })
end

local function resident_bytes() return process.resident_bytes(process.id()) or 0 end

local function dropped_lines()
  local counts = { stderr = log.dropped() }
  for path, file in pairs(access_log.in_use) do
    counts[path] = file:dropped()
  end
  return counts
end

local function refusals()
  local counts = { worker = core.refusals() }
  for name, count in pairs(Gate.refusals) do
    counts[name] = (counts[name] or 0) + count
  end
  return counts
end

for name, help in pairs {
  connections = "Open connections.",
  fibers = "Fibers that have not ended.",
  timers = "Running timers.",
  spool_bytes = "Unsent output on disk.",
  buffer_bytes = "Input and output in memory.",
} do
  single("gauge", "tidewheel_" .. name, help, function() return core.stats()[name] end)
end

single("gauge", "tidewheel_workers", "Workers, those that drain included.", function() return 1 end)
single(
  "gauge",
  "tidewheel_lua_heap_bytes",
  "Lua's heap.",
  function() return (collectgarbage "count" or 0) * 1024 end
)
single("gauge", "process_resident_memory_bytes", "Resident memory of the workers.", resident_bytes)
single("counter", "process_cpu_seconds_total", "CPU time of the workers.", os.clock)
single(
  "counter",
  "tidewheel_connections_accepted_total",
  "Accepted connections.",
  function() return counters().accepted end
)

instruments.declare("histogram", "tidewheel_loop_lag_seconds", "Length of each turn of the loop.", {
  buckets = select(3, stall.lag()),
  collect = function(metric)
    metric.value, metric.counts = stall.lag()
  end,
})

counter_by("queue", "tidewheel_shed_requests_total", "Requests refused for overload.", refusals)

counter_by(
  "log",
  "tidewheel_log_dropped_lines_total",
  "Lines that a log could not take.",
  dropped_lines
)
