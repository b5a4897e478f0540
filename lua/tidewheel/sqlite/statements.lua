--- What the SQLite client needs to know of a statement, and what it does to values and rows.
local sql_text = require "tidewheel.internal.sql.text"
local types = require "tidewheel.sqlite.types"

local statements = {}

---@class tw.sqlite.Facts
---@field sql string # as it is sent
---@field may_only_read boolean # SQLite has the last word, since a WITH may go on to write
---@field rolls_back boolean
---@field stands_alone boolean # it has transactions of its own, or cannot run in one

local READS = { select = true, with = true, values = true }
local ALONE = { begin = true, commit = true, vacuum = true, attach = true, pragma = true }
local ALSO_IN_TRANSACTION = { user_version = true, application_id = true }

---@type fun(sql: string): tw.sqlite.Facts
statements.facts_of = sql_text.examiner(function(words, sql)
  local first = words:match "^[%s;]*(%a+)"
  local facts = { may_only_read = READS[first] or false, rolls_back = first == "rollback" }
  local names_types = words:find "%f[%w_]table%s" or words:find "%f[%w_]cast%s*%("
  facts.sql, facts.stands_alone = names_types and types.adapt(sql) or sql, false
  for verb, second in (";" .. words):gmatch ";%s*(%a+)%s*([%w_]*)" do
    facts.stands_alone = facts.stands_alone or ALONE[verb] and not ALSO_IN_TRANSACTION[second]
  end
  return facts
end)

local function json() return require "tidewheel.json" end

---Turns each table among the values into JSON.
---@return any ...
function statements.flatten(...)
  local all = table.pack(...)
  for i = 1, all.n do
    if type(all[i]) == "table" then all[i] = json().encode(all[i]) end
  end
  return table.unpack(all, 1, all.n)
end

---Replaces the text in the rows' JSON columns by its value.
---@param rows table[]
---@param keys table<string|integer, true>
---@return table[]? rows, string? message, string? code
function statements.decode(rows, keys)
  local decode = json().decode
  for key in pairs(keys) do
    for _, row in ipairs(rows) do
      if type(row[key]) == "string" then -- another program may have stored a number
        local value, problem = decode(row[key])
        if value == nil then return nil, ("column %s: %s"):format(key, problem), "22P02" end
        row[key] = value
      end
    end
  end
  return rows
end

---@param settings table<string, string|number|boolean>
---@return string script
function statements.pragmas(settings)
  local lines = {}
  for name, value in pairs(settings) do
    local text = tostring(math.type(value) and math.tointeger(value) or value)
    lines[#lines + 1] = ([[PRAGMA "%s" = '%s';]]):format(name:gsub('"', '""'), text:gsub("'", "''"))
  end
  return table.concat(lines)
end

return statements
