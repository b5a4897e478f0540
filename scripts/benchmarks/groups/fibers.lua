--- The scheduler by itself: beside cqueues, and with 100,000 fibers beside 10,000.
--- And the collector, beside stock Lua's in incremental mode.
local process = require "benchmarks.process"

local WORKLOADS = "scripts/benchmarks/fibers/workloads.lua"
local PAUSES = "scripts/benchmarks/fibers/pauses.lua"
local PATIENCE = 120 -- seconds

---@type bench.Measure
local MEASURE = {
  unit = "us",
  warm_up = function() end,
  sample = function(command, seconds)
    local argv = { table.unpack(command) }
    argv[#argv + 1] = tostring(seconds)
    local child <close> = process.spawn(process.SERVER_CORE, argv)
    local cost = assert(tonumber(child:finish(PATIENCE)))
    return { cost = cost, rate = 1e6 / cost }
  end,
}

---@return bench.Contender
local function contender(name, command)
  setmetatable(command, { __close = function() end })
  return { name = name, start = function() return command end }
end

local function tidewheel(name, workload, fibers)
  return contender(name, { "build/tidewheel", "run", WORKLOADS, "tidewheel", workload, fibers })
end

---@type bench.Case[]
local cases = {}

---@param ratio? number # the target beside cqueues, which has only some of these
local function add(workload, title, ratio)
  local cqueues = ratio
    and contender("cqueues", { "lua5.4", WORKLOADS, "cqueues", workload, "10000" })
  table.insert(cases, {
    name = "fiber." .. workload,
    title = workload == "backlog" and title or title .. ", with 10,000 fibers",
    contenders = { tidewheel("Tidewheel", workload, "10000"), cqueues },
    measure = MEASURE,
    ratios = { cqueues = ratio },
  })
end

local function add_with_many(workload, title, ratio)
  add(workload, title, ratio)
  table.insert(cases, {
    name = "flat." .. workload,
    title = title .. ", with 100,000 fibers",
    contenders = {
      tidewheel("Tidewheel", workload, "100000"),
      tidewheel("with 10,000", workload, "10000"),
    },
    measure = MEASURE,
  })
end

add_with_many("spawn", "Spawn a fiber and end it", 2)
add_with_many("switch", "Switch fibers", 3)
add_with_many("timer", "Wait for a timer", 3)
add_with_many("channel", "Pass a value through a channel")
add_with_many("nursery", "Spawn a nursery's child and end it")
add("timeout", "Switch inside with_timeout")
add("backlog", "Pass a value through a full buffer")
add("mutex", "Wait for a mutex and switch")
add("select", "Select between two channels")
add("cancel", "Spawn, park and cancel a fiber")

---The script runs for as long as it needs, whatever the round's length.
local function add_pause(name, title, writes)
  table.insert(cases, {
    name = "fiber." .. name,
    title = title,
    contenders = {
      contender("Tidewheel", { "build/tidewheel", "run", PAUSES, writes }),
      contender("stock Lua", { "lua5.4", PAUSES, writes }),
    },
    measure = MEASURE,
  })
end

add_pause("pause", "The collector's longest pause, with 200 MB live", "0")
add_pause("pause_writes", "The collector's longest pause, with 200 MB live and changing", "6")

return cases
