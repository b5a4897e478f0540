--- Prometheus metrics. Under `tidewheel serve`, what is shown covers all the workers.
local exposition = require "tidewheel.metrics.exposition"
local instruments = require "tidewheel.metrics.instruments"
local supervisor = require "tidewheel.internal.system.supervisor"
require "tidewheel.metrics.built_in"
require "tidewheel.metrics.master"

local metrics = {}

supervisor.tally = exposition.samples

---@param name string # by convention it ends in `_total`
---@param help? string
---@param options? tw.MetricOptions
---@return tw.Counter
function metrics.counter(name, help, options)
  return instruments.declare("counter", name, help, options)
end

---@param name string
---@param help? string
---@param options? tw.MetricOptions
---@return tw.Gauge
function metrics.gauge(name, help, options) return instruments.declare("gauge", name, help, options) end

---@param name string
---@param help? string
---@param options? tw.MetricOptions
---@return tw.Histogram
function metrics.histogram(name, help, options)
  return instruments.declare("histogram", name, help, options)
end

---Every metric, in Prometheus's text format.
---@async
---@return string
function metrics.render() return exposition.render(supervisor.totals()) end

---An HTTP app that serves them.
---@async
---@return integer status
---@return tw.Headers headers
---@return string body
function metrics.app()
  return 200, { ["content-type"] = "text/plain; version=0.0.4; charset=utf-8" }, metrics.render()
end

return metrics
