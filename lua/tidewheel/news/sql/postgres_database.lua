--- The SQL store's statements, which are in SQLite's dialect, on a PostgreSQL pool or transaction.
local text_index = require "tidewheel.news.sql.postgres_search"

local FIRST_PAGE_ROWS, MAX_PAGE_ROWS = 128, 4096
local CODES =
  { ["55P03"] = "busy", ["53100"] = "full", ["25006"] = "read_only", ["57014"] = "timeout" }
local OUTAGES = { unavailable = true, closed = true, timeout = true }

local Failure = {}

function Failure:__tostring() return self.label .. ": " .. self.message end

---@class tw.news.PostgresDatabase: tw.news.Database
---@field private queries any
---@field private label string
local Database = { text_index = text_index }
Database.__index = Database

---@param queries tw.postgres.Queries
---@param label string # of its pool
---@return tw.news.PostgresDatabase
function Database.new(queries, label)
  return setmetatable({ queries = queries, label = label }, Database)
end

---Passes on a result of the client's, or raises its failure as { code, message }.
function Database:check(result, problem, code)
  if result then return result end
  local start = self.label .. ": "
  local message = problem:sub(1, #start) == start and problem:sub(#start + 1) or problem
  local failure =
    { label = self.label, message = message, code = CODES[code] or "io", outage = OUTAGES[code] }
  error(setmetatable(failure, Failure))
end

local function memo(make)
  return setmetatable({}, {
    __index = function(made, key)
      made[key] = make(key)
      return made[key]
    end,
  })
end

local TRANSLATED = memo(function(sql) return (sql:gsub("%?(%d)", "$%1")) end)
local GIVES_ROWS = memo(
  function(sql) return (sql:find "^%s*SELECT" or sql:find "RETURNING") ~= nil end
)

---A statement that gives no rows is not waited for, which spares a write most of its round trips.
---@async
function Database:row(sql, ...)
  if not GIVES_ROWS[sql] then
    self:check(self.queries:send(TRANSLATED[sql], ...))
    return nil
  end
  local rows = self:check(self.queries:lists(TRANSLATED[sql], ...))
  if not rows[1] then return nil end
  return table.unpack(rows[1], 1, rows.width)
end

---@async
function Database:rows(sql, ...)
  local rows = self:check(self.queries:query(TRANSLATED[sql], ...))
  rows.affected = nil
  return rows
end

---@async
function Database:script(sql) self:check(self.queries:script(sql)) end

local FORMATS = memo(function(template)
  local columns = {}
  local format = template:gsub("%%", "%%%%"):gsub("%$(%d)", function(column)
    columns[#columns + 1] = tonumber(column)
    return "%s"
  end)
  return { text = format, first = columns[1], last = columns[#columns] }
end)

local LIMITED = memo(function(sql) return TRANSLATED[sql] .. " LIMIT $%d" end)

---How many rows of each statement made a page the last time, since the rest are fetched in vain.
local page_rows = {}

---The template's columns must be consecutive.
---@async
function Database:page(template, size, sql, ...)
  local limit, arguments = page_rows[sql] or FIRST_PAGE_ROWS, table.pack(...)
  arguments[arguments.n + 1] = limit + 1
  local query = LIMITED[sql]:format(arguments.n + 1)
  local rows = self:check(self.queries:lists(query, table.unpack(arguments, 1, arguments.n + 1)))
  local format, lines, length = FORMATS[template], {}, 0
  for index, row in ipairs(rows) do
    if length >= size or index > limit then
      page_rows[sql] = math.min(size * (index - 1) // length + 1, MAX_PAGE_ROWS)
      return table.concat(lines), row[1]
    end
    lines[index] = format.text:format(table.unpack(row, format.first, format.last))
    length = length + #lines[index]
  end
  return table.concat(lines)
end

function Database:close() self.queries:close() end

return Database
