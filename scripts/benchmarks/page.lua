--- Keeps the tables and charts of the performance page, which is itself the record of the figures.
--- A line "Command: `scripts/bench PATTERN...`" is followed by the chart and the table of the cases
--- that it names, less those that an earlier one names. All other lines are left alone. The page
--- has only the cases that help someone choose, and none of our targets.
local chart = require "benchmarks.chart"
local files = require "benchmarks.files"
local report = require "benchmarks.report"
local uv = require "luv"

local PATH, CHARTS = "docs/performance.md", "charts"

local page = {}

---The page's paragraphs without its charts and tables, and the tables' rows by the case's name.
local function read()
  local paragraphs, rows_by_name, rows = {}, {}, nil
  for paragraph in (files.read(PATH) .. "\n"):gmatch "\n*(.-\n)\n" do
    if paragraph:find "^| Case | Name |" then
      for _, row in ipairs(report.parse("\n" .. paragraph)) do
        if row.Name then
          rows = {}
          rows_by_name[row.Name:sub(2, -2)] = rows
        end
        table.insert(rows, row)
      end
    elseif not paragraph:find("^!%b[]%(" .. CHARTS) then
      paragraphs[#paragraphs + 1] = paragraph
    end
  end
  return paragraphs, rows_by_name
end

---Takes out of `rows_by_name` the rows that belong under a command, in the order of its patterns.
local function take_rows(command, cases, rows_by_name)
  local taken = {}
  for pattern in command:gmatch "%S+" do
    for _, case in ipairs(cases) do
      local rows = case.name:find(pattern) and rows_by_name[case.name]
      if rows then
        rows[1].Case, rows_by_name[case.name] = case.title, nil
        for _, row in ipairs(rows) do
          row.Target = nil
        end
        table.move(rows, 1, #rows, #taken + 1, taken)
      end
    end
  end
  return taken
end

local function figures(heading, rows)
  local svg = chart.draw(rows)
  if not svg then return report.table(rows) end
  local path = ("%s/%s.svg"):format(CHARTS, heading:lower():gsub("%W+", "-"))
  uv.fs_mkdir("docs/" .. CHARTS, tonumber("755", 8))
  files.write("docs/" .. path, svg)
  return ("![%s: the ratios in the next table](%s)\n\n%s"):format(heading, path, report.table(rows))
end

---Replaces the rows of the cases in `fresh`, and drops those of cases that no command names.
---@param cases bench.Case[] # all that there are
---@param fresh table<string, bench.Row[]>
function page.publish(cases, fresh)
  local paragraphs, rows_by_name = read()
  for name, rows in pairs(fresh) do
    rows_by_name[name] = rows
  end
  local heading
  for i, paragraph in ipairs(paragraphs) do
    heading = paragraph:match "^#+ ([^\n]+)" or heading
    local command = paragraph:match "^Command: `scripts/bench ([^`]+)`"
    local rows = command and take_rows(command, cases, rows_by_name)
    if rows and #rows > 0 then paragraphs[i] = paragraph .. "\n" .. figures(heading, rows) end
  end
  files.write(PATH, table.concat(paragraphs, "\n"))
end

---The patterns in all of the page's commands.
---@return string[]
function page.patterns()
  local patterns = {}
  for command in files.read(PATH):gmatch "\nCommand: `scripts/bench ([^`]+)`" do
    for pattern in command:gmatch "%S+" do
      patterns[#patterns + 1] = pattern
    end
  end
  return patterns
end

---@return table<string, bench.Row[]> # by the case's name
function page.rows() return select(2, read()) end

return page
