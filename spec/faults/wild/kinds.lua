--- How to make one object of each kind. Each function runs in a fiber, in a scratch folder.
local core = require "tidewheel.core"
local h2 = require "spec.support.http2"
local http = require "tidewheel.http"
local lfs = require "lfs"
local protocol = require "tidewheel.internal.net.protocol"
local raw_http = require "spec.support.http"
local raw_websocket = require "spec.support.websocket"
local tw = require "tidewheel"

local kinds = {}

local KEYS = { cert = "cert.pem", key = "key.pem" }

local function binding(name) return require("tidewheel.core." .. name) end
local function forever() tw.await_sleep(math.huge) end
local function nothing() end

---Connections last while something refers to them.
local far_ends = setmetatable({}, { __mode = "k" })

local function connection(input)
  local far, near = tw.socket_pair()
  far:write(input)
  far_ends[near] = far
  return near
end

---Serves `input` with the handler that `wrap(keep)` makes, and returns what that gives to `keep`.
local function caught(input, wrap)
  local catch = tw.future()
  local function keep(object)
    catch:resolve(object)
    forever()
  end
  local far = tw.socket_pair { protocol = http.protocol, app = wrap and wrap(keep) or keep }
  far:write(input)
  far_ends[catch:await()] = far
  return catch:await()
end

local H2_POST = h2.PREFACE
  .. h2.frame("SETTINGS", 0, 0)
  .. h2.headers(1, h2.request "POST /", true)
  .. h2.frame("DATA", 0, 1, "body")

local function http2_parts()
  local wire, parts = binding "http2", {}
  local session = wire.session
  function wire.session(conn, limits, serve)
    wire.session = session
    parts.session = session(conn, limits, function(_, stream)
      parts.stream = stream
      return serve(conn, stream)
    end)
    return parts.session
  end
  parts.request = caught(H2_POST)
  return parts
end

function kinds.connection() return connection(raw_http.post("/a?b=c", "line\r\n.\r\n")) end
function kinds.http2_request() return http2_parts().request end
function kinds.http2_session() return http2_parts().session end
function kinds.http2_stream() return http2_parts().stream end
function kinds.request() return caught(raw_http.post("/a?b=c", "d=e")) end
function kinds.served_connection() return kinds.request().conn end
function kinds.websocket() return caught(raw_websocket.request "/", http.websocket) end

function kinds.stalled_connection()
  local conn = connection ""
  conn:write(("x"):rep(400000))
  return conn
end

function kinds.tls_connection()
  local far, near = tw.socket_pair()
  tw.fiber(far.start_tls, far, { verify = false })
  assert(near:start_tls(KEYS))
  far:write "line\r\n"
  far_ends[near] = far
  return near
end

function kinds.deflate_connection()
  local conn = connection ""
  conn:start_deflate()
  return conn
end

local sockets = 0
function kinds.listener()
  sockets = sockets + 1
  return tw.listen(("unix:%d-%d"):format(binding("process").id(), sockets), nothing)
end

function kinds.tls_context() return require("tidewheel.internal.net.tls").context(KEYS, true) end
function kinds.policy() return (protocol.bind(nothing, {})) end
function kinds.limits() return select(2, protocol.bind(http.protocol, { app = nothing })).limits end
function kinds.class() return tw.protocol "wild" end
function kinds.pipe() return select(2, tw.pipe()) end
function kinds.udp() return tw.udp "127.0.0.1:0" end
function kinds.child() return tw.child { "true" } end
function kinds.signal() return tw.signal "USR1" end
function kinds.watch() return tw.watch(binding("system").pipe(), nothing) end
function kinds.descriptor() return core.descriptor((binding("system").socket_pair())) end
function kinds.file() return io.open("file", "r+") end
function kinds.fiber() return tw.fiber(forever) end
function kinds.channel() return tw.channel(1) end
function kinds.ticker() return tw.ticker(1000) end
function kinds.tap() return binding("probe").tap(kinds.connection()) end
function kinds.lock() return binding("disk").lock("lock", 0) end
function kinds.listing() return select(4, binding("disk").list ".") end
function kinds.deflater() return binding("zlib").deflater(1) end
function kinds.inflater() return binding("zlib").inflater() end
function kinds.dot_encoder() return binding("dot").encoder() end
function kinds.dot_decoder() return binding("dot").decoder() end
function kinds.wait_queue() return binding("wait_queue").new() end

function kinds.pollset() return binding "pollset"() end
function kinds.redis_codec() return require("tidewheel.core.redis").codec() end
function kinds.websocket_reader() return binding("websocket").reader(100, false, true) end
function kinds.database() return binding("sqlite").open(":memory:", true) end
function kinds.shelf() return (binding("sqlite").shelf()) end
function kinds.log() return binding("log").file(binding("daemon").open_log "log", "log") end
function kinds.pgconn() return require("tidewheel.core.postgres").start { host = lfs.currentdir() } end
function kinds.store()
  return require("tidewheel.news").open("news.db", { create = true, lock_timeout = "1ms" })
end
function kinds.subscription() return require("tidewheel.shared").subscribe "topic" end

function kinds.frame()
  local frame = require "tidewheel.frame"
  return frame.record { { "a", frame.list(frame.u8, frame.upto "\r\n") }, { "b", frame.rest } }
end

function kinds.gate() return tw.gate(1) end

function kinds.service()
  local catch = tw.future()
  tw.service("wild", function(service) catch:resolve(service) end)
  require("tidewheel.internal.system.services").start(0)
  return catch:await()
end

---The cage allows no `connect`, so the adapter is handed a connection that is made already.
local function connected(socket)
  local connect = tw.connect
  function tw.connect()
    tw.connect = connect
    return connection "line\r\n"
  end
  assert(socket:connect("127.0.0.1", 0))
  return socket
end

function kinds.cosocket() return connected(require("tidewheel.compat.ngx.socket").tcp()) end
function kinds.luasocket() return connected(require("tidewheel.compat.luasocket.tcp").new()) end

kinds.semaphore, kinds.mutex, kinds.future = tw.semaphore, tw.mutex, tw.future
kinds.event, kinds.fiber_local, kinds.router = tw.event, tw.fiber_local, http.router

function kinds.shared_memory()
  local shared = binding "shared"
  return shared.open(binding("daemon").memory("wild", shared.size(1 << 16)))
end

for name, open in pairs { token = tw.with_cancel, nursery = tw.nursery } do
  kinds[name] = function()
    local catch = tw.future()
    tw.fiber(open, function(scope)
      catch:resolve(scope)
      forever()
    end)
    return catch:await()
  end
end

return kinds
