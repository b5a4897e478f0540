--- The same as bun_websocket.js and node_websocket.js.
local http = require "tidewheel.http"
local websocket = require "tidewheel.websocket"

local members = {}

return {
  echo = http.websocket(function(ws)
    for data, kind in ws:messages() do
      ws:send(data, kind)
    end
  end),

  stepped = http.websocket { event_step = function(ws, data, kind) ws:send(data, kind) end },

  fan_out = http.websocket(function(ws)
    members[ws] = true
    for data, kind in ws:messages() do
      websocket.broadcast(members, data, kind)
    end
    members[ws] = nil
  end),
}
