--- A sampling profile: where the processor's time went, by function, by fiber and by stack.
local columns = require "tidewheel.internal.columns"
local core = require "tidewheel.core"
local errors = require "tidewheel.internal.fiber.errors"
local hook = require "tidewheel.core.hook"
local listing = require "tidewheel.internal.repl.listing"
local look = require "tidewheel.internal.repl.look"
local ticks = require "tidewheel.internal.repl.ticks"

local profile = {}

local MAX_DEPTH, SHOWN_FUNCTIONS, SHOWN_FIBERS = 64, 15, 5
local LOOP = "[the loop and its system calls]"

local function percent(share) return ("%.1f%%"):format(100 * share) end

local FUNCTIONS = {
  { "SHARE", "share", percent },
  { "SELF", "self", columns.ms },
  { "TOTAL", "total", columns.ms },
  { "FUNCTION", "name", left = true },
}
local FIBERS =
  { { "CPU", "cpu", columns.ms }, { "FIBER", "id" }, { "STARTED", "started", left = true } }

local Profile = {}

---@async
function Profile.__view(result)
  local heading = "%s of processor time in %s"
  return table.concat({
    heading:format(columns.ms(result.cpu), columns.ms(result.elapsed)),
    listing.draw(FUNCTIONS, table.move(result.functions, 1, SHOWN_FUNCTIONS, 1, {})),
    listing.draw(FIBERS, table.move(result.fibers, 1, SHOWN_FIBERS, 1, {})),
    "`:save FILE` writes the folded stacks, for a flame graph",
  }, "\n\n")
end

---A profile's stacks in the form that flame graph tools read, or nil for any other value.
---@return string?
function profile.folded(value) return getmetatable(value) == Profile and value.folded or nil end

local function label(info)
  if info.what == "C" then return info.name and info.name .. " [C]" end
  local place = ("%s:%d"):format(look.shorten(info.short_src), info.linedefined)
  return (
    (info.name and info.name ~= "?" and info.name .. " " .. place or place):gsub("[;%c]", "_")
  )
end

---The interrupted stack, outermost first, and the outermost of the user's functions in it.
local function read_stack()
  local labels, started = {}, nil
  for level = ticks.LEVEL + 1, ticks.LEVEL + MAX_DEPTH do
    local info = debug.getinfo(level, "Sn")
    if not info then break end
    local name = label(info)
    if name then table.insert(labels, 1, name) end
    local is_ours = info.what == "C" or errors.is_ours(info)
    if not is_ours then started = ("%s:%d"):format(info.short_src, info.linedefined) end
  end
  return labels[1] and table.concat(labels, ";") or LOOP, started or labels[1]
end

---@async
local function by_function(stacks, cpu)
  local rows, named = {}, {}
  for stack, ms in pairs(stacks) do
    local counted = {}
    for name in stack:gmatch "[^;]+" do
      local row = named[name] or { name = name, self = 0, total = 0, share = 0 }
      if not named[name] then rows[#rows + 1] = row end
      if not counted[name] then row.total = row.total + ms end
      named[name], counted[name] = row, true
    end
    local innermost = named[stack:match "[^;]*$"]
    innermost.self = innermost.self + ms
    innermost.share = innermost.self / cpu
    core.pace()
  end
  return listing.new(FUNCTIONS, rows, { by = "self" })
end

---@async
local function summarise(stacks, fibers, elapsed)
  local cpu, lines, rows = 0, {}, {}
  for stack, ms in pairs(stacks) do
    cpu, lines[#lines + 1] = cpu + ms, ("%s %d\n"):format(stack, ms)
  end
  for _, row in pairs(fibers) do
    rows[#rows + 1] = row
  end
  return setmetatable({
    cpu = cpu,
    elapsed = math.floor(elapsed),
    functions = by_function(stacks, cpu),
    fibers = listing.new(FIBERS, rows, { by = "cpu" }),
    folded = table.concat(lines),
  }, Profile)
end

---@async
---@param length number # in ms
function profile.take(length)
  local stacks, fibers, began = {}, {}, core.now()
  do
    local _ticks <close> = ticks.listen(function(id, ms)
      if ms == 0 then return end
      local stack, started = read_stack()
      stacks[stack] = (stacks[stack] or 0) + ms
      fibers[id] = fibers[id] or { id = id, cpu = 0, started = started }
      fibers[id].cpu = fibers[id].cpu + ms
    end)
    local before = hook.loop_ms()
    core.await_sleep(length)
    local between = hook.loop_ms() - before
    if between > 0 then stacks[LOOP] = (stacks[LOOP] or 0) + between end
  end
  return summarise(stacks, fibers, core.now() - began)
end

return profile
