--- `tw.attach_loop`, `tw.detach_loop` and `tw.loop`: which driver the scheduler runs on.
local Attachment = require "tidewheel.driver.attachment"
local Driver = require "tidewheel.driver"
local binding = require "tidewheel.core.driver"
local books = require "tidewheel.driver.books"
local core = require "tidewheel.core"

local current = {}

---@type tw.Attachment?
local attached
local running = false

---@cast attached tw.Attachment

function core.hooks.driver_forget(fd) attached:forget(fd) end

---After a driver has failed, the fibers unwind on the built-in reactor.
function core.hooks.driver_wait(ms, now)
  if not attached.failure then
    local ok, problem = pcall(attached.wait, attached, ms, now)
    if not ok then attached:fail(problem) end
  end
  if attached.failure then binding.disengage() end
end

function core.hooks.driver_has_work()
  local ok, answer = pcall(attached.has_own_work, attached)
  if not ok then attached:fail(answer) end
  return answer
end

---@return tw.Driver? # nil on the built-in reactor
function current.loop() return attached and attached.driver end

---Resets the attached driver, if there is one, and goes back to the built-in reactor.
---@return tw.Driver? previous
function current.detach()
  if running then error("cannot detach a loop during tw.run", 2) end
  if not attached then return nil end
  local leaving = attached
  binding.disengage()
  attached, books.of(leaving.driver).scheduler = nil, nil
  leaving:cancel_alarm()
  leaving.driver:reset()
  return leaving.driver
end

---@param driver tw.Driver
---@return integer? too_high # an open descriptor that prevents it
local function engage(driver)
  local engaged, too_high = binding.engage(driver.ceiling)
  if not engaged then return too_high end
  attached = Attachment.new(driver)
  books.of(driver).scheduler = attached
end

---Makes later runs take readiness and timers from `loop`, and run its own callbacks too.
---@param loop any # a driver, the luv module or a cqueues controller
---@return tw.Driver? previous
function current.attach(loop)
  if running then error("cannot attach a loop during tw.run", 2) end
  local driver = Driver.wrap(loop)
  local ceiling = driver.ceiling
  if ceiling ~= nil and not (math.type(ceiling) == "integer" and ceiling > 0) then
    error("a driver's ceiling must be a positive integer", 2)
  end
  if driver == current.loop() then return driver end

  local previous = current.detach()
  local too_high = engage(driver)
  if not too_high then return previous end
  if previous then engage(previous) end
  error(("cannot attach this loop: descriptor %d is open, and too high for it"):format(too_high), 2)
end

local Run = {}

function Run.__close()
  running = false
  if not attached then return end
  local failure = attached.failure
  attached.failure = nil
  binding.engage(attached.driver.ceiling)
  local ok, problem = pcall(attached.driver.reset, attached.driver)
  if failure then error(failure.error, 0) end
  if not ok then error(problem, 0) end
end

---Marks the start of `tw.run`. Closing the result resets the driver, and raises what it raised.
---@return table
function current.begin_run()
  if running then error("tw.run cannot be called from a callback of the loop (use tw.fiber)", 3) end
  running = true
  return setmetatable({}, Run)
end

return current
