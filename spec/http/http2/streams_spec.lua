local bytes = require "spec.support.bytes"
local certs = require "spec.support.certs"
local client_side = require "spec.support.http"
local files = require "spec.support.files"
local h2 = require "spec.support.http2"
local http = require "tidewheel.http"
local loop = require "spec.support.loop"
local tw = require "tidewheel"
local wait = require "spec.support.wait"

local it = loop.wrap(it)
local serve, KiB, MiB = h2.serve, bytes.KiB, bytes.MiB

local function echo(req) return 200, {}, req:body() end

local function sized(req) return 200, {}, bytes.noise(tonumber(req.path:sub(2))) end

describe("a listener", function()
  local function protocol_for(t, offer, options)
    options.tls = options.tls or certs.server()
    local listener = t:own(http.listen("127.0.0.1:0", echo, options))
    return t:connect(listener, { alpn = offer }).socket:getalpn()
  end

  it("prefers HTTP/2 by ALPN, unless told otherwise", function(t)
    local tls = certs.server()
    assert.equal("h2", protocol_for(t, { "http/1.1", "h2" }, { tls = tls }))
    assert.is_nil(tls.alpn)
    assert.equal("http/1.1", protocol_for(t, { "http/1.1" }, {}))
    assert.is_nil(protocol_for(t, { "h2", "http/1.1" }, { http2 = false }))
  end)

  it("refuses the preface if HTTP/2 is off, or was not agreed in the handshake", function(t)
    for _, options in ipairs { { http2 = false }, { tls = certs.server() } } do
      local client = client_side.serve(t, echo, options)
      assert.equal(505, client_side.exchange(client, h2.PREFACE).status)
    end
  end)

  it("speaks no HTTP/1.1 once HTTP/2 is agreed", function(t)
    local listener = t:own(http.listen("127.0.0.1:0", echo, { tls = certs.server() }))
    local client = t:connect(listener, { alpn = "h2" })
    client:write(client_side.head "GET /")
    assert.not_matches("HTTP", client:read_all())
  end)

  it("takes a connection that comes a byte at a time", function(t)
    local peer = client_side.serve(t, echo)
    function peer:write(...)
      for byte in table.concat({ ... }):gmatch "." do
        assert(self.socket:send(byte))
        tw.await_sleep(0.1)
      end
    end
    local client = h2.client(peer)
    local stream = client:open "POST /"
    client:upload(stream, "slow", true)
    assert.equal("slow", client:response(stream).body)
  end)
end)

