--- The first two apps are also in nginx_overload.conf. Each serves about 1,000 requests a second.
local http = require "tidewheel.http"
local tw = require "tidewheel"

local apps = {}

function apps.compute()
  local done = os.clock() + 0.001
  repeat
  until os.clock() >= done
  return 200, {}, "done"
end

function apps.postgres(port)
  local url = ("postgresql://bench@127.0.0.1:%d/postgres"):format(port)
  local db = assert(require("tidewheel.postgres").open(url, { size = 10 }))
  return function()
    assert(db:query "SELECT pg_sleep(0.009)")
    return 200, {}, "done"
  end
end

---What the proxies stand before: 20 requests at a time, and a queue that it never gives up on.
function apps.upstream()
  local threads = tw.semaphore(20)
  return function()
    tw.shield(math.huge, function()
      local _thread <close> = threads:guard()
      tw.await_sleep(19)
    end)
    return 200, {}, "done"
  end
end

---What tidewheel_crowd.lua visits.
function apps.site()
  local app = http.router()
  app:get("/", function() return 200, {}, "hello" end)
  app:websocket("/socket", function(ws) ws:receive() end)
  app:get("/events", function()
    return http.events(function(send)
      send "hello"
      tw.await_sleep(math.huge)
    end)
  end)
  return app
end

return apps
