--- Calls that block the loop. A thread finds them (see stall.c), and this says what to do instead.
local core = require "tidewheel.core.stall"
local log = require "tidewheel.log"
local traceback = require "tidewheel.internal.fiber.traceback"

local stall = {}

local PATIENCE = 5000 -- before a stall that goes on is logged without waiting for its end

local FOR_SOCKETS = 'if it uses LuaSocket, require "tidewheel.compat.luasocket" first; '
  .. "otherwise move it to tw.offload"
local FOR_STREAMS = "use tw.read_file or tw.write_file for a file, and tw.execute for a program"

---By the name of the function that blocked.
local REMEDIES = { execute = "use tw.execute", sleep = "use tw.await_sleep" }
for name in ("connect dohandshake receive receivefrom select send toip"):gmatch "%a+" do
  REMEDIES[name] = FOR_SOCKETS
end
for name in ("close flush open popen read write"):gmatch "%a+" do
  REMEDIES[name] = FOR_STREAMS
end

---The innermost call in the application, or failing that in an installed library.
local function culprit(frames)
  local in_library
  for _, frame in ipairs(frames) do
    if traceback.is_users(frame) then
      if not frame.source:find "/share/lua/" then return frame.place end
      in_library = in_library or frame.place
    end
  end
  return in_library
end

local function remedy_for(frames)
  for _, frame in ipairs(frames) do
    if traceback.is_users(frame) then break end
    if REMEDIES[frame.name] then return REMEDIES[frame.name] end
  end
  return "move it to tw.offload"
end

local function report(ms)
  local frames, lines = {}, {}
  for file, line, name in core.stack():gmatch "([^\t\n]*)\t(-?%d+)\t([^\n]*)\n" do
    local frame = { source = "@" .. file, currentline = tonumber(line), name = name }
    frame.place = frame.currentline > 0 and file .. ":" .. line or file
    frames[#frames + 1] = frame
    local is_called = frame.currentline < 0 and name ~= "" and not lines[1]
    if is_called or traceback.is_users(frame) then
      local what = name == "" and "a function" or ("function '%s'"):format(name)
      lines[#lines + 1] = ("\n\t%s: in %s"):format(frame.place, what)
    end
  end
  local place = culprit(frames)
  local text = "%sa call blocked the loop for about %.1f s, and every client waited (%s)"
  local heading = text:format(place and place .. ": " or "", ms / 1000, remedy_for(frames))
  local stack = lines[1] and "\nstack traceback:" .. table.concat(lines) or ""
  log.sparingly("warn", "blocked at " .. (place or "?"), heading .. stack)
end

---@param settings table # the configuration's
function stall.watch(settings)
  local patience = math.min(PATIENCE, (settings.hang_timeout or math.huge) / 4)
  if log.RANKS[log.level] > log.RANKS.warn then patience = math.huge end
  local limit, json = settings.blocked_warning or nil, log.format == "json"
  local file = settings.log_file or nil
  if file and file:find "^/dev/" then file = nil end -- such as /dev/stderr, which is not rotated
  local watching, problem = core.watch(limit, patience, report, json, file)
  if not watching then log.warn("%s", problem) end
end

return stall
