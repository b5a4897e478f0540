--- Cancellation errors, and what becomes of an error that nobody catches.
local core = require "tidewheel.core"
local log = require "tidewheel.log"
local stack = require "tidewheel.internal.fiber.traceback"

local MAX_FIELDS = 10 -- of an error that is a table, in the log

local errors = {}

---@class tw.Cancellation
---@field kind "timeout"|"cancelled"
---@field message string
---@field wait string # the call that was interrupted
---@field file? string
---@field line? integer
---@field scope tw.Token|tw.Fiber # what fired

local Cancellation = { __name = "tw.Cancellation", __cancellation = true }

---@param err tw.Cancellation
function Cancellation.__tostring(err)
  return err.file and ("%s:%d: %s"):format(err.file, err.line, err.message) or err.message
end

local is_users = stack.is_users
errors.is_ours = stack.is_ours

---The frames, from `level` outwards, that are not Tidewheel's own, as lines of a traceback.
---@param level integer
---@return string[]
function errors.user_frames(level)
  local lines = {}
  for depth = level + 1, level + 30 do
    local frame = debug.getinfo(depth, "Sln")
    if not frame then break end
    if is_users(frame) then
      local name = frame.name and ("function '%s'"):format(frame.name) or "a function"
      local what = frame.what == "main" and "main chunk" or name
      lines[#lines + 1] = ("%s:%d: in %s"):format(frame.short_src, frame.currentline, what)
    end
  end
  return lines
end

---The innermost frame, from `level` outwards, that is not Tidewheel's own.
---@param level integer
---@return string? file
---@return integer? line
function errors.caller(level)
  for depth = level + 1, level + 20 do
    local frame = debug.getinfo(depth, "Sl")
    if not frame then return end
    if is_users(frame) then return frame.short_src, frame.currentline end
  end
end

function core.hooks.cancellation(kind, wait, scope, reason)
  local file, line = errors.caller(2)
  local message = wait .. (kind == "timeout" and " timed out" or " was cancelled")
  if reason then message = message .. ": " .. reason end
  local err =
    { kind = kind, message = message, wait = wait, file = file, line = line, scope = scope }
  return setmetatable(err, Cancellation)
end

---True for what a timeout or a cancellation raises.
---@param err any
---@return boolean
function errors.is_cancellation(err) return getmetatable(err) == Cancellation end

---How the message of a refusal ends. `assert` raises only that, and `error` puts a place before it.
errors.OVERLOADED = " is overloaded"

local function is_refusal(err)
  return type(err) == "string" and err:sub(-#errors.OVERLOADED) == errors.OVERLOADED
end

---True for an error that says only that something else is down or overloaded: a table with
---`outage = true`, or the message of a gate's refusal.
---@param err any
---@return boolean
function errors.is_outage(err)
  return type(err) == "table" and rawget(err, "outage") == true or is_refusal(err)
end

---`during` names the request, if the connection lives on, or the service.
---@alias tw.ErrorHook fun(err: any, traceback: string?, conn: tw.Connection?, during: string?)

---A bare table's address would tell nobody anything.
local function fields_of(err)
  local fields = {}
  for name, value in pairs(err) do
    if #fields == MAX_FIELDS then break end
    fields[#fields + 1] = ("%s = %s"):format(name, value)
  end
  table.sort(fields)
  return "{ " .. table.concat(fields, ", ") .. " }"
end

---@return string
local function describe(err)
  local is_bare = type(err) == "table" and not getmetatable(err)
  local ok, text = pcall(is_bare and fields_of or tostring, err)
  return ok and text or ("an error value (a %s) whose __tostring fails"):format(type(err))
end

errors.describe = describe

---@type tw.ErrorHook
local function log_error(err, traceback, conn, during)
  local text = describe(err)
  if during then text = during .. ": " .. text end
  if conn then text = tostring(conn) .. ": " .. text end
  if conn and not during and errors.is_cancellation(err) then return log.debug(text) end
  if errors.is_outage(err) then return log.sparingly("error", describe(err), text) end
  log.error(traceback and text .. "\n" .. traceback or text)
end

local hook = log_error
local rethrown, rethrown_from

---Sets what is told of a failure that no fiber awaits. It cannot wait.
---@param fn? tw.ErrorHook # nil for the default, which logs
---@return tw.ErrorHook previous
function errors.on_error(fn)
  if fn ~= nil and not core.is_callable(fn) then
    error("bad argument #1 to 'on_error' (function expected)", 2)
  end
  local previous = hook
  hook = fn or log_error
  return previous
end

---Is told of each error while its stack still stands, and again if it is reported.
---@type { raised: fun(err: any, traceback: string), reported: tw.ErrorHook }?
errors.witness = nil

---A hook that fails costs neither the report nor whatever the caller has still to do.
---@type tw.ErrorHook
function errors.report(...)
  if errors.witness then pcall(errors.witness.reported, ...) end
  local reported, problem = pcall(hook, ...)
  if reported then return end
  log.error("the error hook failed: " .. describe(problem))
  log_error(...)
end

---Raises an error again, so that what catches it with `errors.trace` sees where it first arose.
---@param err any
---@param traceback? string
function errors.rethrow(err, traceback)
  rethrown, rethrown_from = err, traceback
  error(err, 0)
end

---Where `err` arose. A message handler calls this.
function core.hooks.traceback(err)
  local first = rawequal(err, rethrown) and rethrown_from
  rethrown, rethrown_from = nil, nil
  if first then return first end
  if stack.is_deep(coroutine.running()) then core.note_deep_stack() end
  local traceback = stack.of(err, 3)
  if errors.witness then pcall(errors.witness.raised, err, traceback) end
  return traceback
end

---Kept by coroutine, because a `<close>` may wait between an error and its catch.
local tracebacks = setmetatable({}, { __mode = "k" })

---A message handler for xpcall that leaves the error as it is, and notes its traceback.
---@param err any
---@return any
function errors.trace(err)
  local expected = errors.is_cancellation(err) and err.kind == "cancelled" or is_refusal(err)
  tracebacks[coroutine.running()] = not expected and core.hooks.traceback(err) or nil
  return err
end

---Takes the traceback that `errors.trace` last noted in this coroutine.
---@param err? any # what was caught, if there is a report or a reply to make of it
---@return string?
function errors.traceback(err)
  -- A collection in mid-allocation would keep what the dead frames have left on the stack.
  if err == "not enough memory" then collectgarbage() end
  local thread = coroutine.running()
  local traceback = tracebacks[thread]
  tracebacks[thread] = nil
  return traceback
end

---Reports an error that `errors.trace` has caught, unless it is this fiber's own cancellation.
---@param err any
---@param conn? tw.Connection
---@param during? string # names the request
---@return boolean reported
function errors.report_caught(err, conn, during)
  local traceback = errors.traceback(err)
  if errors.is_cancellation(err) and core.interrupted() then return false end
  errors.report(err, traceback, conn, during)
  return true
end

core.hooks.report = errors.report
core.hooks.log = log.write

return errors
