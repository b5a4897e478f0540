--- `tw.run`: the loop's whole life, from the root fiber to the last closed socket.
local core = require "tidewheel.core"
local drivers = require "tidewheel.driver.current"
local errors = require "tidewheel.errors"

---Cancels every fiber, closes every object, and lets all of them unwind.
local function wind_down()
  repeat
    core.cancel_all()
    for _, object in ipairs(core.objects()) do
      object:abort()
    end
  until core.loop() == "done" and #core.objects() == 0
end

---Connections that were only left open end as quietly as if they had been closed.
local function close_leftovers()
  for _, object in ipairs(core.objects()) do
    (object.hang_up or object.close)(object)
  end
  core.loop()
end

---Runs `fn` as the root fiber, and the loop until no fiber, listener, served connection or unsent
---output is left. If `fn` fails, the rest is cancelled and its error is raised here.
---@param fn function
---@param ... any # passed to `fn`
---@return any ... # what `fn` returned
return function(fn, ...)
  if not core.is_callable(fn) then error("bad argument #1 to 'run' (function expected)", 2) end
  if core.current() then return fn(...) end
  local _run <close> = drivers.begin_run()

  local outcome, traceback
  core.fiber(function(...)
    outcome = table.pack(xpcall(fn, errors.trace, ...))
    traceback = errors.traceback()
    if not outcome[1] then core.stop() end
  end, ...)

  local ending = core.loop()
  if ending == "done" then close_leftovers() end
  wind_down()
  if ending == "deadlock" then error("deadlock: every fiber waits, and nothing can wake one", 2) end
  if outcome[1] then return table.unpack(outcome, 2, outcome.n) end
  errors.rethrow(outcome[2], traceback)
end
