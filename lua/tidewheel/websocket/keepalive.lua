--- Pings the WebSockets that have gone quiet, and drops those that stay so. Sockets with the same
--- times share one fiber, so an idle one costs no timer.
local WebSocket = require "tidewheel.websocket.socket"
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
  local conn, busy, before = ws["tw.conn"], ws["tw.busy"], ws["tw.silence"]
  local silence = (busy == true or conn:unsent() > 0) and 0 or before + elapsed
  -- The first look may come at once after the last traffic, and so does not count.
  if busy then
    if silence > group.interval then
      silence = 0
      WebSocket.ping(ws)
    end
  elseif before > group.interval + group.timeout - elapsed then
    conn:abort()
  elseif silence > group.interval and before <= group.interval then
    WebSocket.ping(ws)
  end
  ws["tw.silence"] = group.timeout == math.huge and silence > group.interval and elapsed or silence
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
      -- Its own cleanup may have lacked memory.
      if ws["tw.conn"]:is_closed() then keepalive.remove(ws) end
      core.pace()
    end
  end
end

---@param ws tw.WebSocket
function keepalive.add(ws)
  local interval, name = ws["tw.settings"].ping_interval, name_of(ws["tw.settings"])
  if not interval then return end
  local group = groups[name]
  if not group then
    local timeout = ws["tw.settings"].ping_timeout or math.huge
    group = { interval = interval, timeout = timeout, sockets = {}, size = 0, fiber = false }
    groups[name] = group
  end
  group.sockets[ws] = true
  group.size = group.size + 1
  group.fiber = group.fiber or core.fiber(sweep, group)
end

---@param ws tw.WebSocket
function keepalive.remove(ws)
  local name = name_of(ws["tw.settings"])
  local group = groups[name]
  if not (group and group.sockets[ws]) then return end
  group.sockets[ws], group.size = nil, group.size - 1
  if group.size > 0 then return end
  groups[name] = nil
  if group.fiber then group.fiber:cancel() end
end

return keepalive
