-- An HTTP app: the news archive, static files, JSON, a request body, and a streamed reply.
local http = require "tidewheel.http"
local news = require "demo.news"
local tw = require "tidewheel"

local app = http.router()

app:get(
  "/*page",
  http.archive(news, {
    title = "Tidewheel",
    about = "This is the demo's news store. Post to it on port 1119, and the article appears here.",
    links = { { text = "More examples", href = "/examples/" } },
  })
)

app:get("/examples", function() return http.redirect "/examples/" end)
app:get("/examples/*file", http.static "demo/public")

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
