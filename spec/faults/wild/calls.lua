--- Calls one function over and over. Its complaints steer the arguments past its checks.
local cage = require "tidewheel_cage"
local core = require "tidewheel.core"
local objects = require "spec.faults.wild.objects"
local values = require "spec.faults.wild.values"

local random = math.random

local MAX_ARGUMENTS = 8

local function in_fiber(spawn, call)
  local started, fiber = pcall(spawn, call)
  objects.turn()
  if not started then return end
  fiber:cancel()
  if not fiber:is_done() then objects.turn() end
end

local PLACES = {
  { "outside a fiber", function(call) call() end },
  { "in a fiber", function(call) in_fiber(core.fiber, call) end },
  { "in a fiber", function(call) in_fiber(core.fiber, call) end },
  { "in a coroutine", function(call) pcall(coroutine.wrap(call)) end },
  { "in a fiber's coroutine", function(call) in_fiber(core.fiber, coroutine.wrap(call)) end },
  {
    "in a fiber of the first argument",
    function(call, owner)
      in_fiber(
        function() return core.is_connection(owner) and owner:spawn(call) or core.fiber(call) end
      )
    end,
  },
}

---Rolls anew the argument that was refused, or else any one or the number of them.
local function vary(arguments, shown, complaint)
  local place, hint = complaint:match "bad argument #(%d+)[^(]*(.*)"
  place = tonumber(place)
  if place and place <= MAX_ARGUMENTS and random(10) > 1 then
    arguments[place], shown[place] = values.like(hint:lower():gsub("got .*", ""))
  elseif random(6) == 1 then
    arguments.n = random(0, random(MAX_ARGUMENTS))
    return
  else
    place = random(math.min(arguments.n + 1, MAX_ARGUMENTS))
    arguments[place], shown[place] = values.any()
  end
  arguments.n = math.max(arguments.n, place)
end

---@param target { name: string, fn: function, kind?: string }
---@param may_call fun(arguments: table): boolean
return function(target, count, may_call)
  local arguments, shown, complaint, history = { n = 0 }, {}, "", { "", "" }
  for i = 1, MAX_ARGUMENTS do
    shown[i] = "nil"
  end
  for _ = 1, count do
    vary(arguments, shown, complaint)
    if target.kind and (arguments[1] == nil or random(3) == 1) then
      arguments[1], shown[1] = values.object(target.kind, objects.STATES[random(6) - 3] or "live")
      arguments.n = math.max(arguments.n, 1)
    end
    complaint = ""
    if may_call(arguments) then
      local place, given = PLACES[random(#PLACES)], { table.unpack(arguments, 1, arguments.n) }
      local text = table.concat(shown, ", ", 1, arguments.n)
      history = { ("%s(%s) %s"):format(target.name, text, place[1]), history[1], history[2] }
      cage.note(table.concat(history, "\n  after "))
      values.in_use = given
      local n = arguments.n
      place[2](function()
        local ok, result = pcall(target.fn, table.unpack(given, 1, n))
        complaint = not ok and type(result) == "string" and result or ""
        if ok and type(result) == "function" then pcall(result, table.unpack(given, 2, n)) end
      end, given[1])
    end
  end
end
