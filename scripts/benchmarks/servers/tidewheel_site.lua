--- The parts of a web site. nginx_site.conf has most of the same routes.
local client = require "tidewheel.http.client"
local http = require "tidewheel.http"

local app = http.router()

local function says(value) return 200, {}, tostring(value) end

local function shows_id(req) return says(req.params.id) end

for n = 1, 300 do
  app:get(("/api/things%d/:owner/items/:id"):format(n), shows_id)
end

local layered = http.router():get("/layered", function(req) return says(req.layers) end)
for _ = 1, 5 do
  layered:use(function(inner)
    return function(req)
      req.layers = (req.layers or 0) + 1
      local status, headers, body = inner(req)
      headers["x-layers"] = req.layers
      return status, headers, body
    end
  end)
end
app:get("/layered", layered)

local rows = {}
for n = 1, 1000 do
  rows[n] = { n, "Port number " .. n, n + 0.25, n % 2 == 0 }
end
app:get("/rows", function() return http.json(rows) end)
app:post("/rows", function(req) return says(#req:json()) end)

app:post("/form", function(req) return says(req:form().field10) end)
app:post("/upload", function(req) return says(req:form().file.size) end)
app:post("/length", function(req) return says(#req:body()) end)

app:get("/cookie", function(req)
  local cookie = http.cookie("seen", req.cookies.theme, { max_age = "1h" })
  return 200, { ["set-cookie"] = cookie }, req.cookies.theme
end)

local page = http.template "<% for i = 1, 100 do %><tr><td><%= i %><td><%= rows[i][2] %><% end %>"
app:get("/page", function() return http.html(page { rows = rows }) end)

app:get("/pieces", function()
  local n = 0
  return 200,
    {},
    function()
      n = n + 1
      return n <= 100 and "a piece of a reply\n" or nil
    end
end)

app:get("/events", function()
  return http.events(function(send)
    for _ = 1, 100 do
      send "high water"
    end
  end)
end)

local hello = http.router():get("/hello", function() return says "Hello, World!" end)
local backend
app:get("/fetch", function()
  backend = backend or "http://" .. assert(http.listen("127.0.0.1:0", hello)).address .. "/hello"
  return says(assert(client.get(backend, { headers = { accept = "text/plain" } })).body)
end)

return app
