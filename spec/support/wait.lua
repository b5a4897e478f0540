--- Waiting for what offers no event. Inside a fiber, the loop runs meanwhile.
local system = require "system"

local wait = {}

---How long anything may take before a spec calls it a hang, in milliseconds. Set a lower
---SPEC_PATIENCE to see a hang sooner.
wait.PATIENCE = tonumber(os.getenv "SPEC_PATIENCE") or 30000

local function pause(ms)
  local core = package.loaded["tidewheel.core"]
  if core and core.current() then return core.await_sleep(ms) end
  system.sleep(ms / 1000)
end

---Calls `probe` until it gives a true value, and returns that value.
function wait.till(what, probe)
  local deadline = system.monotime() + wait.PATIENCE / 2000
  while true do
    local value = probe()
    if value then return value end
    if system.monotime() > deadline then error("gave up waiting for " .. what, 2) end
    pause(2)
  end
end

---Waits until `measure` has left zero and then given one value over 25 turns of the loop, and
---returns that value. Counting turns keeps a starved process from passing for a stalled one.
function wait.steady(measure)
  local last, repeats
  return wait.till("a value to stop changing", function()
    local value = measure()
    last, repeats = value, value == last and repeats + 1 or 0
    return value ~= 0 and repeats >= 25 and value
  end)
end

---Fails if `cpu_ms` (by default, that of this process) shows a busy loop.
function wait.assert_idle(cpu_ms)
  cpu_ms = cpu_ms or function() return os.clock() * 1000 end
  local before = cpu_ms()
  pause(120)
  local used = cpu_ms() - before
  if used > 40 then error(("used %.0f ms of CPU with nothing to do"):format(used), 2) end
end

return wait
