local http = require "spec.support.http"
local server = require "spec.support.server"
local sweep = require "spec.faults.sweep"
local web = require "spec.faults.web"

local FETCHING = [[
local client = require "tidewheel.http.client"
return function(req)
  local response = assert(client.get("http://%s" .. req.path))
  return response.status, {}, response.body
end
]]

local ROUTES = [[{ listen = "127.0.0.1:0", protocol = "http", headers = { ["x-site"] = "tides" },
  access_log = "/dev/null", errors = { [403] = "closed.html" }, routes = {
    ["/api/"] = { proxy = { "http://%s", "http://%s", strip = "/api" }, rate = "100000/s" },
    ["/api/staff/"] = { allow = "10.0.0.0/8" },
  } }]]

---No fault may open a guarded route.
local function visit_routes(client)
  local refusal = http.get(client, "/api/staff/")
  assert(refusal.status < 500)
  sweep.expect("403 Closed", refusal.status .. " " .. refusal.body)
  local response = http.exchange(client, http.post("/api/echo", "ebb"))
  sweep.expect("ebb", web.body_of(response))
  sweep.expect("tides", response.headers["x-site"] or "")
end

describe("with a server behind it,", function()
  local upstream
  local site =
    { ["config.lua"] = ("return { servers = { %s, %s } }"):format(web.SERVER, web.SERVER) }
  for name, text in pairs(web.FILES) do
    site[name] = text
  end

  local proxy, pieces, client =
    web.case(web.body, "send"), web.case(web.pieces), web.case(web.file, "recv")

  local routes = { files = { ["closed.html"] = "Closed" }, exchange = visit_routes, calls = {} }

  setup(function()
    upstream = server.start(site)
    local address = upstream[1].address
    proxy.server = ([[{ listen = "127.0.0.1:0", protocol = "http", proxy = "http://%s" }]]):format(
      address
    )
    -- With no connection kept, each exchange makes its own.
    pieces.server = ([[{ listen = "127.0.0.1:0", protocol = "http",
      proxy = { url = "http://%s", max_idle = 0 } }]]):format(address)
    routes.server = ROUTES:format(address, upstream[2].address)
    client.files = { ["app.lua"] = FETCHING:format(address) }
  end)
  teardown(function()
    local _upstream <close> = upstream
    upstream:stop()
  end)

  pieces.calls = { "socket", "connect" }
  sweep.specs(it, "a proxied body", proxy)
  sweep.specs(it, "a proxied reply in pieces", pieces)
  sweep.specs(it, "the client", client)
  sweep.specs(it, "a site's routes", routes)
end)
