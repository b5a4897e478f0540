--- From instruments to samples that add up across workers, and from those to Prometheus's
--- text format, version 0.0.4.
local core = require "tidewheel.core"
local errors = require "tidewheel.internal.fiber.errors"
local files = require "tidewheel.core.log"
local hooks = require "tidewheel.internal.net.hooks"
local instruments = require "tidewheel.metrics.instruments"

local exposition = {}

---A family's key says all that is needed to show it, as the worker that shows it may be running
---newer code. A histogram has a family for each `part`: a bound or "sum". Its buckets are not
---cumulative here, so they still add up when a reload has changed the bounds.
local function key_of(metric, part) return ("%s %s %s"):format(metric.name, metric.kind, part) end

---Outside a fiber there is no loop to give way to.
---@async
local function pace()
  if core.current() then core.pace() end
end

local SPECIAL = { [math.huge] = "+Inf", [-math.huge] = "-Inf" }

local function number_text(value)
  if math.type(value) == "integer" then return value end
  if value ~= value then return "NaN" end
  local short = SPECIAL[value] or tostring(math.tointeger(value) or value):gsub(",", ".")
  if SPECIAL[value] or tonumber(short) == value then return short end
  return (("%.17g"):format(value):gsub(",", ".")) -- the comma is some locales'
end

---Empty buckets are left out.
---@param figures tw.Figures
local function add_samples(figures, metric)
  local values, buckets = {}, {}
  figures[key_of(metric, metric.kind == "histogram" and "sum" or "")] = values
  for i = 1, metric.kind == "histogram" and #metric.buckets + 1 or 0 do
    buckets[i] = {}
    figures[key_of(metric, number_text(metric.buckets[i] or math.huge))] = buckets[i]
  end
  for labels, series in pairs(metric.series) do
    values[labels] = series.value
    for i, count in next, series.counts do
      buckets[i][labels] = count
    end
  end
end

---Says how each series that has been `set` ranks against the same one in other workers. A worker
---that drains runs old code, so what its collectors have only just set is not the latest word.
---@param settings tw.GaugeSettings
local function add_settings(settings, metric)
  local family, is_stale = {}, metric.collect and hooks.is_draining()
  for labels, series in pairs(metric.series) do
    if metric.combine ~= "latest" then
      local value = series.value
      family[labels] = { rank = metric.combine == "max" and value or -value, value = value }
    elseif series.set_at then
      local rank = is_stale and -math.huge or series.set_at
      family[labels] = { rank = rank, value = series.base, lasts = not metric.collect }
    end
  end
  settings[key_of(metric, "")] = next(family) and family
end

local function sorted_keys(map, order)
  local keys = {}
  for key in pairs(map) do
    keys[#keys + 1] = key
  end
  table.sort(keys, order)
  return keys
end

---This process's samples, all of one moment.
---@return tw.Tally
function exposition.samples()
  local tally = { counters = {}, gauges = {}, settings = {} }
  for _, name in ipairs(sorted_keys(instruments.all)) do -- a collector may declare another
    local metric = instruments.all[name]
    if metric.collect then
      local ok, err = xpcall(metric.collect, errors.trace, metric)
      if not ok then errors.report(err, errors.traceback(err), nil, "collecting " .. name) end
    end
    add_samples(metric.kind == "gauge" and tally.gauges or tally.counters, metric)
    if metric.kind == "gauge" and metric.combine ~= "sum" then
      add_settings(tally.settings, metric)
    end
  end
  return tally
end

---Of two kinds under one name, the one that is declared here wins.
---@param figures tw.Figures
local function group(metrics, figures)
  for key, values in pairs(figures) do
    local name, kind, part = key:match "^(%S*) (%S*) (.*)$"
    local declared = instruments.all[name]
    metrics[name] = metrics[name] or { kind = declared and declared.kind or kind, parts = {} }
    if kind == metrics[name].kind then metrics[name].parts[part] = values end
  end
end

local function braced(labels) return labels == "" and " " or "{" .. labels .. "} " end

local function bound_of(part) return tonumber(part) or part == "-Inf" and -math.huge or math.huge end

---@return fun(labels: string, sum: number): string # the lines of one series
local function histogram_writer(name, parts)
  parts.sum = nil
  local bounds = sorted_keys(parts, function(a, b) return bound_of(a) < bound_of(b) end)
  return function(labels, sum)
    local lines, count, own = {}, 0, braced(labels)
    local start = name .. "_bucket{" .. labels .. (labels == "" and 'le="' or ',le="')
    local count_text = "0"
    for i, bound in ipairs(bounds) do
      local more = parts[bound][labels]
      if more then
        count, count_text = count + more, tostring(count + more)
      end
      lines[i] = start .. bound .. '"} ' .. count_text
    end
    lines[#lines + 1] = name .. "_sum" .. own .. number_text(sum)
    lines[#lines + 1] = name .. "_count" .. own .. count_text .. "\n"
    return table.concat(lines, "\n")
  end
end

local function plain_writer(name)
  return function(labels, value) return name .. braced(labels) .. number_text(value) .. "\n" end
end

local function help_line(metric)
  local text = files.printable((metric.help:gsub("%s+", " "))):gsub("\\", "\\\\")
  return ("# HELP %s %s\n"):format(metric.name, text)
end

---@async
---@param tally tw.Tally
---@return string
function exposition.render(tally)
  local metrics, lines = {}, {}
  group(metrics, tally.counters)
  group(metrics, tally.gauges)
  for _, name in ipairs(sorted_keys(metrics)) do
    local kind, parts, declared = metrics[name].kind, metrics[name].parts, instruments.all[name]
    local values = parts.sum or parts[""] or {}
    local write = (kind == "histogram" and histogram_writer or plain_writer)(name, parts)
    lines[#lines + 1] = declared and help_line(declared) or nil
    lines[#lines + 1] = ("# TYPE %s %s\n"):format(name, kind)
    for _, labels in ipairs(sorted_keys(values)) do
      lines[#lines + 1] = write(labels, values[labels])
      pace()
    end
  end
  return table.concat(lines)
end

return exposition
