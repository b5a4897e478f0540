--- Figures summed over the workers. What a worker counted is kept when it goes, so that no total
--- ever falls; a crash loses only what nobody had been told yet.
---
--- What a gauge has been set to is not summed: the setting of the highest rank counts, together
--- with whatever each worker has added since its own.

---@alias tw.Figures table<string, table<string, number>> # by family, then by series
---@alias tw.GaugeSetting { rank: number, value: number, lasts?: boolean } # past its worker
---@alias tw.GaugeSettings table<string, table<string, tw.GaugeSetting>>
---@alias tw.Tally { counters: tw.Figures, gauges: tw.Figures, settings?: tw.GaugeSettings }

---@class tw.Totals
---@field departed tw.Figures
---@field own? fun(): tw.Tally # the master's
local totals = { departed = {} }

local MAX_DEPARTED = 20000 -- series of one family, or each reload could bring as many new labels

---@type table<any, tw.Tally>
local latest = {}

---Of workers that have gone, which may have set a gauge later than any that remains. Each is kept
---only while some worker has set that gauge too.
---@type tw.GaugeSettings
local last_words = {}

---What a worker sends is not trusted to have the right shape.
local function entries(value) return pairs(type(value) == "table" and value or {}) end

local function size_of(map)
  local size = 0
  for _ in pairs(map) do
    size = size + 1
  end
  return size
end

---@param most? integer # series of one family; new ones are then left out
local function add(sums, figures, most)
  for family, series in entries(figures) do
    local sum = sums[family] or {}
    local room = most and most - size_of(sum) or math.huge
    sums[family] = sum
    for name, value in entries(series) do
      if math.type(value) and (sum[name] or room > 0) then
        sum[name], room = (sum[name] or 0) + value, sum[name] and room or room - 1
      end
    end
  end
  return sums
end

---Calls `fn(family, name, setting)` for each that is well formed.
local function each_setting(settings, fn)
  for family, series in entries(settings) do
    for name, it in entries(series) do
      if type(it) == "table" and math.type(it.rank) and math.type(it.value) then
        fn(family, name, it)
      end
    end
  end
end

local function get(map, family, name)
  local series = type(map) == "table" and map[family]
  return type(series) == "table" and series[name] or nil
end

local function put(map, family, name, value)
  map[family] = map[family] or {}
  map[family][name] = value
end

---@param best tw.GaugeSettings
local function offer(best, family, name, setting)
  local rival = get(best, family, name)
  if not rival or setting.rank > rival.rank then put(best, family, name, setting) end
end

---The part of each gauge that is summed.
---@param tally tw.Tally
local function added_in(tally)
  local gauges = add({}, tally.gauges)
  each_setting(tally.settings, function(family, name, setting)
    local value = get(gauges, family, name) or setting.value
    put(gauges, family, name, value == setting.value and 0 or value - setting.value)
  end)
  return gauges
end

---@param source any # a worker, or the other master of an upgrade
---@param tally tw.Tally
function totals.note(source, tally) latest[source] = type(tally) == "table" and tally or nil end

---Moves the counters of a source that has ended to the lasting total.
function totals.settle(source)
  local tally = latest[source]
  latest[source] = nil
  if not tally then return end
  add(totals.departed, tally.counters, MAX_DEPARTED)
  each_setting(tally.settings, function(family, name, setting)
    if setting.lasts then offer(last_words, family, name, setting) end
  end)
end

---@param asker? any # another master, which has its own figures, and its own gauges as a master
---@return tw.Tally
function totals.sum(asker)
  local sum = { counters = add({}, totals.departed), gauges = {}, settings = {} }
  local own = totals.own and totals.own()
  latest[totals] = asker and own and { counters = own.counters, gauges = {} } or own
  for source, tally in pairs(latest) do
    if source ~= asker then
      add(sum.counters, tally.counters)
      add(sum.gauges, added_in(tally))
      each_setting(tally.settings, function(...) offer(sum.settings, ...) end)
    end
  end
  local said_last = last_words
  last_words = {}
  each_setting(said_last, function(family, name, setting)
    if not (get(sum.settings, family, name) or {}).lasts then return end
    offer(sum.settings, family, name, setting)
    put(last_words, family, name, setting)
  end)
  each_setting(
    sum.settings,
    function(family, name, setting)
      sum.gauges[family][name] = sum.gauges[family][name] + setting.value
    end
  )
  return sum
end

return totals
