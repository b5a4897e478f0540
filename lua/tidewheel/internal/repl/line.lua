--- One line from the prompt, in a fiber of its own. A line that computes for long is made to give
--- way to the server at every tick, which is also how the prompt's Ctrl-C gets through.
local Slot = require "tidewheel.internal.sync.local"
local core = require "tidewheel.core"
local errors = require "tidewheel.internal.fiber.errors"
local ticks = require "tidewheel.internal.repl.ticks"

local UNDISTURBED = 20 -- ms; a line that takes less runs in one piece, as a handler does
local CLEANUP = 50 -- ms after Ctrl-C; then no instruction of the line's is allowed
local CHUNK = "=prompt"

---@class tw.Line
---@field session tw.Session
---@field fiber tw.Fiber
---@field outcome? "ok"|"failed"|"interrupted"
---@field interrupted? boolean
---@field private run integer # ms without a wait
---@field private stopped_for? integer # ms since the first error of an interruption
local Line = {}
Line.__index = Line

---The line that the running fiber belongs to, or descends from.
Line.current = Slot.new { inherit = true }

---Gives a function that makes its caller's locals into variables of the prompt.
local function keeper(variables)
  return function()
    for index = 1, math.huge do
      local name, value = debug.getlocal(2, index)
      if not name then return end
      if name:sub(1, 1) ~= "(" then variables[name] = value end
    end
  end
end

---@param problem? string # from the compiler
function Line.is_unfinished(problem) return problem ~= nil and problem:find "<eof>$" ~= nil end

---Takes the text as an expression if it is one, and else as statements.
---@param text string
---@param env table
---@param variables table
---@return function? call
---@return string? problem
function Line.compile(text, env, variables)
  local chunk, as_expression = load("return " .. text, CHUNK, "t", env)
  if chunk then return chunk end
  local problem
  chunk, problem = load(text, CHUNK, "t", env)
  if not chunk then return nil, Line.is_unfinished(as_expression) and as_expression or problem end
  local keeping = load(text .. "\n;(...)()", CHUNK, "t", env)
  if not keeping then return chunk end
  return function() return keeping(keeper(variables)) end
end

function Line:interrupt()
  self.interrupted = true
  self.fiber:cancel()
end

---Tidewheel's own code is never cut into: it has invariants to keep.
---@param frame debuginfo
---@return string? action
---@return string? err
function Line:on_tick(ms, had_its_turn, can_give_way, frame)
  self.run = (had_its_turn or self.run >= UNDISTURBED) and self.run + ms or ms
  if self.run < UNDISTURBED and not self.interrupted then return end
  if self.stopped_for then self.stopped_for = self.stopped_for + ms end
  if frame.what == "C" or errors.is_ours(frame) then
    return (frame.what == "C" or self.interrupted) and "again" or nil
  end
  -- While a line runs, the prompt sends nothing but its interruption.
  if not can_give_way and self.session:has_input() then self:interrupt() end
  if not self.interrupted then return "give_way" end
  local overdue = (self.stopped_for or 0) >= CLEANUP
  if self.stopped_for and not overdue then return "give_way" end
  self.stopped_for = self.stopped_for or 0
  return overdue and "again" or nil,
    ("%s:%d: interrupted"):format(frame.short_src, frame.currentline)
end

local function trace(err) return { err = err, frames = errors.user_frames(2) } end

---@async
---@param fn async fun()
function Line:main(fn, on_end)
  Line.current:set(self)
  -- The ticks cover `on_end` too: an error's `__tostring` is the user's code.
  local _ticks <close> = ticks.listen(function(_, ms, had_its_turn, can_give_way)
    if Line.current:get() ~= self then return end
    return self:on_tick(ms, had_its_turn, can_give_way, debug.getinfo(ticks.LEVEL, "Sl"))
  end)
  local ok, failure = xpcall(fn, trace)
  if type(failure) ~= "table" then failure = { err = failure, frames = {} } end -- out of memory
  self.outcome = ok and "ok" or self.interrupted and "interrupted" or "failed"
  on_end(self, failure.err, failure.frames)
end

---@param session tw.Session
---@param fn async fun()
---@param on_end fun(line: tw.Line, err: any, frames: string[])
---@return tw.Line
function Line.start(session, fn, on_end)
  local line = setmetatable({ session = session, run = 0 }, Line)
  line.fiber = core.fiber(line.main, line, fn, on_end)
  return line
end

return Line
