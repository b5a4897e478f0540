--- Markdown tables: a row for each peer in each case. A row is its cells' text, by column heading.
local report = {}

---@alias bench.Row table<string, string>

local function three_digits(value)
  return (value >= 99.95 and "%.0f" or value >= 9.995 and "%.1f" or "%.2f"):format(value)
end

local UNITS = {
  requests = function(value) return ("%.0f"):format(value) end,
  percent = function(value) return ("%.1f%%"):format(value) end,
  us = function(value)
    if value >= 1e6 then return three_digits(value / 1e6) .. " s" end
    if value >= 1e3 then return three_digits(value / 1e3) .. " ms" end
    if value < 0.1 then return ("%.0f ns"):format(value * 1e3) end
    return three_digits(value) .. " us"
  end,
  bytes = function(value)
    if value >= 1 << 20 then return three_digits(value / (1 << 20)) .. " MiB" end
    if value >= 1 << 10 then return three_digits(value / (1 << 10)) .. " KiB" end
    return ("%.0f B"):format(value)
  end,
}

---Those with a `key` show that figure of a sample in thousands, for both sides.
local COLUMNS = {
  { "Case", "---" },
  { "Name", "---" },
  { "Tidewheel", "--:" },
  { "Peer", "--:" },
  { "Ratio", "--:" },
  { "Target", "---" },
  { "Database, us", "--:", key = "database_ns" },
  { "1,000 a second", "--:", key = "rate" },
  { "p50, ms", "--:", key = "p50_us" },
  { "p99, ms", "--:", key = "p99_us" },
  { "p99.9, ms", "--:", key = "p999_us" },
  { "Slowest, ms", "--:", key = "max_us" },
  { "Recovery, ms", "--:", key = "recovery_us" },
}

local function side_by_side(key, ours, theirs)
  if not ours[key] then return nil end
  local text = three_digits(ours[key] / 1000)
  return theirs and theirs[key] and text .. " / " .. three_digits(theirs[key] / 1000) or text
end

local function verdict(case, ours, theirs)
  local target, met
  local ratio = theirs and case.ratios and case.ratios[theirs.name]
  if case.at_most then
    target, met = UNITS[case.measure.unit](case.at_most), ours.cost <= case.at_most
  elseif ratio then
    target, met = ("%gx"):format(ratio), theirs.cost >= ours.cost * ratio
  end
  return target and target .. (met and ", met" or ", **missed**")
end

---`results` has the medians of each contender, with its `name`. Only the first row names the case.
---@return bench.Row[]
function report.rows(case, results)
  local show, ours, rows = UNITS[case.measure.unit], results[1], {}
  for i = 1, math.max(#results - 1, 1) do
    local theirs = results[i + 1]
    rows[i] = {
      Peer = theirs and theirs.name .. " " .. show(theirs.cost),
      Ratio = theirs and ours.cost > 0 and three_digits(theirs.cost / ours.cost) .. "x" or nil,
      Target = (i == 1 or not case.at_most) and verdict(case, ours, theirs) or nil,
    }
    for _, column in ipairs(COLUMNS) do
      if column.key then rows[i][column[1]] = side_by_side(column.key, ours, theirs) end
    end
  end
  rows[1].Case, rows[1].Name, rows[1].Tidewheel =
    case.title, "`" .. case.name .. "`", show(ours.cost)
  return rows
end

local function line(columns, cell_of)
  local cells = {}
  for i, column in ipairs(columns) do
    local cell = cell_of(column)
    cells[i] = cell and " " .. cell .. " " or " "
  end
  return "|" .. table.concat(cells, "|") .. "|\n"
end

---@param columns? table # all of them by default
function report.heading(columns)
  return line(columns or COLUMNS, function(column) return column[1] end)
    .. line(columns or COLUMNS, function(column) return column[2] end)
end

function report.body(rows, columns)
  local lines = {}
  for i, row in ipairs(rows) do
    lines[i] = line(columns or COLUMNS, function(column) return row[column[1]] end)
  end
  return table.concat(lines)
end

---A whole table, without the columns that are empty.
---@param rows bench.Row[]
function report.table(rows)
  local used = {}
  for _, column in ipairs(COLUMNS) do
    for _, row in ipairs(rows) do
      if row[column[1]] and used[#used] ~= column then used[#used + 1] = column end
    end
  end
  return report.heading(used) .. report.body(rows, used)
end

---Reads back what `table` wrote.
---@return bench.Row[]
function report.parse(text)
  local rows, headings = {}, {}
  for cells in text:gmatch "\n|([^\n]*)" do
    local row, i = {}, 0
    for cell in cells:gmatch " *([^|]-) *|" do
      i = i + 1
      headings[i] = headings[i] or cell
      row[headings[i]] = cell ~= "" and cell or nil
    end
    rows[#rows + 1] = row
  end
  return { table.unpack(rows, 3) }
end

return report
