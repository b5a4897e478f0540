--- The server of the soak: two workers, with HTTP, NNTP, LMTP and a protocol of frames, each plain
--- and over TLS.
local bytes = require "spec.support.bytes"
local certs = require "spec.support.certs"
local daemon = require "spec.support.daemon"
local dap = require "spec.dap.support"
local server = require "spec.support.server"

local site = {
  WORKERS = 2,
  LISTENERS = { NNTP = 3, LMTP = 5, frames = 7 }, -- the rest are 1; each has TLS on the next
  GROUP = "soak.posts",
  FILE = bytes.noise(100000),
  LARGE = bytes.noise(6 * bytes.MiB),
}

local CONFIG = [[
local tls, store = { cert = %q, key = %q }, %q
local recipients = { list = "soak.posts" }
return { control = "control", workers = %d, servers = {
  { listen = "127.0.0.1:0", protocol = "http", app = "app.lua", access_log = "/dev/null" },
  { listen = "127.0.0.1:0", protocol = "http", tls = tls, headers = { ["x-site"] = "soak" },
    routes = { ["/"] = { app = "app.lua" },
      ["/users/"] = { rate = "100000/s", allow = "127.0.0.1" } } },
  { listen = "127.0.0.1:0", protocol = "nntp", store = store, posting = true },
  { listen = "127.0.0.1:0", protocol = "nntp", store = store, posting = true, tls = tls },
  { listen = "127.0.0.1:0", protocol = "lmtp", store = store, recipients = recipients },
  { listen = "127.0.0.1:0", protocol = "lmtp", store = store, recipients = recipients, tls = tls },
  { listen = "127.0.0.1:0", protocol = "relay.lua" },
  { listen = "127.0.0.1:0", protocol = "relay.lua", tls = tls },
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
local store = assert(require("tidewheel.news").open %q)
app:get("/search", function(req)
  return 200, {}, assert(store:search { query = req.query.q, excerpts = true }).hits[1].message_id
end)
app:websocket("/ws", function(ws)
  for data, kind in ws:messages() do ws:send(data, kind) end
end)
]]

-- A frame goes to a service, and from there through each adapter to an echo in the soak's process.
local RELAY = [[
local frame, tw = require "tidewheel.frame", require "tidewheel"
local adapters = { require("tidewheel.compat.ngx").socket, (require "tidewheel.compat.luasocket") }
local Relay, Line, jobs = tw.protocol "relay", frame.upto "\r\n", tw.channel(8)
local function echoed(adapter, line)
  local echo <close> = assert(adapter.connect("127.0.0.1", %d))
  assert(echo:send(line .. "\r\n"))
  return assert(echo:receive())
end
tw.service("relay", function(service)
  for job in service:each(jobs) do
    job.answer:resolve(echoed(adapters[#job.line %% 2 + 1], job.line))
  end
end)
function Relay:goodbye() self:write_frame(Line, "bye") end
function Relay:event_step()
  local job = { line = self:read_frame(Line), answer = tw.future() }
  if not job.line then return self:close() end
  jobs:put(job)
  self:write_frame(Line, job.answer:await())
end
return Relay
]]

---An editor with a breakpoint that each frame passes, and whose condition is never true.
function site.attach_editor(started)
  local editor = dap.attach({ own = function(_, value) return value end }, started)
  assert(
    editor:break_at(started:path "relay.lua", { line = 5, condition = "not line" })[1].verified
  )
  return editor
end

---A server as from spec.support.daemon, on the store at that path. It relays to the port.
function site.start(store, echo_port)
  local keys = certs.server()
  local starter = { server = function(_, contents) return server.start(contents) end }
  return daemon.start(starter, nil, {
    ["config.lua"] = CONFIG:format(keys.cert, keys.key, store, site.WORKERS),
    ["app.lua"] = daemon.app("hello", ROUTES:format(store)),
    ["relay.lua"] = RELAY:format(echo_port),
    ["public/file"] = site.FILE,
    large = site.LARGE,
  })
end

return site
