--- Usage, in the checkout: tidewheel run spec/faults/wild/main.lua FOLDER SEED CALLS [PREFIX]
---
--- Makes CALLS wild calls of each function whose name starts with PREFIX, each function in a
--- caged process of its own, and prints a line for it. FOLDER is for scratch files, and holds
--- cert.pem and key.pem.
local cage = require "tidewheel_cage"
local call_wildly = require "spec.faults.wild.calls"
local core = require "tidewheel.core"
local files = require "spec.support.files"
local lfs = require "lfs"
local objects = require "spec.faults.wild.objects"
local targets = require "spec.faults.wild.targets"
local values = require "spec.faults.wild.values"

local folder, seed, calls, prefix = ...
prefix = prefix or ""

local SECONDS = 60
local LAST = 3 -- the exit status of a child that finds no such method
local READABLE = { lfs.currentdir(), "/usr", "/lib", "/proc/self" }

local function starts(text, start) return text:sub(1, #start) == start end

local function is_short(ms) return (tonumber(ms) or math.huge) <= 10 end

---These block by design: for as long as they are told to, or until everything else has ended.
local BLOCKING = {
  ["tidewheel.run"] = function() return core.stats().fibers + #core.objects() == 0 end,
  ["tidewheel.core.unwind"] = function() return core.stats().fibers > 0 or #core.objects() == 0 end,
  ["tidewheel.core.loop"] = function(arguments) return arguments.n > 0 and is_short(arguments[1]) end,
  ["tidewheel.core.disk.lock"] = function(arguments)
    return not tonumber(arguments[2]) or is_short(arguments[2])
  end,
}

local function any_arguments() return true end

local function run_in_cage(target)
  local hash = 0
  for _, byte in ipairs { target.name:byte(1, -1) } do
    hash = hash * 31 + byte
  end
  math.randomseed(math.tointeger(seed), hash)
  cage.close(table.unpack(READABLE))
  objects.patience = 50 -- a wild call may have stopped the loop from working
  call_wildly(target, tonumber(calls), BLOCKING[target.name] or any_arguments)
  objects.turn()
  os.exit(0, true)
end

local function report(note, status)
  if status == 0 then return print("ok " .. note:match "^[^(]*") end
  print(("FAILED with status %d: %s"):format(status, note))
end

local function try_function(target)
  local note, status = cage.fork(SECONDS)
  if not note then run_in_cage(target) end
  report(note, status)
end

---The objects are made before the cage closes, since some need a program or a port.
local function try_method(kind, index)
  local note, status = cage.fork(SECONDS)
  if note then
    if status ~= LAST and note ~= "" then report(note, status) end
    return status ~= LAST and note ~= "making a " .. kind
  end
  cage.note("making a " .. kind)
  local object = values.object(kind, "live") or assert(objects.new(kind, "live"))
  local target = targets.of_object(object)[index]
  if not target then os.exit(LAST) end
  target.kind, target.name = kind, kind .. ":" .. target.name:gsub("^%.", "")
  cage.note ""
  if not starts(target.name, prefix) then os.exit(0) end
  cage.note(target.name)
  for _, state in ipairs(objects.STATES) do
    values.object(kind, state)
  end
  run_in_cage(target)
end

local functions = targets.of_modules()
package.path = ("%s/?.lua;%s"):format(lfs.currentdir(), package.path)
assert(lfs.chdir(folder))
files.write("file", "text\n")
assert(core.set_spool_dir ".")
collectgarbage()

for _, target in ipairs(functions) do
  if starts(target.name, prefix) then try_function(target) end
end
for _, kind in ipairs(objects.KINDS) do
  local index = 1
  local is_wanted = starts(kind, prefix) or starts(prefix, kind .. ":")
  while is_wanted and try_method(kind, index) do
    index = index + 1
  end
end
