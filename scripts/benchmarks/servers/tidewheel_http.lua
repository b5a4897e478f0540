--- The same routes as in nginx.conf.
local http = require "tidewheel.http"

local app = http.router()

-- Read on first use, so that they do not change the collector's pace in other cases.
local bodies = {}

app:get("/hello", function() return 200, { ["content-type"] = "text/plain" }, "Hello, World!" end)

app:get("/json", function() return http.json { message = "Hello, World!" } end)

app:get(
  "/users/:id",
  function(req) return http.json { req.params.id, req.query.q, req.headers["user-agent"] } end
)

app:post(
  "/length",
  function(req) return 200, { ["content-type"] = "text/plain" }, tostring(#req:body()) end
)

for _, name in ipairs { "medium", "large" } do
  app:get("/body/" .. name, function()
    bodies[name] = bodies[name] or io.lines(name, "a")()
    return 200, { ["content-type"] = "text/plain" }, bodies[name]
  end)
end

return app
