--- The server of the soak: two workers, with HTTP and NNTP, each plain and over TLS.
local bytes = require "spec.support.bytes"
local certs = require "spec.support.certs"
local daemon = require "spec.support.daemon"
local server = require "spec.support.server"

local site = {
  WORKERS = 2,
  GROUP = "soak.posts",
  FILE = bytes.noise(100000),
  LARGE = bytes.noise(6 * bytes.MiB),
}

local CONFIG = [[
local tls, store = { cert = %q, key = %q }, %q
return { control = "control", workers = %d, servers = {
  { listen = "127.0.0.1:0", protocol = "http", app = "app.lua", access_log = "/dev/null" },
  { listen = "127.0.0.1:0", protocol = "http", app = "app.lua", tls = tls },
  { listen = "127.0.0.1:0", protocol = "nntp", store = store, posting = true },
  { listen = "127.0.0.1:0", protocol = "nntp", store = store, posting = true, tls = tls },
} }
]]

local ROUTES = [[
local http = require "tidewheel.http"
local file <close> = assert(io.open("large", "rb"))
local large = file:read "a"
app:post("/users/:id", function(req)
  return http.json { req.params.id, req.query.q, req:json().n }
end)
app:post("/echo", function(req) return 200, {}, req:body() end)
app:get("/large", function() return 200, {}, large end)
app:get("/file", http.static "public")
app:get("/pieces", http.gzip(function()
  local count = 0
  return 200, { ["content-type"] = "text/plain" }, function()
    count = count + 1
    tw.await_sleep(1)
    return count <= 3 and tostring(count):rep(2000) or nil
  end
end))
app:websocket("/ws", function(ws)
  for data, kind in ws:messages() do ws:send(data, kind) end
end)
]]

---A server as from spec.support.daemon, on the store at that path.
function site.start(store)
  local keys = certs.server()
  local starter = { server = function(_, contents) return server.start(contents) end }
  return daemon.start(starter, nil, {
    ["config.lua"] = CONFIG:format(keys.cert, keys.key, store, site.WORKERS),
    ["app.lua"] = daemon.app("hello", ROUTES),
    ["public/file"] = site.FILE,
    large = site.LARGE,
  })
end

return site