describe("a request", function()
  it("has its authority as host, and its cookies in one field however many", function(t)
    local client = serve(t, function(req) return http.json(req.headers) end)
    local crumbs = { "host", "example.org" }
    for i = 1, 150 do
      table.move({ "cookie", "a=" .. i }, 1, 2, #crumbs + 1, crumbs)
    end
    local headers = require("tidewheel.json").decode(client:get("/", table.unpack(crumbs)).body)
    assert.equal("example.org", headers.host)
    assert.matches("^a=1; a=2; .*; a=150$", headers.cookie)
  end)

  it("is refused as in HTTP/1.1, and the connection goes on", function(t)
    local client = serve(t, echo)
    assert.equal(400, client:get("/", "host", "other.example.org").status)
    assert.equal(400, client:get("/%00").status)
    assert.equal(417, client:get("/", "expect", "miracles").status)
    local tunnel = client:new_stream()
    client:send(h2.headers(tunnel.id, h2.fields(":method", "CONNECT", ":authority", "a.test:1")))
    assert.equal(501, client:response(tunnel).status)
    assert.equal(200, client:get("/").status)
  end)

  it("gets 414, 431 or 413 while it is still sending, and the connection goes on", function(t)
    local client, listener = serve(t, echo)
    local healthy = h2.bystander(t, listener)
    for status, request in pairs {
      [414] = { "POST /" .. ("x"):rep(8192) },
      [431] = { "POST /", "a", ("x"):rep(33 * KiB) },
      [413] = { "POST /" },
    } do
      local stream = client:open(table.unpack(request))
      client:upload(stream, bytes.noise(4 * MiB))
      healthy:check()
      assert.equal(status, client:response(stream).status)
      client:send(h2.frame("DATA", 0, stream.id, "still sending"))
      assert.equal(200, client:get("/").status)
    end
  end)

  for name, request in pairs {
    ["a line break in a value"] = { "GET /", "a", "b\r\nadmin: yes" },
    ["a colon in a name"] = { "GET /", "admin: yes", "b" },
    ["a line break in the path"] = { "GET / HTTP/2.0\r\nadmin: yes\r\nx: y" },
    ["a NUL in a value"] = { "GET /", "a", "b\0" },
    ["a transfer coding"] = { "GET /", "transfer-encoding", "chunked" },
    ["a length and no body"] = { "POST /", "content-length", "5" },
  } do
    it("never reaches the app with " .. name, function(t)
      local calls = 0
      local client, listener = serve(t, function()
        calls = calls + 1
        return 204
      end)
      assert.equal("PROTOCOL_ERROR", client:await_error(client:start(table.unpack(request))))
      if client.goaways[1] then client = h2.client(t:connect(listener)) end
      assert.same({ 204, 1 }, { client:get("/").status, calls })
    end)
  end

  it("may have a body of no stated length, and trailers", function(t)
    local client = serve(t, echo, { limits = { max_body = 10 } })
    local stream = client:open "POST /"
    client:upload(stream, "one")
    client:send(h2.headers(stream.id, h2.fields("x-sum", "1")))
    assert.equal("one", client:response(stream).body)
    stream = client:open "POST /"
    client:upload(stream, "eleven byte")
    assert.equal(413, client:response(stream).status)
  end)

  it("never gives the app a body that breaks its length, or is cut off", function(t)
    local taken
    local client, listener = serve(t, function(req) taken = req:body() end)
    for _, body in ipairs { "abc", "abcde" } do
      local liar = h2.client(t:connect(listener))
      local stream = liar:open("POST /", "content-length", "4")
      liar:upload(stream, body, true)
      assert.equal("PROTOCOL_ERROR", liar:await_error(stream))
    end
    local stream = client:open "POST /"
    client:upload(stream, "abc")
    client:sync()
    client.peer:shutdown()
    assert.same({ 400 }, { client:response(stream).status, taken })
    assert.equal("NO_ERROR", client:ending())
  end)

  it("gets its 100 when the app reads, and none over the limit", function(t)
    local client = serve(t, echo)
    local stream = client:open("POST /", "expect", "100-continue")
    assert.equal(100, client:response(stream).status)
    client:upload(stream, "body", true)
    assert.equal("body", client:response(stream).body)
    stream = client:open("POST /", "expect", "100-continue", "content-length", tostring(2 * MiB))
    assert.equal(413, client:response(stream).status)
  end)

  it("has a success at once, whose end waits a while for a body of stated length", function(t)
    for _, sends in ipairs { true, false } do
      local limits = { linger_timeout = sends and 60000 or "10ms" }
      local client = serve(t, sized, { limits = limits })
      for _, size in ipairs { 0, 3 } do
        local stream = client:open("POST /" .. size, "content-length", "4")
        client:await(function() return stream.heads[1] and stream.size == size end)
        assert.is_false(stream.ended)
        if sends then client:upload(stream, "body", true) end
        assert.equal(size, #client:response(stream).body)
      end
    end
  end)

  it("is told to stop, in time, if it goes on after its reply", function(t)
    local client = serve(t, sized, { limits = { linger_timeout = "10ms", send_timeout = 100 } })
    local stream = client:open "POST /3"
    assert.equal(3, #client:response(stream).body)
    assert.equal("NO_ERROR", client:await_reset(stream))
    client:send(h2.frame("DATA", 0, stream.id, "was on its way"))
    assert.equal(200, client:get("/1").status)
  end)
end)

describe("a reply", function()
  it("has lower-case names, and no field about the connection", function(t)
    local headers = { ["X-Note"] = " spaced ", Upgrade = "x", ["keep-alive"] = "1", te = "x" }
    headers.long = ("x"):rep(100 * KiB)
    local pieces = ("a"):gmatch "."
    local response = serve(t, function() return 200, headers, pieces end):get "/"
    response.headers.date, response.headers["content-type"] = nil, nil
    assert.same({ ["x-note"] = "spaced", long = headers.long }, response.headers)
  end)

  it("ends the connection gracefully if it says close", function(t)
    local client = serve(t, function() return 200, { connection = "close" }, "bye" end)
    assert.same({ "bye", "NO_ERROR" }, { client:get("/").body, client:ending() })
  end)

  it("cannot be a 101", function(t)
    assert.equal(500, serve(t, function() return 101, {}, print end):get("/").status)
    t:expect_log "HTTP/2.0 cannot switch"
  end)

  ---Serves `app` beside a healthy client, and another path that is good.
  local function serve_faulty(t, app)
    local client, listener = serve(t, function(req)
      if req.path == "/good" then return 204 end
      return app()
    end)
    return client, h2.bystander(t, listener, "/good")
  end

  for logged, app in pairs {
    ["private detail"] = function() error "private detail" end,
    location = function() return 302, { location = "/\r\nprivate: yes" } end,
    ["x%-line"] = function() return 200, { ["x-line"] = "a\nprivate: yes" } end,
    ["x%-nul"] = function() return 200, { ["x-nul"] = "private\0" } end,
  } do
    it("is a bare 500 if the app fails or spoils a field: " .. logged, function(t)
      local client, healthy = serve_faulty(t, app)
      local response = client:get "/"
      healthy:check()
      response.headers.date, response.headers["content-length"] = nil, nil
      assert.same({ ["content-type"] = "text/plain; charset=utf-8" }, response.headers)
      assert.same({ 500, "Internal Server Error\n" }, { response.status, response.body })
      assert.matches("traceback", t:expect_log(logged))
      assert.equal(204, client:get("/good").status)
    end)
  end

  for logged, case in pairs {
    midway = { second = error },
    ["ended at 4"] = { second = function() end, length = 5 },
    ["longer than"] = { second = tostring, length = 5 },
  } do
    it("is reset if its body goes wrong, and the connection goes on: " .. logged, function(t)
      local client, healthy = serve_faulty(t, function()
        local calls = 0
        local function next_piece()
          calls = calls + 1
          tw.await_sleep(1)
          return calls == 1 and "part" or case.second "midway"
        end
        return 200, { ["content-length"] = case.length }, next_piece
      end)
      local stream = client:start "GET /"
      assert.same({ "INTERNAL_ERROR", false }, { client:await_reset(stream), stream.ended })
      healthy:check()
      assert.equal(204, client:get("/good").status)
      t:expect_log(logged)
    end)
  end

  it("is reset if its file shrinks", function(t)
    local path = t:file(bytes.noise(MiB))
    local client = serve(t, function() return 200, {}, http.file(path) end, nil, 0)
    local stream = client:start "GET /"
    client:head(stream)
    files.write(path, "short")
    client:send(h2.window(stream.id, MiB))
    assert.same({ "INTERNAL_ERROR", false }, { client:await_reset(stream), stream.ended })
    t:expect_log "cut off"
  end)
end)

describe("streams", function()
  it("run side by side, and one that is reset cancels only its own fiber", function(t)
    local gate, ended = tw.future(), {}
    local client = serve(t, function(req)
      local _note <close> = loop.on_exit(function() table.insert(ended, req.path) end)
      return 200, {}, req.path == "/quick" and "quick" or gate:await()
    end)
    local kept, dropped = client:start "GET /kept", client:start "GET /dropped"
    assert.equal("quick", client:get("/quick").body)
    client:send(h2.reset(dropped.id))
    wait.till("the cancellation", function() return ended[2] end)
    gate:resolve "slow"
    assert.equal("slow", client:response(kept).body)
    assert.same({ "/quick", "/dropped", "/kept" }, ended)
  end)

  for _, leave in ipairs { "close", "reset" } do
    it(
      ("are cancelled when the client %ss, and their close handlers run"):format(leave),
      function(t)
        local running, deferred = 0, 0
        local client, listener = serve(t, function(req)
          if req.path == "/healthy" then return 204 end
          running = running + 1
          req.conn:defer(function() deferred = deferred + 1 end)
          local _note <close> = loop.on_exit(function() running = running - 1 end)
          tw.await_sleep(60000)
        end)
        local healthy = h2.bystander(t, listener, "/healthy")
        client:start "GET /"
        client:start "GET /"
        client:sync()
        assert.equal(2, running)
        client.peer[leave](client.peer)
        healthy:check()
        wait.till("the cancellation", function() return deferred > 0 end)
        assert.same({ 0, 2 }, { running, deferred })
      end
    )
  end

  it("are answered whole after a half-close, without spinning", function(t)
    local client = serve(t, sized)
    client:sync()
    local stream = client:start("GET /" .. bytes.STALL)
    client.peer:shutdown()
    wait.steady(function() return tw.stats().buffer_bytes end)
    wait.assert_idle()
    bytes.assert_equal(bytes.noise(bytes.STALL), client:response(stream).body)
    assert.equal("NO_ERROR", client:ending())
  end)

  it("let a small reply overtake a large one", function(t)
    local client = serve(t, sized)
    local large = client:start("GET /" .. 4 * bytes.STALL)
    client:head(large)
    client:get "/1"
    assert.is_true(large.size < 2 * bytes.STALL)
  end)

  it("are answered in the order of the priorities that they state", function(t)
    local client = serve(t, sized, nil, 0)
    local late = client:start("GET /100000", "priority", "u=5")
    local urgent = client:start("GET /100000", "priority", "u=1")
    client:head(urgent)
    client:send(h2.window(late.id, MiB), h2.window(urgent.id, MiB))
    client:await(function() return urgent.ended end)
    assert.equal(0, late.size)
    assert.equal(100000, #client:response(late).body)
  end)

  it("go on as before after the connection has been idle", function(t)
    local client = serve(t, sized)
    local first = client:get "/20000"
    tw.await_sleep(1100)
    assert.equal(first.body, client:get("/20000").body)
  end)
end)

describe("flow control", function()
  it("calls a body function only as its stream's window opens", function(t)
    local calls = 0
    local client = serve(t, function()
      return 200, {}, function()
        calls = calls + 1
        return ("x"):rep(KiB)
      end
    end, nil, 0)
    local stream = client:start "GET /"
    assert.is_true(wait.steady(function() return calls end) <= 64)
    client:send(h2.window(stream.id, MiB))
    client:await(function() return stream.size == MiB end)
    assert.is_true(wait.steady(function() return calls end) <= 1024 + 64)
  end)

  it("lets others proceed past a shut window, and resets it at the send timeout", function(t)
    local client, listener = serve(t, sized, { limits = { send_timeout = 1000 } }, 10)
    local healthy, began = h2.bystander(t, listener, "/100"), tw.now()
    local stuck, slow = client:start "GET /100", client:start "GET /100"
    while not slow.ended do
      assert.equal(5, #client:get("/5").body)
      assert.is_true(not stuck.reset or tw.now() - began >= 1000)
      healthy:check()
      client:send(h2.window(slow.id, 5))
      tw.await_sleep(70)
    end
    assert.same({ "CANCEL", 10 }, { client:await_reset(stuck), stuck.size })
    assert.same({ 100 }, { slow.size, slow.reset })
  end)

  it("moves a large reply that waits to the spool", function(t)
    local client = serve(t, sized, nil, 1000)
    local stream = client:start("GET /" .. MiB)
    wait.till("the spool", function() return tw.stats().spool_bytes == MiB - 1000 end)
    client:send(h2.window(stream.id, MiB))
    bytes.assert_equal(bytes.noise(MiB), client:response(stream).body)
    assert.equal(0, tw.stats().spool_bytes)
  end)

  it("starts no more requests while the replies that wait are over max_spool", function(t)
    local client = serve(t, sized, { limits = { max_spool = 4000 } }, 0)
    for _ = 1, 20 do
      client:start "GET /1000"
    end
    client:sync()
    assert.same({ 1, 0 }, { #client:stream(9).heads, #client:stream(11).heads })
    for id = 1, 39, 2 do
      client:send(h2.window(id, 1000))
      assert.equal(1000, #client:response(client:stream(id)).body)
    end
  end)

  it("holds back a body that is not being read, and no other", function(t)
    local gate = tw.future()
    local client = serve(t, function(req)
      if req.path == "/later" then gate:await() end
      return echo(req)
    end)
    local body, later = bytes.noise(MiB), client:open "POST /later"
    client:upload(later, body:sub(1, 65535))
    local now = client:open "POST /"
    client:upload(now, body, true)
    bytes.assert_equal(body, client:response(now).body)
    assert.equal(0, later.window)
    gate:resolve()
    client:upload(later, body:sub(65536), true)
    bytes.assert_equal(body, client:response(later).body)
  end)

  it("widens the window of four bodies that are being read to upload_window", function(t)
    local client = serve(t, echo, { limits = { upload_window = "200KiB" } })
    local windows = {}
    for i = 1, 5 do
      local stream = client:open "POST /"
      client:upload(stream, "x")
      client:sync()
      windows[i] = stream.window + 1
    end
    assert.same({ 200 * KiB, 200 * KiB, 200 * KiB, 200 * KiB, 65535 }, windows)
  end)

  it("ends a client that sends past its window", function(t)
    local client = serve(t, function() tw.await_sleep(60000) end)
    local stream = client:open "POST /"
    client:send(h2.frame("DATA", 0, stream.id, ("x"):rep(13107)):rep(5))
    client:sync()
    assert.same({}, { stream.reset, client.goaways[1] })
    client:send(h2.frame("DATA", 0, stream.id, "x"))
    assert.equal("FLOW_CONTROL_ERROR", client:await_error(stream))
    client.peer:reset()
  end)

  it("makes no frames for a client that does not read", function(t)
    local path = t:file(bytes.noise(bytes.STALL))
    local client = serve(t, function() return 200, {}, http.file(path) end)
    for _ = 1, 20 do
      client:start "GET /"
    end
    assert.is_true(wait.steady(function() return tw.stats().buffer_bytes end) < MiB)
    assert.equal(0, tw.stats().spool_bytes)
    wait.assert_idle()
  end)
end)
