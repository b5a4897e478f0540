--- The test kit, for busted or any other runner. Each function runs one test, and raises if it
--- fails, hangs, logs an error that it did not expect, or leaves something open or running.
local Test = require "tidewheel.testing.test"
local core = require "tidewheel.core"
local fuzz = require "tidewheel.testing.fuzz"
local spelling = require "tidewheel.schema.spelling"
local tw = require "tidewheel"

-- Handlers must find the library as the `tidewheel` command gives it to them.
tw.patch_stdlib()

local testing = { run = Test.run }

---@class tw.ServedTestOptions: tw.TestOptions, tw.ListenOptions

---@class tw.ReplayOptions: tw.ServedTestOptions
---@field normalize? fun(output: string): string # removes what may vary, such as an id

---@param options? table
---@return tw.TestOptions for_test
---@return tw.ListenOptions for_listener
local function divide(options)
  local for_test, for_listener = {}, {}
  for name, value in pairs(options or {}) do
    local likely, certain = spelling.nearest(name, Test.OPTIONS)
    if certain and likely ~= name then
      error(("%s is not an option of a test%s"):format(name, spelling.hint(likely)), 3)
    end
    (Test.OPTIONS[name] and for_test or for_listener)[name] = value
  end
  return for_test, for_listener
end

local function check_body(fn)
  if not core.is_callable(fn) then error("the test's function comes after what it tests", 3) end
end

---Calls `fn` with a connection to `handler`. With `tls`, it trusts whatever the server presents.
---@param handler tw.Handler
---@param fn async fun(client: tw.Connection, t: tw.Test): ...
---@param options? tw.ServedTestOptions
---@return any ...
function testing.with_client(handler, fn, options)
  check_body(fn)
  local for_test, for_listener = divide(options)
  local tls = for_listener.tls and { verify = false, host = "localhost" }
  ---@async
  local function body(t) return fn(t:serve(handler, for_listener):connect(tls), t) end
  return Test.run(body, for_test)
end

---Calls `fn` with a server of `app`, whose `get`, `post` and `request` return responses.
---@param app tw.App
---@param fn async fun(server: tw.TestServer, t: tw.Test): ...
---@param options? tw.ServedTestOptions
---@return any ...
function testing.with_app(app, fn, options)
  check_body(fn)
  local for_test, for_listener = divide(options)
  ---@async
  local function body(t) return fn(t:serve_app(app, for_listener), t) end
  return Test.run(body, for_test)
end

---What `handler` answers to `input`. Raises unless that is the same wherever the input is split.
---@param handler tw.Handler
---@param input string
---@param options? tw.ReplayOptions # `virtual` is on unless it is turned off
---@return string output
function testing.replay(handler, input, options)
  local for_test, for_listener = divide(options)
  for_test.virtual = for_test.virtual ~= false
  local normalize = options and options.normalize
  for_listener["normalize"] = nil
  ---@async
  local function body(t) return t:serve(handler, for_listener):replay(input, normalize) end
  return Test.run(body, for_test)
end

---Feeds `handler` seeded conversations of valid and broken frames. Raises with the first that makes
---it fail, and if it hangs or leaks.
---@param handler tw.Handler
---@param frame tw.Frame # what the handler reads
---@param options? tw.FuzzOptions|tw.ServedTestOptions # `virtual` is on unless it is turned off
function testing.fuzz(handler, frame, options)
  local for_test, for_listener = divide(options)
  for_test.virtual = for_test.virtual ~= false
  local for_fuzz = {}
  for name in pairs(fuzz.OPTIONS.fields) do
    for_fuzz[name], for_listener[name] = for_listener[name], nil
  end
  ---@async
  Test.run(function(t) t:serve(handler, for_listener):fuzz(frame, for_fuzz) end, for_test)
end

return testing
