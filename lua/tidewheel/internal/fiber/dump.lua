--- `tw.dump_fibers`: which fiber waits for what, and where.
local core = require "tidewheel.core"
local errors = require "tidewheel.internal.fiber.errors"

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

local OUR_SOURCE = debug.getinfo(1, "S").source:match "^(.*)internal/fiber/dump%.lua$"
local BATCH = 64

---The part of `dump.fiber` that is cheap enough for every fiber of a busy worker.
---@param fiber tw.Fiber
---@return string? file, integer? line, string? started
---@return string? wait # or else its state; nil if it has ended
---@return integer? parent, tw.Connection? owner
function dump.locate(fiber) return core.locate(fiber, OUR_SOURCE) end

---@param id any
---@return tw.Fiber?
function dump.find(id)
  local fiber = math.type(id) == "integer" and id > 0 and core.fibers(nil, id - 1, 1)[1]
  return fiber and fiber.id == id and fiber or nil
end

---Calls `visit` for each fiber that there is now, oldest first, and lets others run meanwhile.
---@async
---@param visit fun(fiber: tw.Fiber)
function dump.each(visit)
  local newest = core.fiber(function() end).id -- or a busy worker's list might never end
  local seen, after = {}, 0 -- a search begins at the latest of these that still lives
  repeat
    while seen[1] and seen[#seen]:is_done() do
      seen[#seen] = nil
    end
    local batch = core.fibers(seen[#seen], after, BATCH)
    for _, fiber in ipairs(batch) do
      after = fiber.id
      if after >= newest then return end
      visit(fiber)
      core.pace()
    end
    seen[#seen + 1] = batch[#batch]
  until not batch[1]
end

---@param fiber tw.Fiber
---@return tw.FiberInfo? info # nil if the fiber has ended
function dump.fiber(fiber)
  local info = core.inspect(fiber)
  if not info then return nil end
  local frames = read_frames(info.threads)
  info.fiber, info.id, info.thread = fiber, fiber.id, info.threads[#info.threads]
  info.file, info.line, info.started = dump.locate(fiber)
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
