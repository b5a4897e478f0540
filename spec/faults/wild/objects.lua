--- Objects of each kind in each state, and the loop that they live on.
local core = require "tidewheel.core"
local kinds = require "spec.faults.wild.kinds"

local objects = { KINDS = {}, STATES = { "live", "closed", "resurrected" } }

for kind in pairs(kinds) do
  table.insert(objects.KINDS, kind)
end
table.sort(objects.KINDS)

local function stop_soon()
  core.yield()
  core.stop()
end

---Runs the loop for a couple of turns.
function objects.turn()
  pcall(core.fiber, stop_soon)
  pcall(core.loop, 50)
end

local function make(kind)
  local done, made
  pcall(core.fiber, function()
    done = { pcall(kinds[kind]) }
    made = done[1] and done[2] or nil
    core.stop()
  end)
  pcall(core.loop, objects.patience)
  return made, done and tostring(done[3] or done[2])
end

objects.patience = 10000

---Ends an object in every way that it has.
function objects.close(object)
  for _, method in ipairs { "close", "abort", "cancel", "stop" } do
    pcall(function() object[method](object) end)
  end
  pcall(function() local _closed <close> = object end)
end

---Finalizers run in reverse order, so this holder gets its object back already finalized.
local function resurrect(kind)
  local back, problem
  local holder = setmetatable({}, { __gc = function(self) back = self.object end })
  holder.object, problem = make(kind)
  if type(holder.object) == "userdata" and pcall(core.expect_deferred, holder.object) then
    pcall(holder.object.defer, holder.object, type)
    objects.close(holder.object) -- the loop holds on to what is open
    objects.turn()
  end
  holder = nil -- luacheck: ignore 311
  collectgarbage()
  return back, problem
end

---A new object | nil, why not.
function objects.new(kind, state)
  if state == "resurrected" then return resurrect(kind) end
  local object, problem = make(kind)
  if state == "closed" then
    objects.close(object)
    objects.turn()
  end
  return object, problem
end

return objects
