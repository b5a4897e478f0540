--- From instruments to flat samples that add up across workers, and from those to Prometheus's
--- text format, version 0.0.4.
local errors = require "tidewheel.errors"
local files = require "tidewheel.core.log"
local instruments = require "tidewheel.metrics.instruments"

local exposition = {}

---A sample's key says all that is needed to show it, as the worker that shows it may be running
---newer code. A histogram's `part` is a bound or "sum". Its buckets are not cumulative here, so
---they still add up when a reload has changed the bounds.
local function key_of(metric, labels, part)
  return table.concat({ metric.name, metric.kind, labels, part }, "\n")
end

local SPECIAL = { [math.huge] = "+Inf", [-math.huge] = "-Inf" }

local function number_text(value)
  if value ~= value then return "NaN" end
  local short = SPECIAL[value] or tostring(math.tointeger(value) or value):gsub(",", ".")
  if SPECIAL[value] or tonumber(short) == value then return short end
  return (("%.17g"):format(value):gsub(",", ".")) -- the comma is some locales'
end

local function add_samples(samples, metric)
  for labels, series in pairs(metric.series) do
    local is_histogram = metric.kind == "histogram"
    samples[key_of(metric, labels, is_histogram and "sum" or "")] = series.value
    for i = 1, is_histogram and #metric.buckets + 1 or 0 do
      local bound = number_text(metric.buckets[i] or math.huge)
      samples[key_of(metric, labels, bound)] = series.counts[i] or 0
    end
  end
end

---This process's samples.
---@return table<string, number> counters
---@return table<string, number> gauges
function exposition.samples()
  local counters, gauges, metrics = {}, {}, {}
  for _, metric in pairs(instruments.all) do -- apart, since a collector may declare another
    metrics[#metrics + 1] = metric
  end
  for _, metric in ipairs(metrics) do
    if metric.collect then
      local ok, err = xpcall(metric.collect, errors.trace, metric)
      if not ok then errors.report(err, errors.traceback(), nil, "collecting " .. metric.name) end
    end
    add_samples(metric.kind == "gauge" and gauges or counters, metric)
  end
  return counters, gauges
end

local function sorted_keys(map, order)
  local keys = {}
  for key in pairs(map) do
    keys[#keys + 1] = key
  end
  table.sort(keys, order)
  return keys
end

---Of two kinds under one name, the one that is declared here wins.
local function group(families, samples)
  for key, value in pairs(samples) do
    local name, kind, labels, part = key:match "^(.-)\n(.-)\n(.-)\n(.*)$"
    local declared = instruments.all[name]
    local family = families[name] or { kind = declared and declared.kind or kind, series = {} }
    families[name] = family
    if kind == family.kind then
      family.series[labels] = family.series[labels] or {}
      family.series[labels][part] = value
    end
  end
end

local function sample_line(name, labels, value)
  return ("%s%s %s\n"):format(name, labels == "" and "" or "{" .. labels .. "}", number_text(value))
end

local function bound_of(part) return tonumber(part) or part == "-Inf" and -math.huge or math.huge end

local function add_histogram(lines, name, labels, parts)
  local sum, count = parts.sum, 0
  parts.sum = nil
  for _, bound in ipairs(sorted_keys(parts, function(a, b) return bound_of(a) < bound_of(b) end)) do
    count = count + parts[bound]
    local with_bound = ('%s%sle="%s"'):format(labels, labels == "" and "" or ",", bound)
    lines[#lines + 1] = sample_line(name .. "_bucket", with_bound, count)
  end
  lines[#lines + 1] = sample_line(name .. "_sum", labels, sum)
  lines[#lines + 1] = sample_line(name .. "_count", labels, count)
end

local function help_line(metric)
  local text = files.printable((metric.help:gsub("%s+", " "))):gsub("\\", "\\\\")
  return ("# HELP %s %s\n"):format(metric.name, text)
end

---@param counters table<string, number>
---@param gauges table<string, number>
---@return string
function exposition.render(counters, gauges)
  local families, lines = {}, {}
  group(families, counters)
  group(families, gauges)
  for _, name in ipairs(sorted_keys(families)) do
    local family, declared = families[name], instruments.all[name]
    lines[#lines + 1] = declared and help_line(declared) or nil
    lines[#lines + 1] = ("# TYPE %s %s\n"):format(name, family.kind)
    for _, labels in ipairs(sorted_keys(family.series)) do
      if family.kind == "histogram" then
        add_histogram(lines, name, labels, family.series[labels])
      else
        lines[#lines + 1] = sample_line(name, labels, family.series[labels][""])
      end
    end
  end
  return table.concat(lines)
end

return exposition
