--- The same as node_websocket.js.
local http = require "tidewheel.http"
local websocket = require "tidewheel.websocket"

local members = {}

return {
  echo = http.websocket(function(ws)
    for data, kind in ws:messages() do
      ws:send(data, kind)
    end
  end),

  fan_out = http.websocket(function(ws)
    members[ws] = true
    for data, kind in ws:messages() do
      websocket.broadcast(members, data, kind)
    end
    members[ws] = nil
  end),
}
