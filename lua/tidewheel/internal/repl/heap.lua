--- Finding and changing references among all the tables and closures of the process.
local core = require "tidewheel.core"

local heap = {}

local WALKED = { table = true, ["function"] = true, userdata = true }
local METATABLE = {}
local LARGE = 1000 -- entries of one table

---@param value any
---@return boolean
function heap.is_walked(value) return WALKED[type(value)] == true end

---The table may change while others have their turn, so what follows `key` is copied first.
---@async
local function visit_rest(holder, key, visit, push)
  local entries, count = {}, 0
  for later, value in next, holder, key do
    if WALKED[type(value)] or WALKED[type(later)] then
      entries[count + 1], entries[count + 2], count = later, value, count + 2
    end
  end
  for i = 1, count, 2 do
    push(entries[i])
    visit(holder, entries[i], entries[i + 1])
    core.pace()
  end
end

---Calls `visit(holder, key, value)` for each reference that a value has. An upvalue's key is its
---index.
---@async
local function each_reference(holder, visit, push)
  local kind = type(holder)
  if kind == "table" then
    local count = 0
    for key, value in next, holder do
      if WALKED[type(key)] then push(key) end
      if WALKED[type(value)] then visit(holder, key, value) end
      count = count + 1
      if count == LARGE then
        visit_rest(holder, key, visit, push)
        break
      end
    end
  elseif kind == "function" then
    for index = 1, debug.getinfo(holder, "u").nups do
      visit(holder, index, (select(2, debug.getupvalue(holder, index))))
    end
    return
  else
    push((debug.getuservalue(holder, 1)))
  end
  visit(holder, METATABLE, debug.getmetatable(holder))
end

---Goes through all that can be reached from `roots`, the nearest first. Stacks are not entered.
---@async
---@param roots any[]
---@param visit fun(holder: any, key: any, value: any): boolean? # false not to go into the value
---@param found? fun(holder: any, key: any, value: any) # once for each value that is gone into
function heap.walk(roots, visit, found)
  local seen, queue, count, done = {}, {}, 0, 0
  local function push(value, key)
    if not WALKED[type(value)] or seen[value] then return end
    count = count + 1
    seen[value], queue[count] = true, value
    if found then found(queue[done], key, value) end
  end
  local function follow(holder, key, value)
    if WALKED[type(value)] and visit(holder, key, value) ~= false then push(value, key) end
  end
  for _, root in ipairs(roots) do
    if visit(nil, nil, root) ~= false then push(root) end
  end
  while done < count do
    done = done + 1
    each_reference(queue[done], follow, push)
    if done % 8 == 0 then core.pace() end
  end
end

local function get(holder, key)
  if key == METATABLE then return debug.getmetatable(holder) end
  if type(holder) == "table" then return rawget(holder, key) end
  return (select(2, debug.getupvalue(holder, key)))
end

local function set(holder, key, value)
  if key == METATABLE then return debug.setmetatable(holder, value) end
  if type(holder) == "table" then return rawset(holder, key, value) end
  debug.setupvalue(holder, key, value)
end

---Finds, in turns, every reference to a key of `replacements`. The function that it returns changes
---them all at once.
---@async
---@param replacements table
---@param extra_root any
---@return fun()
function heap.prepare(replacements, extra_root)
  local holders, keys = {}, {}
  heap.walk({ extra_root, debug.getregistry() }, function(holder, key, value)
    if holder and replacements[value] then
      holders[#holders + 1], keys[#holders + 1] = holder, key
    end
  end)
  return function()
    for i, holder in ipairs(holders) do
      local replacement = replacements[get(holder, keys[i])]
      if replacement then set(holder, keys[i], replacement) end
    end
  end
end

return heap
