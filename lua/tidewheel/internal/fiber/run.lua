--- `tw.run`: the loop's whole life, from the root fiber to the last closed socket.
local Channel = require "tidewheel.internal.sync.channel"
local core = require "tidewheel.core"
local drivers = require "tidewheel.driver.current"
local dump = require "tidewheel.internal.fiber.dump"
local errors = require "tidewheel.internal.fiber.errors"
local hooks = require "tidewheel.internal.net.hooks"
local net = require "tidewheel.internal.net"
local scopes = require "tidewheel.internal.fiber.scopes"
local services = require "tidewheel.internal.system.services"
local signal = require "tidewheel.internal.system.signal"
local units = require "tidewheel.schema.units"

local MAX_GENERATIONS = 100 -- of fibers that the cleanup of cancelled fibers starts
local USUAL_TIME = 10000 -- of a timeout or a grace period
local EXIT_STATUS = { INT = 130, TERM = 143 }

---@class tw.RunOptions
---@field virtual? boolean # timers run on a clock that jumps whenever nothing else can happen
---@field timeout? number|string # in real time, for the whole run
---@field shutdown? boolean|number|string # stop on SIGINT or SIGTERM; a duration is a grace period

local function duration(value) return units.setting(value, USUAL_TIME) end

---Each gives the value to use, or nil and perhaps a complaint.
local OPTIONS = {
  virtual = function(value)
    if type(value) == "boolean" then return value end
  end,
  timeout = duration,
  shutdown = function(value)
    if value == true then return true end
    return duration(value)
  end,
}

local function abort(object) object:abort() end
local function close(object) (object.hang_up or object.close)(object) end

local function each_object(action)
  for _, object in ipairs(core.objects()) do
    action(object)
  end
end

---Cancels every fiber, ends every object with `finish`, and lets all of them unwind. What their
---cleanup starts is left alone until they are gone, and is then treated likewise.
local function wind_down(finish)
  local generations = 0
  repeat
    if core.stats().fibers > 0 then generations = generations + 1 end
    each_object(finish)
  until core.unwind(generations > MAX_GENERATIONS) == "done" and #core.objects() == 0
end

---One call of `tw.run`. Closing it puts back what it changed in the process.
---@class tw.Run
---@field options tw.RunOptions
---@field outcome? table # the root's, as `pcall` gives it
---@field traceback? string
---@field signal? string # that stopped it
local Run = {}

function Run:__close()
  services.reset()
  if self.signal then core.default_signals(false) end
  if self.options.virtual then core.set_virtual(false) end
end

---@param run tw.Run
local function catch_signals(run)
  assert(signal.listen({ "INT", "TERM" }, function(listener, name)
    listener:close()
    core.default_signals(true) -- the second one kills, even if cleanup is stuck
    run.signal = name
    core.stop()
  end))
end

---@param run tw.Run
local function call_root(run, fn, ...)
  if run.options.shutdown then catch_signals(run) end
  services.start()
  return fn(...)
end

---Services do not keep a run going by themselves: they stop once nothing is served any more.
---@async
local function outlive_servers()
  repeat
    local ended, count = Channel.new(math.maxinteger), 0
    for _, object in ipairs(core.objects()) do
      if net.is_serving(object) then
        count = count + 1
        net.Listener.defer(object, function() ended:try_put(true) end)
      end
    end
    for _ = 1, count do
      ended:get()
    end
    core.yield()
  until count == 0
  services.finish()
end

---@param run tw.Run
local function root(run, ...)
  run.outcome = table.pack(xpcall(call_root, errors.trace, run, ...))
  run.traceback = errors.traceback()
  if not run.outcome[1] then core.stop() end
  hooks.reclaim(true) -- their other ends may be ours, and would keep the loop going
  if run.outcome[1] and services.are_running() then core.fiber(outlive_servers) end
end

---Fibers unwind before their connections close, so that they can still say goodbye.
---@param run tw.Run
local function shut_down(run)
  each_object(function(object)
    if getmetatable(object) == net.Listener then net.Listener.close(object) end
  end)
  local grace = run.options.shutdown
  services.drain()
  if type(grace) == "number" then core.loop(grace) end
  if services.are_running() then
    ---@async
    core.fiber(function()
      services.finish()
      core.stop()
    end)
    core.loop()
  end
  if core.stats().fibers > 0 then core.unwind() end -- with none, it would wait for any event
  wind_down(close)
end

---@param run tw.Run
---@return string? problem
local function run_to_the_end(run)
  local ending = core.loop(run.options.timeout)
  if ending == "done" and not run.signal then
    each_object(close) -- what was only left open ends as quietly as if it had been closed
    ending = core.loop(run.options.timeout)
  end
  if run.signal or ending == "stopped" and run.outcome and run.outcome[1] then
    return shut_down(run)
  end

  local problem = ending == "deadlock" and "deadlock: every fiber waits, and nothing can wake one"
    or ending == "overdue" and ("the run took more than %g ms"):format(run.options.timeout)
  local report = problem and problem .. "\n" .. tostring(dump.fibers()) or nil
  wind_down(abort)
  return report
end

---@param given tw.RunOptions
local function run_with(given, fn, ...)
  if not core.is_callable(fn) then error("bad argument to 'run' (function expected)", 2) end
  local options = {}
  for name, value in pairs(given) do
    if not OPTIONS[name] then error(("run: %s is not an option"):format(name), 2) end
    local parsed, complaint = OPTIONS[name](value)
    if parsed == nil then
      error(("run: %s %s"):format(name, complaint or ("cannot be %s"):format(value)), 2)
    end
    options[name] = parsed or nil
  end
  if core.current() then
    if options.virtual and not core.is_virtual() then
      error("run: virtual time cannot begin inside another run", 2)
    end
    return scopes.with_timeout(options.timeout, fn, ...)
  end

  local _driver <close> = drivers.begin_run()
  if options.virtual then core.set_virtual(true) end
  local run <close> = setmetatable({ options = options }, Run)
  core.fiber(root, run, fn, ...)
  local problem = run_to_the_end(run)
  if problem then error(problem, 2) end
  local outcome = run.outcome --[[@as table]]
  if run.signal and (outcome[1] or errors.is_cancellation(outcome[2])) then
    return EXIT_STATUS[run.signal]
  end
  if outcome[1] then return table.unpack(outcome, 2, outcome.n) end
  errors.rethrow(outcome[2], run.traceback)
end

---Runs `fn` as the root fiber, and the loop until no fiber, listener, served connection or unsent
---output is left. If `fn` fails, the rest is cancelled and its error is raised here.
---@param fn function
---@param ... any # passed to `fn`
---@return any ... # what `fn` returned
---@overload fun(options: tw.RunOptions, fn: function, ...): ...
local function run_loop(fn, ...)
  if type(fn) == "table" and not core.is_callable(fn) then return run_with(fn, ...) end
  return run_with({}, fn, ...)
end

return run_loop
