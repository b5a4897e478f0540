--- Gives memory back to the system once the clients that needed it have left.
---
--- Lua collects only while it allocates, and the allocators keep what is freed for the next crowd.
--- So a worker that has gone quiet would stay as large as it has ever been.
local core = require "tidewheel.core"
local daemon = require "tidewheel.core.daemon"

local LEAST_DROP = 256 -- of connections and fibers together
local LEAST_GROWTH_KIB = 8 * 1024 -- of the heap, over what was left the last time
local QUIET_CHECKS, QUIET_CPU = 4, 0.01 -- in a row, each within so many seconds of processor time
local STEP_KIB = 64

-- One to finish what is under way, one to find the garbage, and one for what had finalizers.
local CYCLES = 3

local shrink = {}

local peak, last_load, last_cpu, quiet_checks = 0, 0, 0, 0
local settled_kib, peak_kib = 0, 0
local is_running = false

---The steps are counted because the generational collector never says that a cycle has ended.
---@async
local function finish_cycle()
  collectgarbage "step"
  for _ = 1, 4 * collectgarbage "count" // STEP_KIB + 1 do
    if collectgarbage("step", STEP_KIB) then return end
    core.yield()
  end
end

---@async
local function give_back()
  daemon.release_spare_memory() -- spare coroutines become garbage
  for _ = 1, collectgarbage "isrunning" and CYCLES or 0 do
    finish_cycle()
  end
  daemon.release_spare_memory()
  settled_kib, peak_kib, is_running = collectgarbage "count", 0, false
end

---Called twice a second. It shrinks when half of the clients have gone and no more are leaving, or
---when the heap has been large and the worker now has nothing to do.
function shrink.check()
  local stats, cpu, kib = core.stats(), os.clock(), collectgarbage "count"
  local load = stats.connections + stats.fibers
  quiet_checks = cpu - last_cpu < QUIET_CPU and quiet_checks + 1 or 0
  settled_kib = math.min(settled_kib, kib)
  peak, peak_kib = math.max(peak, load), math.max(peak_kib, kib)
  local have_left = load <= peak / 2 and peak - load >= LEAST_DROP and load >= last_load
  local is_idle = quiet_checks >= QUIET_CHECKS and peak_kib - settled_kib >= LEAST_GROWTH_KIB
  last_load, last_cpu = load, cpu
  if is_running or not (have_left or is_idle) then return end
  peak, is_running = load, true
  core.fiber(give_back)
end

return shrink
