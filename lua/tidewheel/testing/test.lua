--- One running test: what it owns, what it has logged, and the checks at its end.
local Server = require "tidewheel.testing.server"
local hooks = require "tidewheel.internal.net.hooks"
local leaks = require "tidewheel.testing.leaks"
local log = require "tidewheel.log"
local schema = require "tidewheel.schema"
local services = require "tidewheel.internal.system.services"
local tw = require "tidewheel"

local PATIENCE = schema.duration { default = "1s" }
local POLL_INTERVAL = 2
local MAX_LOG_SHOWN = 10
local TEARDOWN = "dropped: connection closed$" -- follows from a failure, and explains none

---@class tw.TestOptions
---@field virtual? boolean # run on a virtual clock
---@field timeout? number|string # for the whole test, in real time; 10 s
---@field patience? number|string # for a log entry to come, or a leak to go; 1 s

---@class tw.Test
---@field log { level: tw.LogLevel, message: string }[]
---@field package patience number
---@field package cleanups function[]
---@field package expected string[]
local Test = { __name = "tw.Test" }
Test.__index = Test

Test.OPTIONS = { virtual = "virtual", timeout = "timeout", patience = "patience" }

---Calls `fn` when the test ends, however it ends; the latest first.
---@param fn function
function Test:defer(fn) table.insert(self.cleanups, fn) end

---Closes `object` when the test ends, and returns it. Takes a `nil, message` as `assert` does.
---@generic T
---@param object? T
---@param message? string
---@return T
function Test:own(object, message)
  if not object then error(message, 2) end
  self:defer(function() object:close() end)
  return object
end

---Serves a protocol until the test ends.
---@param handler tw.Handler
---@param options? tw.ListenOptions
---@return tw.TestServer
function Test:serve(handler, options) return Server.new(self, handler, options) end

---Serves an HTTP app until the test ends.
---@param app tw.App
---@param options? tw.ListenOptions
---@return tw.TestServer
function Test:serve_app(app, options)
  return Server.new(self, require("tidewheel.http").protocol, schema.merge({ app = app }, options))
end

---Calls `probe` until it gives a true value or patience runs out, and returns its last value.
---@async
---@param test tw.Test
local function poll(test, probe)
  local deadline, value = tw.now() + test.patience, probe()
  while not value and tw.now() < deadline do
    tw.await_sleep(POLL_INTERVAL)
    value = probe()
  end
  return value
end

---The log entries so far that match `pattern`.
---@param pattern string
---@return { level: tw.LogLevel, message: string }[]
function Test:logged(pattern)
  local found = {}
  for _, entry in ipairs(self.log) do
    if entry.message:find(pattern) then found[#found + 1] = entry end
  end
  return found
end

---Waits for a log entry and returns its message. Errors that match no longer fail the test.
---@async
---@param pattern string
---@return string
function Test:expect_log(pattern)
  table.insert(self.expected, pattern)
  local entry = poll(self, function() return self:logged(pattern)[1] end)
  if not entry then error(("gave up waiting for %s in the log"):format(pattern), 2) end
  return entry.message
end

---The first error in the log, from an entry on, that `expect_log` has not asked for.
---@param first integer
---@return string?
function Test:unexpected_error(first)
  for i = first, #self.log do
    local entry = self.log[i]
    local excused = entry.level ~= "error"
    for _, pattern in ipairs(self.expected) do
      excused = excused or entry.message:find(pattern) ~= nil
    end
    if not excused then return entry.message end
  end
end

---A failure comes out as it is, unless the log may explain it.
---@param test tw.Test
local function explain(test, failure)
  local report = { tostring(failure) }
  for _, entry in ipairs(test.log) do
    if #report <= MAX_LOG_SHOWN and not entry.message:find(TEARDOWN) then
      report[#report + 1] = ("log: %s: %s"):format(entry.level, entry.message)
    end
  end
  return report[2] and table.concat(report, "\n") or failure
end

---Makes every deferred call, though some fail.
---@param test tw.Test
local function clean_up(test)
  local ok, failure = true, nil
  while #test.cleanups > 0 do
    local done, problem = pcall(table.remove(test.cleanups))
    if ok and not done then
      ok, failure = false, problem
    end
  end
  if not ok then error(failure, 0) end
end

local function forget_shared_state()
  local shared = package.loaded["tidewheel.shared"]
  if shared then shared.close() end
end

---@async
---@param test tw.Test
local function root(test, body)
  local baseline = leaks.measure()
  test:defer(forget_shared_state)
  services.release()
  local results = table.pack(body(test))
  services.finish(test.patience)
  clean_up(test)
  local function is_clean()
    hooks.reclaim() -- kept on purpose, so no leak
    return not leaks.since(baseline)
  end
  if not poll(test, is_clean) then error("left behind: " .. leaks.since(baseline), 0) end
  return results
end

---Runs `body(test)` as the root fiber, and returns what it returns.
---@param body async fun(test: tw.Test): ...
---@param options? tw.TestOptions
---@return any ...
function Test.run(body, options)
  if tw.current() then error("a test cannot start inside a fiber: use t:serve there", 2) end
  options = options or {}
  for name in pairs(options) do
    if not Test.OPTIONS[name] then error(("%s is not an option of a test"):format(name), 2) end
  end
  local patience = schema.check(PATIENCE, options.patience, "patience") or math.huge
  local test = { cleanups = {}, log = {}, expected = {}, patience = patience }
  setmetatable(test, Test)

  local level, sink = log.level, log.sink
  log.level = "debug"
  log.sink = function(at, message) table.insert(test.log, { level = at, message = message }) end
  local run_options = { virtual = options.virtual, timeout = options.timeout or 10000 }
  services.hold() -- until the baseline for leaks has been taken
  local ok, outcome = pcall(tw.run, run_options, root, test, body)
  log.level, log.sink = level, sink
  if not ok then
    pcall(clean_up, test)
    error(explain(test, outcome), 0)
  end
  local unexpected = test:unexpected_error(1)
  if unexpected then error("unexpected error in the log: " .. unexpected, 0) end
  return table.unpack(outcome, 1, outcome.n)
end

return Test
