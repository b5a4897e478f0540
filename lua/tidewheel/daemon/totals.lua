--- Figures summed over the workers. What a worker counted is kept when it goes, so that no total
--- ever falls; a crash loses only what nobody had been told yet.

---@alias tw.Figures table<string, table<string, number>> # by family, then by series
---@alias tw.Tally { counters: tw.Figures, gauges: tw.Figures }

---@class tw.Totals
---@field departed tw.Figures
local totals = { departed = {} }

---@type table<any, tw.Tally>
local latest = {}

---What a worker sends is not trusted to have the right shape.
local function entries(value) return pairs(type(value) == "table" and value or {}) end

local function add(sums, figures)
  for family, series in entries(figures) do
    local sum = sums[family] or {}
    sums[family] = sum
    for name, value in entries(series) do
      if math.type(value) then sum[name] = (sum[name] or 0) + value end
    end
  end
  return sums
end

---@param tally tw.Tally
function totals.note(worker, tally) latest[worker] = type(tally) == "table" and tally or nil end

---Moves the counters of a worker that has ended to the lasting total.
function totals.settle(worker)
  if latest[worker] then add(totals.departed, latest[worker].counters) end
  latest[worker] = nil
end

---@return tw.Tally
function totals.sum()
  local counters, gauges = add({}, totals.departed), {}
  for _, tally in pairs(latest) do
    add(counters, tally.counters)
    add(gauges, tally.gauges)
  end
  return { counters = counters, gauges = gauges }
end

return totals
