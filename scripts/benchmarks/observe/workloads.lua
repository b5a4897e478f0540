--- Usage: tidewheel run workloads.lua NAME. Prints the process's CPU microseconds for one call.
local log = require "tidewheel.log"
local metrics = require "tidewheel.metrics"
local tw = require "tidewheel"

local SECONDS, SERIES = 0.3, 5000

local LABELS = { labels = { "route", "status" } }
local counter = metrics.counter("requests_total", "Requests.", LABELS)
local histogram = metrics.histogram("request_seconds", "Their time.", LABELS)

local function message() log.info("user %s fetched %d articles from %s", "keeper", 12, "demo.talk") end

local function fill()
  for i = 1, SERIES do
    counter:with("/route/" .. i, 200):add(i)
    histogram:with("/route/" .. i, 200):observe(i / SERIES)
  end
end

---Each prepares, and gives the call and how many to make between looks at the clock.
local workloads = {}

function workloads.text() return message, 1000 end

function workloads.json()
  log.format = "json"
  return message, 1000
end

function workloads.unwanted()
  log.level = "warn"
  return message, 1000
end

function workloads.count()
  fill()
  return function() counter:with("/route/77", 200):add() end, 1000
end

function workloads.observe()
  fill()
  return function() histogram:with("/route/77", 200):observe(0.2) end, 1000
end

function workloads.scrape()
  fill()
  return metrics.render, 1
end

tw.run(function(name)
  local call, batch = workloads[name]()
  local began, calls = os.clock(), 0
  repeat
    for _ = 1, batch do
      call()
    end
    calls = calls + batch
  until os.clock() - began > SECONDS
  log.flush()
  assert(log.dropped() == 0, "lines were dropped")
  print((os.clock() - began) * 1e6 / calls)
end, ...)
