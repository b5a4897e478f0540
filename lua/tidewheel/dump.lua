--- `tw.dump_fibers`: which fiber waits for what, and where.
local core = require "tidewheel.core"
local errors = require "tidewheel.errors"

local dump = {}

local MAX_FRAMES = 6
local MAX_DEPTH = 200 -- of a stack that is read; each level costs more than the last

---@class tw.FiberInfo
---@field fiber tw.Fiber
---@field id integer
---@field state "running"|"ready"|"waiting"|"stopped" # the last, at a breakpoint
---@field wait? string # the call that it is parked in
---@field file? string # with `line`, the innermost place in the user's code
---@field line? integer
---@field frames string[] # the innermost first, such as "app.lua:12: in handle"
---@field started? string # "file:line" of the function that it runs
---@field parent? integer # the id of the fiber that spawned it
---@field owner? tw.Connection # or another object, that it ends with
---@field threads thread[] # its own, then the coroutines that it is in; none before it has run
---@field thread? thread # the last of them

---The Lua frames of nested threads, innermost first: the user's, or else Tidewheel's own.
---@param threads thread[]
---@return debuginfo[]
local function read_frames(threads)
  local users, all = {}, {}
  for i = #threads, 1, -1 do
    for level = 0, MAX_DEPTH do
      local frame = debug.getinfo(threads[i], level, "Sln")
      if not frame then break end
      if frame.currentline > 0 then
        all[#all + 1] = frame
        if not errors.is_ours(frame) then users[#users + 1] = frame end
      end
    end
  end
  return users[1] and users or all
end

---A wrapper of ours, such as a nursery's, has the user's function among its arguments.
---@param call any[]
---@param outermost? debuginfo
local function find_start(call, outermost)
  local start = outermost
  for i = 1, 3 do
    local source = type(call[i]) == "function" and debug.getinfo(call[i], "S")
    if source and source.what ~= "C" and not errors.is_ours(source) then
      start = source
      break
    end
  end
  return start and ("%s:%d"):format(start.short_src, start.linedefined)
end

---@param fiber tw.Fiber
---@return tw.FiberInfo? info # nil if the fiber has ended
function dump.fiber(fiber)
  local info = core.inspect(fiber)
  if not info then return nil end
  local frames = read_frames(info.threads)
  info.fiber, info.id, info.thread = fiber, fiber.id, info.threads[#info.threads]
  info.started, info.call = find_start(info.call, frames[#frames]), nil
  if frames[1] then
    info.file, info.line = frames[1].short_src, frames[1].currentline
  end
  info.frames = {}
  for i = 1, math.min(#frames, MAX_FRAMES) do
    local name = frames[i].name and ": in " .. frames[i].name or ""
    info.frames[i] = ("%s:%d%s"):format(frames[i].short_src, frames[i].currentline, name)
  end
  return info
end

local MAX_LISTED = 50

---@param infos tw.FiberInfo[]
---@return string
function dump.format(infos)
  local lines = {}
  for i = 1, math.min(#infos, MAX_LISTED) do
    local info = infos[i]
    lines[#lines + 1] = ("fiber %d%s: %s%s"):format(
      info.id,
      info.owner and " of " .. tostring(info.owner) or "",
      info.wait and "waiting in " .. info.wait or info.state,
      info.started and ", started at " .. info.started or ""
    )
    for _, frame in ipairs(info.frames) do
      lines[#lines + 1] = "  " .. frame
    end
  end
  if #infos > MAX_LISTED then lines[#lines + 1] = ("and %d more"):format(#infos - MAX_LISTED) end
  return table.concat(lines, "\n")
end

local Dump = { __name = "tw.Dump", __tostring = dump.format }

---Every live fiber, oldest first. `tostring` makes a report of the list.
---@return tw.FiberInfo[]
function dump.fibers()
  local infos = core.fibers()
  for i, fiber in ipairs(infos) do
    infos[i] = dump.fiber(fiber)
  end
  return setmetatable(infos, Dump)
end

return dump
