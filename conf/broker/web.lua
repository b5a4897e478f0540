--- The broker's topics in a browser. A client of /feed/TOPIC sends its token, which may be empty,
--- and is told OK. Each payload then comes as a binary message.
local http = require "tidewheel.http"
local tw = require "tidewheel"

local POLICY_VIOLATION, TRY_AGAIN_LATER = 1008, 1013

---Called by a publisher's fiber, so it never waits: a browser that falls behind is dropped.
local function on_message(ws, _, payload) ws:send(payload, "binary") end

local function follow(ws, subscribers, topic)
  subscribers[topic] = subscribers[topic] or {}
  subscribers[topic][ws], ws.on_message = true, on_message
  ws:defer(function()
    subscribers[topic][ws] = nil
    if not next(subscribers[topic]) then subscribers[topic] = nil end
  end)
  ws:send "OK"
  repeat
  until not ws:receive()
end

return function(subscribers, check_token)
  local app = http.router()
  app:get(
    "/",
    function() return 200, { ["content-type"] = "text/html" }, http.file "broker/feed.html" end
  )

  app:websocket("/feed/:topic", function(ws)
    local token = tw.with_timeout(10000, ws.receive, ws)
    if not token then return end
    if check_token then
      local valid, problem = check_token(token)
      if problem then return ws:close(TRY_AGAIN_LATER, "tokens cannot be checked now") end
      if not valid then return ws:close(POLICY_VIOLATION, "bad token") end
    end
    follow(ws, subscribers, ws.request.params.topic)
  end, { max_message = "4KiB" })

  return app
end
