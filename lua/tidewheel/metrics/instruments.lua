--- Counters, gauges and histograms. Updating one only changes a table of this process.
local core = require "tidewheel.core"
local log = require "tidewheel.log"
local schema = require "tidewheel.schema"

local MAX_SERIES = 10000 -- of one metric, since a label may come from a client
local MAX_LABEL = 1024 -- bytes, likewise
local BUCKETS = { 0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10 }

local instruments = {}

---@class tw.MetricOptions
---@field labels? string[]
---@field buckets? number[] # a histogram's upper bounds, rising
---@field combine? "latest"|"sum"|"max"|"min" # of a gauge's values in the workers
---@field collect? fun(metric: any) # updates the metric just before it is read

---A metric without labels is its own only series.
---@class tw.Metric: tw.MetricOptions
---@field name string
---@field help string
---@field kind "counter"|"gauge"|"histogram"
---@field series table<string, tw.Metric> # by the text of their labels
---@field value number
---@field base? number # what a gauge was last set to
---@field set_at? number # and when
---@field counts integer[] # a histogram's, for each bucket and then for the rest
---@field package by_value table # a level of tables for each label
---@field package size integer # of by_value
---@field package class table
---@field package overflow? tw.Metric

---@type table<string, tw.Metric>
instruments.all = {}

---@class tw.Counter: tw.Metric
---@field with fun(self: tw.Counter, ...: any): tw.Counter
local Counter = { __name = "tw.Counter" }

---@param amount? number # 1
function Counter:add(amount)
  amount = amount or 1
  if amount < 0 or amount ~= amount then error("a counter can only go up", 2) end
  self.value = self.value + amount
end

---@class tw.Gauge: tw.Metric
---@field with fun(self: tw.Gauge, ...: any): tw.Gauge
local Gauge = { __name = "tw.Gauge" }

---@param amount? number # 1; it may be negative
function Gauge:add(amount) self.value = self.value + (amount or 1) end

---@param value number
function Gauge:set(value)
  self.value = value + 0
  self.base, self.set_at = self.value, core.now()
end

---@class tw.Histogram: tw.Metric
---@field with fun(self: tw.Histogram, ...: any): tw.Histogram
---@field buckets number[]
local Histogram = { __name = "tw.Histogram" }

---@param value number
function Histogram:observe(value)
  if value ~= value then error("a histogram cannot observe NaN", 2) end
  local buckets, counts, i = self.buckets, self.counts, 1
  while buckets[i] and value > buckets[i] do
    i = i + 1
  end
  self.value, counts[i] = self.value + value, (counts[i] or 0) + 1
end

---@type table<string, table>
local CLASSES = { counter = Counter, gauge = Gauge, histogram = Histogram }
for _, class in pairs(CLASSES) do
  class.__index = class
end

local ESCAPES = { ["\\"] = "\\\\", ['"'] = '\\"', ["\n"] = "\\n" }

local function hex(byte) return ("\\x%02x"):format(byte:byte()) end

---One byte of bad UTF-8 would make Prometheus refuse the whole page.
local function label_text(names, values)
  local parts = {}
  for i, name in ipairs(names) do
    local text = tostring(values[i]):gsub("[\0-\9\11-\31\127]", hex)
    if not utf8.len(text) then text = text:gsub("[\128-\255]", hex) end
    parts[i] = ('%s="%s"'):format(name, (text:gsub('[\\"\n]', ESCAPES)))
  end
  return table.concat(parts, ",")
end

---@param metric tw.Metric
local function series_for(metric, values)
  local text = label_text(metric.labels, values)
  metric.series[text] = metric.series[text]
    or setmetatable({ value = 0, buckets = metric.buckets, counts = {} }, metric.class)
  return metric.series[text]
end

local OVERFLOW = setmetatable({}, { __index = function() return "overflow" end })

---@param metric tw.Metric
local function overflow_of(metric, why)
  if not metric.overflow then
    log.warn('%s has %s; further ones are counted as "overflow"', metric.name, why)
    metric.overflow = series_for(metric, OVERFLOW)
  end
  return metric.overflow
end

local CROWDED, LONG = MAX_SERIES .. " series", ("a label of over %d bytes"):format(MAX_LABEL)

