--- The connection beneath a WebSocket. A fiber in `receive` reads from it directly. Its steps come
--- only while none does, and answer pings and close frames for an app that is busy elsewhere.
local WebSocket = require "tidewheel.websocket.socket"
local kept_request = require "tidewheel.websocket.kept_request"
local tw = require "tidewheel"
local wire = require "tidewheel.core.websocket"

local CONTINUATION, FIRST_CLOSE_CODE = 0, 1000
local GOING_AWAY, INTERNAL_ERROR = 1001, 1011
local FAREWELLS = { reload = "the server is reloading", stop = "the server is stopping" }

local poll, trace, xpcall = wire.poll, tw.trace, xpcall

---@class tw.WebSocketStepper
---@field init? async fun(ws: tw.WebSocket)
---@field event_step? async fun(ws: tw.WebSocket, data: string, kind: "text"|"binary")

---@alias tw.WebSocketHandler (async fun(ws: tw.WebSocket))|tw.WebSocketStepper

---@class tw.WebSocketConnection: tw.Protocol
---@field ["tw.websocket"] tw.WebSocket
---@field ["tw.settings"] table # checked options
---@field ["tw.request"]? tw.Request # until `init`
---@field ["tw.stepper"]? tw.WebSocketStepper
---@field ["tw.body"]? async fun(ws: tw.WebSocket)
local Base = tw.protocol "websocket"

Base["tw.sealed"] = true

---Takes the outcome of a call of the app. An error is logged, and the peer is told only that there
---was one.
---@param ws tw.WebSocket
local function conclude(ws, ok, err)
  if ok then return end
  tw.report(err, ws["tw.conn"])
  WebSocket.close(ws, INTERNAL_ERROR)
end

---@async
---@param ws tw.WebSocket
local function run(body, ws)
  conclude(ws, xpcall(body, trace, ws))
  WebSocket.close(ws)
end

---A handler is given time to finish with the last message, and for what follows its loop.
---@async
---@param conn tw.WebSocketConnection
local function wind_up(conn)
  local ws = conn["tw.websocket"]
  WebSocket.note_loss(ws)
  local fiber = ws["tw.fiber"]
  if ws["tw.is_client"] and not ws["tw.deaf"] then return end -- its owner may yet receive
  if fiber and not fiber:is_done() then
    pcall(tw.with_timeout, conn["tw.settings"].close_timeout or nil, fiber.await, fiber)
    fiber:cancel()
  end
  wire.forget(ws)
  conn:close()
end

---@async
function Base:init()
  local ws, body, stepper = self["tw.websocket"], self["tw.body"], self["tw.stepper"]
  local req = self["tw.request"]
  self["tw.request"] = nil
  self:defer(wind_up)
  if req then kept_request.keep(ws, req) end
  local interval = self["tw.settings"].ping_interval
  if interval then self:set_heartbeat(interval) end
  if body then ws["tw.fiber"] = tw.fiber(run, body, ws) end
  if not (stepper and stepper.init) then return end
  ws["tw.busy"] = true
  conclude(ws, xpcall(stepper.init, trace, ws))
  ws["tw.busy"] = nil
end

---A message is left for `receive`. This waits for that, since the end of input behind it would
---otherwise close the connection.
---@async
function Base:event_step()
  local ws = self["tw.websocket"]
  while not ws["tw.close_code"] do
    local payload, event = poll(ws, not ws["tw.deaf"])
    if payload == nil then return end
    if payload or event == CONTINUATION or event >= FIRST_CLOSE_CODE then
      WebSocket.take(ws, payload, event)
      tw.pace()
    else
      ws["tw.busy"] = tw.current()
      -- A step that let its cancellation through would close the connection, and drop the input.
      local woken = pcall(tw.park, "a message is waiting for receive")
      ws["tw.busy"] = nil
      if not woken then return end
    end
  end
end

---Pings a peer that has gone quiet, and drops it if no answer comes.
---@param silence number
function Base:on_heartbeat(silence)
  local ws = self["tw.websocket"]
  local busy, pong_due, settings = ws["tw.busy"], ws["tw.pong_due"], self["tw.settings"]
  local interval, timeout = settings.ping_interval, settings.ping_timeout
  local pause = interval
  if busy or self:unsent() > 0 then
    -- No answer could get past the input or output that is waiting. A message that the app never
    -- takes would hide the peer's leaving too, and only a write brings that out.
    ws["tw.pong_due"] = false
    if busy ~= true and self:unsent() == 0 and silence >= interval then WebSocket.ping(ws) end
  elseif pong_due then
    if silence >= pong_due then return self:abort() end
    pause = math.min(interval, pong_due - silence)
  elseif silence < interval then
    pause = interval - silence
  else
    WebSocket.ping(ws)
    ws["tw.pong_due"] = timeout and silence + timeout
    pause = math.min(interval, timeout or interval)
  end
  self:set_heartbeat(pause)
end

function Base:on_drain(reason)
  WebSocket.send_close(self["tw.websocket"], GOING_AWAY, FAREWELLS[reason])
end

---@param step? async fun(ws: tw.WebSocket, data: string, kind: string)
local function stepping(step)
  ---@async
  ---@param conn tw.WebSocketConnection
  return function(conn)
    local ws = conn["tw.websocket"]
    local data, kind = poll(ws)
    if data ~= nil and kind ~= "text" and kind ~= "binary" then
      data, kind = WebSocket.take(ws, data, kind)
    end
    if not (data and step) then return end
    ws["tw.busy"] = true
    conclude(ws, xpcall(step, trace, ws, data, kind))
    ws["tw.busy"] = nil
  end
end

---The class for connections whose "tw.websocket" has been set.
---@param max_spool integer
---@param handler? tw.WebSocketHandler # none for a client
---@return tw.Protocol
local function class_for(max_spool, handler)
  local class = tw.protocol("websocket", Base) --[[@as tw.WebSocketConnection]]
  class.limits = { idle_timeout = false, max_spool = max_spool }
  class["tw.keeps_input"] = not handler or tw.is_callable(handler) or nil
  if tw.is_callable(handler) then
    class["tw.body"] = handler --[[@as function]]
  elseif handler then
    ---@cast handler tw.WebSocketStepper
    class["tw.stepper"], class.event_step = handler, stepping(handler.event_step)
  end
  return class
end

return class_for
