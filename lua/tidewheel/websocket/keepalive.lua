--- Pings the WebSockets that have gone quiet, and drops those that stay so. Sockets with the same
--- times share one fiber, so an idle one costs no timer.
local core = require "tidewheel.core"

local LOOKS = 4 -- in the shorter of the two times

local keepalive = {}

---@class tw.KeepaliveGroup
---@field interval number
---@field timeout number
---@field sockets table<tw.WebSocket, true>
---@field size integer
---@field fiber tw.Fiber|false

---@type table<string, tw.KeepaliveGroup>
local groups = {}

local function name_of(settings)
  return ("%s %s"):format(settings.ping_interval, settings.ping_timeout)
end

---An answer cannot be expected from behind input or output that is waiting its turn. A message
---that is never taken hides the peer's leaving too, and only a write brings that out.
---@param ws tw.WebSocket
local function look_at(ws, group, elapsed)
  local before = ws.silence
  ws.silence = (ws.busy == true or ws.conn:unsent() > 0) and 0 or before + elapsed
  -- The first look may come at once after the last traffic, and so does not count.
  if ws.busy then
    if ws.silence <= group.interval then return end
    ws.silence = 0
    ws:ping()
  elseif before > group.interval + group.timeout - elapsed then
    ws.conn:abort()
  elseif ws.silence > group.interval and before <= group.interval then
    ws:ping()
  end
  if group.timeout == math.huge and ws.silence > group.interval then ws.silence = elapsed end
end

---@async
---@param group tw.KeepaliveGroup
local function sweep(group)
  local pause = math.min(group.interval, group.timeout) / LOOKS
  while true do
    core.await_sleep(pause)
    local sockets = {}
    for ws in pairs(group.sockets) do
      sockets[#sockets + 1] = ws
    end
    for _, ws in ipairs(sockets) do
      look_at(ws, group, pause)
      if ws.conn:is_closed() then keepalive.remove(ws) end -- its own cleanup may have lacked memory
      core.pace()
    end
  end
end

---@param ws tw.WebSocket
function keepalive.add(ws)
  local interval, name = ws.settings.ping_interval, name_of(ws.settings)
  if not interval then return end
  local group = groups[name]
  if not group then
    local timeout = ws.settings.ping_timeout or math.huge
    group = { interval = interval, timeout = timeout, sockets = {}, size = 0, fiber = false }
    groups[name] = group
  end
  group.sockets[ws] = true
  group.size = group.size + 1
  group.fiber = group.fiber or core.fiber(sweep, group)
end

---@param ws tw.WebSocket
function keepalive.remove(ws)
  local name = name_of(ws.settings)
  local group = groups[name]
  if not (group and group.sockets[ws]) then return end
  group.sockets[ws], group.size = nil, group.size - 1
  if group.size > 0 then return end
  groups[name] = nil
  if group.fiber then group.fiber:cancel() end
end

return keepalive
