--- The scheduler by itself: beside cqueues, and with 100,000 fibers beside 10,000.
local process = require "benchmarks.process"

local WORKLOADS = "scripts/benchmarks/fibers/workloads.lua"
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
    title = title .. ", with 10,000 fibers",
    contenders = { tidewheel("Tidewheel", workload, "10000"), cqueues },
    measure = MEASURE,
    ratios = { cqueues = ratio },
  })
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

add("spawn", "Spawn a fiber and end it", 2)
add("switch", "Switch fibers", 3)
add("timer", "Wait for a timer", 3)
add("channel", "Pass a value through a channel")
add("nursery", "Spawn a nursery's child and end it")
add("timeout", "Switch inside with_timeout")

return cases
