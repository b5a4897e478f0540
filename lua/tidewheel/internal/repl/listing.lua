--- Lists of rows that show as tables. Long ones are filtered and sorted in turns.
local columns = require "tidewheel.internal.columns"
local core = require "tidewheel.core"

local listing = {}

local SHOWN, RUN = 50, 64

---@class tw.Query
---@field where? fun(row: table, fields: table): any
---@field by? string # a field: the largest number first, or text in order; "-field" reverses that
---@field limit? integer

---@async
local function merge(left, right, before)
  local merged, i, j = {}, 1, 1
  for at = 1, #left + #right do
    local a, b = left[i], right[j]
    if a and not (b and before(b, a)) then
      merged[at], i = a, i + 1
    else
      merged[at], j = b, j + 1
    end
    if at % RUN == 0 then core.pace() end
  end
  return merged
end

---`table.sort` cannot give way to the loop, so it is given only short runs.
---@async
local function sorted(rows, first, last, before)
  if last - first < RUN then
    local run = table.move(rows, first, last, 1, {})
    table.sort(run, before)
    return run
  end
  local middle = (first + last) // 2
  return merge(sorted(rows, first, middle, before), sorted(rows, middle + 1, last, before), before)
end

local function comparison(field, reversed)
  return function(first, second)
    local a, b = first[field], second[field]
    if a == b or a == nil or b == nil then return b == nil and a ~= nil end
    if type(a) == "number" then return (a > b) ~= reversed end
    if type(a) == "boolean" then return a ~= reversed end
    return (a < b) ~= reversed
  end
end

---@class tw.Layout
---@field [integer] tw.Column
---@field unshown? string[] # the rows' other fields

---@param layout tw.Layout
---@return table<string|integer, true|string> # both a list and a set
local function fields_of(layout)
  local fields = { table.unpack(layout.unshown or {}) }
  for i, column in ipairs(layout) do
    table.insert(fields, i, column[2])
  end
  for _, name in ipairs(fields) do
    fields[name] = true
  end
  return fields
end

---@param name string
---@param fields string[]
function listing.refuse_field(name, fields)
  error(("there is no field %s: the fields are %s"):format(name, table.concat(fields, ", ")), 0)
end

---@async
---@param layout tw.Column[]
---@param rows table[]
---@param shown? integer
---@return string
function listing.draw(layout, rows, shown)
  if not rows[1] then return "none" end
  local first = table.move(rows, 1, math.min(#rows, shown or SHOWN), 1, {})
  local lines = columns.lay_out(layout, first, core.pace)
  if #rows > #first then
    lines[#lines + 1] = ("and %d more (use where, by or limit)"):format(#rows - #first)
  end
  return table.concat(lines, "\n")
end

---@async
---@param layout tw.Layout
---@param rows table[]
---@param query? tw.Query
---@return table[]
function listing.new(layout, rows, query)
  query = query or {}
  local fields, kept = fields_of(layout), query.where and {} or rows
  for _, row in ipairs(query.where and rows or {}) do
    if query.where(row, fields) then kept[#kept + 1] = row end
    core.pace()
  end
  if query.by then
    local sign, field = query.by:match "^(%-?)(.*)"
    if not fields[field] then listing.refuse_field(field, fields) end
    kept = sorted(kept, 1, #kept, comparison(field, sign == "-"))
  end
  if query.limit then kept = table.move(kept, 1, math.min(#kept, query.limit), 1, {}) end
  ---@async
  local function view(self) return listing.draw(layout, self, query.limit) end
  return setmetatable(kept, { __list = true, __view = view })
end

return listing
