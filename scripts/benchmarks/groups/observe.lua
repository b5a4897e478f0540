--- The log and the metrics. The log goes to a file, and its thread's time is counted.
local files = require "benchmarks.files"
local process = require "benchmarks.process"

local RUN = 'exec build/tidewheel run scripts/benchmarks/observe/workloads.lua "$0" 2>"$1"'
local PATIENCE = 60 -- seconds

local function case(name, title)
  local argv = { "sh", "-c", RUN, name, files.SCRATCH .. "/messages.log" }
  local function start()
    return setmetatable({}, { __close = function() end })
  end
  local function sample()
    local child <close> = process.spawn(process.SERVER_CORE, argv)
    return { cost = assert(tonumber(child:finish(PATIENCE))) }
  end
  return {
    name = "observe." .. name,
    title = title,
    contenders = { { name = "Tidewheel", start = start } },
    measure = { unit = "us", warm_up = function() end, sample = sample },
  }
end

---@type bench.Case[]
return {
  case("text", "A log message with three values, in a flood"),
  case("json", "A log message as JSON, in a flood"),
  case("unwanted", "A log message below the log's level"),
  case("count", "Adding to a counter with two labels"),
  case("observe", "Observing in a histogram with two labels"),
  case("scrape", "A metrics page of 5,000 counters and 5,000 histograms"),
}
