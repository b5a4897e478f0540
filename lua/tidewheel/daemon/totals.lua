--- Figures summed over the workers. What a worker counted is kept when it goes, so that no total
--- ever falls; a crash loses only what nobody had been told yet.

---@alias tw.Figures table<string, table<string, number>> # by family, then by series
---@alias tw.Tally { counters: tw.Figures, gauges: tw.Figures }

---@class tw.Totals
---@field departed tw.Figures
---@field own? fun(): tw.Tally # the master's
local totals = { departed = {} }

local MAX_DEPARTED = 20000 -- series of one family, or each reload could bring as many new labels

---@type table<any, tw.Tally>
local latest = {}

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

---@param tally tw.Tally
function totals.note(worker, tally) latest[worker] = type(tally) == "table" and tally or nil end

---Moves the counters of a worker that has ended to the lasting total.
function totals.settle(worker)
  if latest[worker] then add(totals.departed, latest[worker].counters, MAX_DEPARTED) end
  latest[worker] = nil
end

---@return tw.Tally
function totals.sum()
  local counters, gauges = add({}, totals.departed), {}
  latest[totals] = totals.own and totals.own()
  for _, tally in pairs(latest) do
    add(counters, tally.counters)
    add(gauges, tally.gauges)
  end
  return { counters = counters, gauges = gauges }
end

return totals
