--- NNTP on a million articles, beside the same work on 10,000.
local archives = require "benchmarks.archives"
local corpus = require "benchmarks.corpus"
local load = require "benchmarks.load"
local news = require "benchmarks.news"
local process = require "benchmarks.process"
local uv = require "luv"

local WITHIN_TWICE = { [news.AT_10000.name] = 0.5 }
local WHOLE_OVERVIEW = { request = "OVER 1-", status = "224", lines = 1000000, connections = 1 }
local DATE = { request = "DATE", status = "111", connections = 1 }

---@type bench.Case[]
local cases = {}

local function add(name, title, contenders, measure)
  cases[#cases + 1] = {
    name = "million." .. name,
    title = title .. ", of a million",
    contenders = contenders,
    measure = measure,
    ratios = WITHIN_TWICE,
    on_request = true,
  }
  return cases[#cases]
end

for _, case in ipairs(news.READING) do
  local name, title, work = table.unpack(case)
  add(name, title, { news.MILLION, news.AT_10000 }, news.measure(work))
end

local function import_more() return archives.extend(archives.million()) end
add("import", ("Import, each of %d more messages"):format(corpus.COUNT), {
  archives.importer("Tidewheel", import_more),
  archives.importer(news.AT_10000.name, archives.tidewheel),
}, archives.IMPORT_COST)

---Runs `probe` while one client reads the whole overview again and again, and another never does.
local function under_load(server, seconds, probe)
  local stalled = uv.new_tcp()
  local _guard <close> = setmetatable({}, { __close = function() stalled:close() end })
  stalled:connect(
    "127.0.0.1",
    server.port,
    function() stalled:write(news.OPENING .. "\r\nOVER 1-\r\n") end
  )
  local workload = news.workload(WHOLE_OVERVIEW, 0)
  local reader <close> = load.start_loadgen("repeat", server.port, workload, seconds + 0.5)
  process.sleep(0.2)
  local result = probe()
  reader:finish(load.GRACE)
  return result
end

local function ask_date(server, seconds)
  return load.loadgen(server.port, news.workload(DATE, 0), seconds)
end

add("fairness", "p99 of DATE while one client stalls and one races in OVER", { news.MILLION }, {
  unit = "us",
  warm_up = function(server) ask_date(server, 0) end,
  sample = function(server, seconds)
    return {
      cost = under_load(server, seconds, function() return ask_date(server, seconds) end).p99_us,
    }
  end,
}).at_most =
  10000

add("memory", "The server's memory after OVER and ARTICLE", { news.MILLION }, {
  unit = "bytes",
  once = true,
  warm_up = function() end,
  sample = function(server, seconds)
    local articles = news.workload(news.READING[1][3], server.count)
    under_load(server, seconds, function() return load.loadgen(server.port, articles, seconds) end)
    return { cost = server:resident_bytes() }
  end,
})

return cases