---@param metric tw.Metric
local function add_series(metric, ...)
  local values, count, is_long = { ... }, #metric.labels, false
  for i = 1, math.max(count, select("#", ...)) do
    if values[i] == nil or values[i] ~= values[i] or i > count then
      local names = table.concat(metric.labels, ", ")
      error(("%s takes a value for each of: %s"):format(metric.name, names), 3)
    end
    is_long = is_long or type(values[i]) == "string" and #values[i] > MAX_LABEL
  end
  if is_long or metric.size == MAX_SERIES then
    return overflow_of(metric, is_long and LONG or CROWDED)
  end
  metric.size = metric.size + 1
  local level = metric.by_value
  for i = 1, count - 1 do
    level[values[i]] = level[values[i]] or {}
    level = level[values[i]]
  end
  level[values[count]] = series_for(metric, values)
  return level[values[count]]
end

---The series with these label values.
---@param metric tw.Metric
local function with(metric, ...)
  local count = select("#", ...)
  local found = count == #metric.labels and metric.by_value[(...)]
  for i = 2, count do
    found = found and found[(select(i, ...))]
  end
  return found or add_series(metric, ...)
end

local Labelled = { __name = "tw.Metric", __index = { with = with } }
for _, method in ipairs { "add", "set", "observe" } do
  Labelled.__index[method] = function(metric)
    error(("%s has labels: choose a series with :with(...)"):format(metric.name), 2)
  end
end

local function label_name(name)
  local fits = name:find "^[%a_][%w_]*$" and not name:find "^__" and name ~= "le"
  return fits and name or nil, "is not a label's name"
end

local function distinct(names)
  local seen = {}
  for _, name in ipairs(names) do
    if seen[name] then return nil, "has " .. name .. " twice" end
    seen[name] = true
  end
  return names
end

local function rising(bounds)
  if bounds[#bounds] == math.huge then bounds[#bounds] = nil end -- that bucket is always there
  for i = 2, #bounds do
    if bounds[i] <= bounds[i - 1] then return nil, "must rise" end
  end
  return bounds
end

local OPTIONS = schema.record {
  default = {},
  fields = {
    labels = schema.list {
      of = schema.string { check = label_name },
      check = distinct,
      default = {},
    },
    buckets = schema.list { of = schema.number(), check = rising, default = BUCKETS },
    combine = schema.choice { of = { "latest", "sum", "max", "min" }, default = "latest" },
    collect = schema.any(),
  },
}

local function shape(metric)
  return ("%s %s %s %s"):format(
    metric.kind,
    metric.combine,
    table.concat(metric.labels, ","),
    table.concat(metric.buckets, ",")
  )
end

---A histogram's series have its name with a suffix, and so can collide with another metric.
local function clashes(name, kind)
  for _, suffix in ipairs { "_bucket", "_sum", "_count" } do
    local stem = instruments.all[name:match("^(.*)" .. suffix .. "$")]
    if stem and stem.kind == "histogram" then return true end
    if kind == "histogram" and instruments.all[name .. suffix] then return true end
  end
end

---Declaring a metric again gives the same one, so a module may be loaded twice.
---@param kind "counter"|"gauge"|"histogram"
---@param name string
---@param help? string
---@param options? tw.MetricOptions
---@return any
function instruments.declare(kind, name, help, options)
  if type(name) ~= "string" or not name:find "^[%a_:][%w_:]*$" then
    error(("%s is not a metric's name"):format(schema.show(name)), 2)
  end
  local metric = schema.check(OPTIONS, options, name)
  metric.name, metric.kind, metric.class = name, kind, CLASSES[kind]
  metric.help = schema.check(schema.string { default = name }, help, "the help of " .. name)
  local earlier = instruments.all[name]
  if earlier and shape(earlier) == shape(metric) then
    earlier.collect = metric.collect or earlier.collect
    return earlier
  end
  if earlier or clashes(name, kind) then error(name .. " is already another metric's name", 2) end

  instruments.all[name] = metric
  if metric.labels[1] then
    metric.series, metric.by_value, metric.size = {}, {}, 0
    return setmetatable(metric, Labelled)
  end
  metric.series, metric.value, metric.counts = { [""] = metric }, 0, {}
  return setmetatable(metric, metric.class)
end

return instruments
