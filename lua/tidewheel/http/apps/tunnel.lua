--- A proxied WebSocket. Its bytes pass unchanged; the upstream's frames are only measured, so that
--- a worker that drains can put a close frame between two of them (RFC 6455 section 5.5).
local tw = require "tidewheel"
local wire = require "tidewheel.core.websocket"

local WINDOW = 64 * 1024
local CLOSE_TIMEOUT = 10 * 1000 -- for the client to answer, and the upstream to hang up
local FINAL, CLOSE, GOING_AWAY = 0x80, 8, 1001

---@class tw.TunnelState
---@field upstream tw.Connection
---@field owed integer # bytes of the frame that the client is in the middle of
---@field held string # the start of a frame, too short to be measured
---@field has_closed? boolean # the client has been sent a close frame, or the start of one
---@field leaving? boolean
---@field relaying? boolean # bytes have been admitted, and their write may be waiting
---@field silenced? boolean # that frame was ours, so nothing may follow it

---@class tw.Tunnel: tw.Protocol
---@field ["tw.tunnel"] tw.TunnelState
local Tunnel = tw.protocol "tunnel"

Tunnel["tw.sealed"] = true
Tunnel.limits = { idle_timeout = "10m" }

---What of the upstream's bytes may go to the client now, and our close frame if its time has come.
---@param state tw.TunnelState
---@param bytes string
---@return string
local function admit(state, bytes)
  if state.silenced then return "" end
  bytes = state.held .. bytes
  local passed = state.owed
  while passed <= #bytes do
    if state.leaving and not state.has_closed then
      state.silenced = true
      return bytes:sub(1, passed) .. wire.frame(CLOSE, (">I2"):pack(GOING_AWAY))
    end
    local size, first = wire.measure(bytes, passed)
    if not size then break end
    if first == FINAL | CLOSE then state.has_closed = true end
    passed = passed + size
  end
  state.owed, state.held = math.max(passed - #bytes, 0), bytes:sub(passed + 1)
  return passed < #bytes and bytes:sub(1, passed) or bytes
end

---@async
---@param client tw.Tunnel
---@param bytes string
local function relay(client, bytes)
  local state = client["tw.tunnel"]
  state.relaying = true
  local written = client:write(admit(state, bytes))
  state.relaying = false
  return written and (not state.leaving or client:write(admit(state, "")))
end

---An orderly end is passed on as one, and any other as a reset.
---@async
---@param from tw.Connection
---@param to tw.Connection
---@param write async fun(to: any, bytes: string): any
local function copy(from, to, write)
  repeat
    local piece, _, code = from:read_some(WINDOW)
    if code == "eof" or code == "truncated" then return to:shutdown() end
    if not piece then return to:flush() and to:abort() end
  until not write(to, piece) or to:unsent() >= WINDOW and not to:flush()
end

function Tunnel:init() self:requeue() end

---@async
function Tunnel:event_step()
  local upstream = self["tw.tunnel"].upstream
  self:spawn(copy, self, upstream, upstream.write)
  copy(upstream, self, relay)
  self:close()
end

---The client's answer goes on to the upstream, which then ends the connection as usual.
---@async
function Tunnel:on_drain()
  local state = self["tw.tunnel"]
  state.leaving = true
  if not state.relaying then self:write(admit(state, "")) end
  tw.await_sleep(CLOSE_TIMEOUT)
  self:close()
end

---Gives the handler that takes the client's connection. From now on `upstream` ends with that.
---@param client any
---@param upstream tw.Connection
---@return tw.Handler
return function(client, upstream)
  client:defer(function() upstream:close() end)
  client["tw.tunnel"] = { upstream = upstream, owed = 0, held = "" }
  return Tunnel
end
