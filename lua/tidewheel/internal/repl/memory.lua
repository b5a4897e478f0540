--- Which variables hold the Lua heap. Each value counts once, for the last of the user's variables
--- on the shortest way to it. Lua tells no object's size, so sizes are estimates.
local columns = require "tidewheel.internal.columns"
local core = require "tidewheel.core"
local dump = require "tidewheel.internal.fiber.dump"
local errors = require "tidewheel.internal.fiber.errors"
local frames = require "tidewheel.internal.repl.frames"
local heap = require "tidewheel.internal.repl.heap"
local listing = require "tidewheel.internal.repl.listing"
local look = require "tidewheel.internal.repl.look"
local show = require "tidewheel.internal.repl.show"
local source = require "tidewheel.internal.system.source"

-- In bytes, on a 64-bit machine.
local TABLE, SLOT, NODE, STRING, CLOSURE, UPVALUE, USERDATA = 56, 16, 24, 25, 32, 8, 40
local SHORT = 40 -- Lua keeps one copy of a string up to this long
local FIELDS = 32 -- the first keys of a table are mostly names that the code has anyway

local STANDARD = { io = true, math = true, package = true, utf8 = true } -- those that have data

local HOLDERS = {
  { "SIZE", "size", columns.size },
  { "ENTRIES", "entries" },
  { "HOLDER", "holder", show.escape, left = true },
  { "IN", "place", show.escape, left = true },
}

---@class tw.Census
---@field rows table[]
---@field named table<string, table> # the same rows
---@field owners table<any, table> # each value's row
---@field modules table<table, string> # the user's, and `_G`
---@field counted table<string, true> # the addresses of long strings
local Census = {}
Census.__index = Census

function Census:row(holder, place)
  local key = holder .. "\0" .. place
  if not self.named[key] then
    self.named[key] = { size = 0, entries = 0, holder = holder, place = place }
    table.insert(self.rows, self.named[key])
  end
  return self.named[key]
end

---The row of what `holder` has under `key`.
function Census:row_under(holder, key)
  if type(holder) == "function" then
    local info, name = debug.getinfo(holder, "S"), debug.getupvalue(holder, key) or "?"
    if info.what ~= "C" and not errors.is_ours(info) then
      return self:row(name, look.shorten(info.short_src))
    end
  elseif self.modules[holder] and type(key) == "string" then
    local value = rawget(holder, key)
    local is_code = type(value) == "function" or rawequal(value, package.loaded[key])
    if not is_code then return self:row(key, self.modules[holder]) end
  elseif core.is_connection(holder) then
    return self:row("(fields of connections)", debug.getmetatable(holder).__name)
  end
  return self.owners[holder] or self:row("(the rest)", "")
end

function Census:string_size(value)
  if type(value) ~= "string" then return 0 end
  if #value > SHORT then
    local address = ("%p"):format(value)
    if self.counted[address] then return 0 end
    self.counted[address] = true
  end
  return STRING + #value
end

function Census:weigh_table(value, row)
  local size, count, length, is_module = TABLE, 0, rawlen(value), self.modules[value]
  for key, item in next, value do
    count = count + 1
    if count > FIELDS then size = size + self:string_size(key) end
    local text = self:string_size(item)
    local owner = is_module and text > 0 and self:row_under(value, key) or row
    owner.size = owner.size + text
  end
  length = math.min(length, count)
  row.size, row.entries =
    row.size + size + length * SLOT + (count - length) * NODE, row.entries + count
end

function Census:weigh(value)
  local row = self.owners[value]
  if type(value) == "table" then return self:weigh_table(value, row) end
  if type(value) == "userdata" then
    row.size = row.size + USERDATA
    return
  end
  local count = debug.getinfo(value, "u").nups
  row.size = row.size + CLOSURE + count * UPVALUE
  for index = 1, count do
    local text = self:string_size((select(2, debug.getupvalue(value, index))))
    local owner = text > 0 and self:row_under(value, index) or row
    owner.size = owner.size + text
  end
end

local function is_strong(holder)
  local metatable = type(holder) == "table" and debug.getmetatable(holder)
  local mode = metatable and rawget(metatable, "__mode")
  return not (type(mode) == "string" and mode:find "v")
end

---Counts what has not been counted of all that `roots` lead to.
---@async
---@param rows? table<any, table> # of the roots
function Census:take(roots, rows)
  local found = {}
  local function is_new(holder, _, value) return not self.owners[value] and is_strong(holder) end
  heap.walk(roots, is_new, function(holder, key, value)
    if self.owners[value] then return end
    self.owners[value] = not holder and rows and rows[value] or self:row_under(holder, key)
    found[#found + 1] = value
  end)
  for _, value in ipairs(found) do
    self:weigh(value)
    core.pace()
  end
end

---What only the locals of waiting fibers hold.
---@async
function Census:take_locals()
  local roots, rows = {}, {}
  dump.each(function(fiber)
    for _, frame in ipairs(frames.of(fiber)) do
      for _, variable in ipairs(not frame.ours and frames.locals(frame) or {}) do
        local value = variable.value
        local row = self:row(variable.name .. " (in fibers)", look.shorten(frame.file))
        row.size = row.size + self:string_size(value)
        if heap.is_walked(value) and not rows[value] then
          roots[#roots + 1], rows[value] = value, row
        end
      end
    end
  end)
  self:take(roots, rows)
end

---The holders, the largest first.
---@async
---@param query? tw.Query
local function survey_memory(query)
  local census =
    setmetatable({ rows = {}, named = {}, owners = {}, modules = {}, counted = {} }, Census)
  for name, module in pairs(package.loaded) do
    local is_users = type(name) == "string" and not source.is_ours(name) and not STANDARD[name]
    if is_users and type(module) == "table" then census.modules[module] = name end
  end
  census:take { debug.getregistry() }
  census:take(core.objects())
  census:take_locals()
  local held = { by = "size", where = function(row) return row.size > 0 end }
  return listing.new(HOLDERS, listing.new(HOLDERS, census.rows, held), query)
end

return survey_memory
