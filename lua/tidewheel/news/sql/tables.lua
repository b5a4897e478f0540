--- Copies an SQL store's tables, row for row: numbers, threads, history and feed positions.
local changes = require "tidewheel.news.sql.changes"
local schema = require "tidewheel.news.sql.schema"
local search_index = require "tidewheel.news.sql.search_index"

local ROWS_PER_PAGE, ARTICLES_PER_PAGE = 1024, 16

local copy = {}

local function placeholders(count)
  local marks = {}
  for i = 1, count do
    marks[i] = "?" .. i
  end
  return table.concat(marks, ", ")
end

local function values_of(row, columns)
  local values = {}
  for i, column in ipairs(columns) do
    values[i] = row[column]
  end
  return table.unpack(values)
end

---A NULL is missing from its row, and so is left to be the column's default.
---@param db tw.news.Database
function copy.insert(db, name, row)
  local columns = {}
  for column in pairs(row) do
    columns[#columns + 1] = column
  end
  table.sort(columns)
  local sql = "INSERT INTO %s (%s) VALUES (%s)"
  sql = sql:format(name, table.concat(columns, ", "), placeholders(#columns))
  db:row(sql, values_of(row, columns))
end

---@param from tw.news.Database
---@param to tw.news.Database
---@return integer rows
local function copy_table(from, to, name, key)
  local order = table.concat(key, ", ")
  local limit = name == "articles" and ARTICLES_PER_PAGE or ROWS_PER_PAGE
  local query = ("SELECT * FROM %s %%s ORDER BY %s LIMIT %d"):format(name, order, limit)
  local after = query:format(("WHERE (%s) > (%s)"):format(order, placeholders(#key)))
  local rows, count = from:rows(query:format ""), 0
  while rows[1] do
    for _, row in ipairs(rows) do
      copy.insert(to, name, row)
    end
    rows, count = from:rows(after, values_of(rows[#rows], key)), count + #rows
  end
  return count
end

---Replaces every row of `to`, and leaves its search index to be built again.
---@param from tw.news.Database
---@param to tw.news.Database
---@return table<string, integer> rows # by table
function copy.rows(from, to)
  local counts = {}
  for name, key in pairs(schema.KEYS) do
    to:row("DELETE FROM " .. name)
    counts[name] = copy_table(from, to, name, key)
  end
  counts.groups = to:row("SELECT count(*) FROM groups WHERE status <> ?1", changes.DROPPED)
  local sql = "UPDATE counters SET last_article = ?1, last_arrival = ?2, unmended = ?3"
  to:row(sql, from:row "SELECT last_article, last_arrival, unmended FROM counters")
  search_index.reset(to)
  return counts
end

return copy
