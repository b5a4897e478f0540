--- The latest errors that were reported, each with its stack and its locals as they were then.
--- The locals are kept as short texts, so a failure keeps nothing else alive.
local core = require "tidewheel.core"
local errors = require "tidewheel.internal.fiber.errors"

local KEPT, MAX_LEVELS, MAX_FRAMES, MAX_LOCALS, MAX_TEXT = 20, 40, 8, 24, 2000
local RAISER = 4 -- above `raised`: pcall, the hook and the message handler

---@class tw.Failure
---@field id integer
---@field time string
---@field message string
---@field connection? string
---@field during? string
---@field traceback? string
---@field frames { file: string, line: integer, name: string, locals: table }[]

---@type { recent: tw.Failure[], watchers: table, raised: function, reported: function }
local failures = { recent = {} }

---Each is called with a failure, its fiber, and copies of its frames with the locals' own values.
failures.watchers = {}

---By traceback. Cleanup may wait between an error and its report, while others fail.
local unreported, unreported_count, count = {}, 0, 0

local function is_routine(err)
  local meta = debug.getmetatable(err) or {}
  return meta.__name == "tw.HttpFailure" or errors.is_cancellation(err) and err.kind ~= "timeout"
end

function failures.raised(err, traceback)
  if is_routine(err) then return end
  local frames, show =
    require "tidewheel.internal.repl.frames", require "tidewheel.internal.repl.show"
  local stack, thread = {}, coroutine.running()
  local copies = next(failures.watchers) and core.current() and { fiber = core.current() }
  for level = RAISER + 1, MAX_LEVELS do
    local frame = frames.at(thread, level)
    if frame == nil then break end
    if frame and copies then
      copies[#copies + 1], frame.locals = frame, frames.locals(frame)
    end
    if frame and not frame.ours and #stack < MAX_FRAMES then
      local locals = frames.locals(frame)
      locals = table.move(locals, 1, math.min(#locals, MAX_LOCALS), 1, {})
      for i, variable in ipairs(locals) do
        locals[i] = { name = variable.name, value = show.brief(variable.value) }
      end
      stack[#stack + 1] =
        { file = frame.file, line = frame.line, name = frame.name, locals = locals }
    end
  end
  if unreported_count >= KEPT then
    unreported, unreported_count = {}, 0
  end
  unreported[traceback] = unreported[traceback] or {}
  table.insert(unreported[traceback], { stack = stack, copies = copies })
  unreported_count = unreported_count + 1
end

---@type tw.ErrorHook
function failures.reported(err, traceback, conn, during)
  local noted = table.remove(unreported[traceback] or {}) or {}
  if conn and not during and errors.is_cancellation(err) then return end
  count = count + 1
  table.insert(failures.recent, {
    id = count,
    time = os.date "!%Y-%m-%dT%H:%M:%SZ",
    message = require("tidewheel.internal.repl.show").error(err):sub(1, MAX_TEXT),
    connection = conn and tostring(conn),
    during = during and during:sub(1, MAX_TEXT),
    traceback = traceback,
    frames = noted.stack or {},
  })
  for _, watcher in pairs(noted.copies and noted.copies[1] and failures.watchers or {}) do
    watcher(failures.recent[#failures.recent], noted.copies.fiber, noted.copies)
  end
  if #failures.recent > KEPT then table.remove(failures.recent, 1) end
end

return failures
