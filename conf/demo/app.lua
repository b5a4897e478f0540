-- An HTTP app: a page, a parameter and a query as JSON, a request body, and a streamed reply.
local http = require "tidewheel.http"
local tw = require "tidewheel"

local app = http.router()

app:get(
  "/",
  function()
    return 200, { ["content-type"] = "text/html; charset=utf-8" }, http.file "demo/index.html"
  end
)

app:get("/hello", function() return 200, { ["content-type"] = "text/plain" }, "Hello, World!" end)

app:get(
  "/users/:id",
  function(req)
    return http.json { id = req.params.id, q = req.query.q, agent = req.headers["user-agent"] }
  end
)

app:post("/echo", function(req) return 200, {}, req:body() end)

app:get("/countdown", function()
  local left = 4
  local function next_line()
    left = left - 1
    if left < 0 then return nil end
    tw.await_sleep(300)
    return left > 0 and left .. "\n" or "Lift-off\n"
  end
  return 200, {}, next_line
end)

return app
