--- The Markdown table: a row for each peer in each case, with Tidewheel's figure first.
local report = {}

local function three_digits(value)
  return (value >= 99.95 and "%.0f" or value >= 9.995 and "%.1f" or "%.2f"):format(value)
end

local UNITS = {
  requests = function(value) return ("%.0f"):format(value) end,
  us = function(value) return three_digits(value) .. " us" end,
  bytes = function(value)
    if value >= 1 << 20 then return three_digits(value / (1 << 20)) .. " MiB" end
    if value >= 1 << 10 then return three_digits(value / (1 << 10)) .. " KiB" end
    return ("%.0f B"):format(value)
  end,
}

local function row(...) print("| " .. table.concat({ ... }, " | ") .. " |") end

local function side_by_side(key, scale, ours, theirs)
  if not ours[key] then return "" end
  local text = three_digits(ours[key] / scale)
  return theirs and text .. " / " .. three_digits(theirs[key] / scale) or text
end

local function verdict(case, ours, theirs)
  local target, met
  local ratio = theirs and case.ratios and case.ratios[theirs.name]
  if case.at_most then
    target, met = UNITS[case.measure.unit](case.at_most), ours.cost <= case.at_most
  elseif ratio then
    target, met = ("%gx"):format(ratio), theirs.cost >= ours.cost * ratio
  end
  return target and target .. (met and ", met" or ", **missed**") or ""
end

function report.heading()
  row("Case", "Tidewheel", "Peer", "Ratio", "Target", "1,000 requests/s", "p99, ms")
  row("---", "--:", "--:", "--:", "---", "--:", "--:")
end

---`results` has the medians of each contender, with its `name`.
function report.case(case, results)
  local show, ours = UNITS[case.measure.unit], results[1]
  for i = 2, math.max(#results, 2) do
    local theirs = results[i]
    row(
      case.title,
      show(ours.cost),
      theirs and theirs.name .. " " .. show(theirs.cost) or "",
      theirs and ours.cost > 0 and three_digits(theirs.cost / ours.cost) .. "x" or "",
      verdict(case, ours, theirs),
      side_by_side("rate", 1000, ours, theirs),
      side_by_side("p99_us", 1000, ours, theirs)
    )
  end
end

function report.failure(case, problem)
  row(case.title, "**failed**", "", "", "", "", "")
  io.stderr:write(case.name, ": ", tostring(problem), "\n")
end

local FOOTING = [[

Times are the server's CPU for a request unless a case says otherwise, the median of %d round(s)
of %d s. Memory is growth of the resident set. The ratio is the peer's cost over Tidewheel's; pairs
are Tidewheel / peer.]]

function report.footing(options) print(FOOTING:format(options.rounds, options.seconds)) end

return report
