--- The editor's breakpoints, which every worker is given: those that come later too.
local plain = require "tidewheel.core.plain"

local PATIENCE = 10000

---@class tw.DapBreakpoint
---@field id integer
---@field source table # as the editor named it
---@field line integer
---@field options tw.BreakpointOptions
---@field outcome? integer|string # the line where it is set, or why it is not

---@class tw.DapBreakpoints
---@field catches boolean # stop at errors
---@field is_off? boolean # the program was launched without debugging
---@field private by_file table<string, tw.DapBreakpoint[]>
---@field private last_id integer
local Breakpoints = {}
Breakpoints.__index = Breakpoints

---@return tw.DapBreakpoints
function Breakpoints.new()
  return setmetatable({ by_file = {}, last_id = 0, catches = false }, Breakpoints)
end

local function given(text) return text and text:find "%S" and text or nil end

local function identity(line, options)
  return plain.encode {
    line,
    options.condition or false,
    options.hits or false,
    options.log or false,
  }
end

---Replaces those of one file. One that is as it was keeps its id, and so its count of hits.
---@param path string # the editor's
---@param source table
---@param wishes { line: integer, condition: string?, hitCondition: string?, logMessage: string? }[]
---@return tw.DapBreakpoint[]
function Breakpoints:replace(path, source, wishes)
  local known, list = {}, {}
  for _, breakpoint in ipairs(self.by_file[path] or {}) do
    known[identity(breakpoint.line, breakpoint.options)] = breakpoint
  end
  for i, wish in ipairs(wishes) do
    local options = {
      condition = given(wish.condition),
      hits = given(wish.hitCondition),
      log = given(wish.logMessage),
    }
    local key = identity(wish.line, options)
    self.last_id = self.last_id + 1
    list[i] = known[key]
      or { id = self.last_id, source = source, line = wish.line, options = options }
    known[key] = nil
  end
  self.by_file[path] = list
  return list
end

---Sets them all in one worker.
---@async
---@param worker tw.DapWorker
---@param paths tw.PathMap
---@return tw.DapBreakpoint[] changed # those whose outcome is new
function Breakpoints:give_to(worker, paths)
  local all, wishes, changed = {}, {}, {}
  if self.is_off then return changed end
  for path, list in pairs(self.by_file) do
    for _, breakpoint in ipairs(list) do
      all[breakpoint.id] = breakpoint
      wishes[breakpoint.id] =
        { path = paths:to_server(path), line = breakpoint.line, options = breakpoint.options }
    end
  end
  local ok, outcomes = worker.rpc:try(PATIENCE, "inspect", "set_breakpoints", wishes, self.catches)
  for id, outcome in pairs(ok and outcomes or {}) do
    if all[id].outcome ~= outcome then changed[#changed + 1] = all[id] end
    all[id].outcome = outcome
  end
  return changed
end

return Breakpoints
