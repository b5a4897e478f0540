-- An HTTP app: static files, the news archive, JSON, a form, a streamed reply and live events.
local http = require "tidewheel.http"
local news = require "demo.news"
local tw = require "tidewheel"

-- Without "nosniff", a browser holds plain text back until it has enough to guess another type.
local TEXT =
  { ["content-type"] = "text/plain; charset=utf-8", ["x-content-type-options"] = "nosniff" }

local app = http.router()

app:get("/*file", http.static "demo/public")

app:get("/archive", function() return http.redirect "/archive/" end)
app:get(
  "/archive/*page",
  http.archive(news, {
    title = "The demo's archive",
    about = "This is the demo's news store. Post to it on port 1119, and the article appears here.",
    links = { { text = "Tidewheel", href = "/" } },
  })
)

-- The manual is beside conf/ in the source, and above the examples once they are installed.
local docs <close> = io.open "../docs/api.md"
app:get("/manual/*page", http.static(docs and "../docs" or ".."))

app:get("/hello", function() return 200, { ["content-type"] = "text/plain" }, "Hello, World!" end)

app:get(
  "/users/:id",
  function(req)
    return http.json { id = req.params.id, q = req.query.q, agent = req.headers["user-agent"] }
  end
)

app:post("/echo", function(req)
  local text = req:form().text
  if type(text) ~= "string" then http.fail(422, "send a form with a field named text") end
  return 200, TEXT, text .. "\n"
end)

app:get("/live", function()
  return http.events(function(send)
    while true do
      send { time = os.date "%H:%M:%S", connections = tw.stats().connections }
      tw.await_sleep "1s"
    end
  end)
end)

app:get("/countdown", function()
  local left = 4
  local function next_line()
    left = left - 1
    if left < 0 then return nil end
    tw.await_sleep(500)
    return left > 0 and left .. "...\n" or "Lift-off\n"
  end
  return 200, TEXT, next_line
end)

return app
