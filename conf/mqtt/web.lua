--- A page that follows a topic, and the MQTT over WebSocket that it speaks. Each browser is an
--- ordinary client of the broker at `address`, so it needs the same password.
local http = require "tidewheel.http"
local tw = require "tidewheel"

local UNSUPPORTED_DATA, TRY_AGAIN_LATER = 1003, 1013

local function to_browser(broker, ws)
  repeat
    local bytes = broker:read_some()
  until not (bytes and ws:send(bytes, "binary"))
  ws:close()
end

return function(address)
  local app = http.router()
  app:get(
    "/",
    function() return 200, { ["content-type"] = "text/html" }, http.file "mqtt/feed.html" end
  )

  app:websocket("/mqtt", function(ws)
    local broker <close> = tw.connect(address, { limits = { idle_timeout = false } })
    if not broker then return ws:close(TRY_AGAIN_LATER, "the broker is out of reach") end
    ws:spawn(to_browser, broker, ws)
    for bytes, kind in ws.receive, ws do
      if kind ~= "binary" then return ws:close(UNSUPPORTED_DATA, "MQTT is binary") end
      broker:write(bytes)
    end
  end, { protocols = { "mqtt" } })

  return app
end
