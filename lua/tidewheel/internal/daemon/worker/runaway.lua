--- Code that keeps the processor without ever waiting. A timer finds it (see watchdog.c), and only
--- then is there a hook: to log where it is, and later to stop it.
local errors = require "tidewheel.internal.fiber.errors"
local log = require "tidewheel.log"
local traceback = require "tidewheel.internal.fiber.traceback"
local watchdog = require "tidewheel.core.watchdog"

local runaway = {}

local LONGEST_TICK = 100
local CLEANUP_TICKS = 3 -- after the error, for `<close>` handlers; then no instruction is allowed

---Levels of the stack, as `decide` sees them.
local INTERRUPTED, ITS_CALLER = 2, 3

---Tidewheel's own code is never cut short: it has invariants to keep, and a failure to report.
---@param frame? debuginfo
local function is_application(frame)
  return frame and frame.what ~= "C" and not errors.is_ours(frame)
end

---Says what a C function that returns has to say first. `pcall` and its kin say false.
local function has_caught_error()
  local frame = debug.getinfo(INTERRUPTED + 1, "Sr")
  if frame.what ~= "C" or frame.ntransfer < 2 then return false end
  return select(2, debug.getlocal(INTERRUPTED + 1, frame.ftransfer)) == false
end

---@param warning number|false
---@param timeout number|false
function runaway.watch(warning, timeout)
  local first = math.min(warning or math.huge, timeout or math.huge)
  if first == math.huge then return end
  local tick = math.max(math.min(first / 4, LONGEST_TICK), 1)
  local stopped_at

  ---Gives the next event to be called for, and an error to raise.
  local function decide(is_return, ms, is_new)
    if is_new then
      stopped_at = nil
      local heading = ("a handler has run for %.1f s without waiting"):format(ms / 1000)
      log.warn("%s\n%s", heading, traceback.text(coroutine.running(), INTERRUPTED))
    end
    if not timeout or ms < timeout then return "tick" end

    local frame = debug.getinfo(is_return and ITS_CALLER or INTERRUPTED, "Sl")
    local overdue = stopped_at and ms > stopped_at + CLEANUP_TICKS * tick
    local next_event = (overdue or not stopped_at) and "instruction" or "return"
    if not is_application(frame) then return next_event end
    if next_event == "return" and not (is_return and has_caught_error()) then return next_event end
    stopped_at = stopped_at or ms
    local text =
      "%s:%d: stopped after running for %g s without waiting (call tw.pace in long loops)"
    return overdue and "instruction" or "return",
      text:format(frame.short_src, frame.currentline, timeout / 1000)
  end

  assert(watchdog.start(tick, math.ceil(first / tick), decide))
end

return runaway
