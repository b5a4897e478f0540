-- Clients that flood, dawdle or break the rules.
local bytes = require "spec.support.bytes"
local h2 = require "spec.support.http2"
local loop = require "spec.support.loop"
local peak = require "spec.support.peak"
local tw = require "tidewheel"
local wait = require "spec.support.wait"

local it = loop.wrap(it)
local serve, frame, GET = h2.serve, h2.frame, h2.request "GET /"

local function hello(req) return 200, {}, "hello" .. req:body() end

describe("rapid resets", function()
  for side, reset in pairs {
    client = h2.reset,
    server = function(id) return h2.window(id, (1 << 31) - 1) end, -- it overflows
  } do
    it("by the " .. side .. " keep handlers within the cap, and end in GOAWAY", function(t)
      local live, most, gate = 0, 0, tw.future()
      local client, listener = serve(t, function(req)
        if req.path == "/healthy" then return 204 end
        live = live + 1
        most = math.max(most, live)
        tw.shield(60000, gate.await, gate)
        live = live - 1
        return 204
      end, { limits = { max_streams = 10, max_resets = 100 } })
      local healthy, resets = h2.bystander(t, listener, "/healthy"), 0
      while not client.goaways[1] do
        local id = client:start("GET /").id
        if pcall(client.sync, client) then client:send(reset(id)) end
        resets = resets + 1
      end
      healthy:check()
      gate:resolve()
      if side == "server" and client:ending() == "FLOW_CONTROL_ERROR" then
        assert.equal(1, most) -- nghttp2 1.67 and later bear no overflow at all
      else
        assert.same({ 10, "ENHANCE_YOUR_CALM" }, { most, client:ending() })
        assert.is_true(resets > 100 and resets < 200)
      end
    end)
  end

  it("are borne up to 1,000 at once by default", function(t)
    local client = serve(t, hello)
    local function open_and_reset(count)
      for _ = 1, count do
        local id = client:new_stream().id
        client:send(h2.headers(id, GET, true), h2.reset(id))
      end
    end
    open_and_reset(990)
    assert.equal("hello", client:get("/").body)
    open_and_reset(1000)
    assert.equal("ENHANCE_YOUR_CALM", client:ending())
  end)
end)

describe("a flood ends in GOAWAY, with little held:", function()
  local OPEN, INDEXED =
    h2.headers(1, GET, true), "\64" .. h2.literal "x" .. h2.literal(("x"):rep(4000))
  for name, flood in pairs {
    CONTINUATION = { frame("CONTINUATION", 0, 1), frame("HEADERS", 0, 1, GET) },
    ["full CONTINUATION"] = {
      frame("CONTINUATION", 0, 1, h2.fields("x", ("x"):rep(16000))),
      frame("HEADERS", 0, 1, GET),
    },
    PING = { frame("PING", 0, 0, "12345678") },
    SETTINGS = { frame("SETTINGS", 0, 0) },
    PRIORITY = { frame("PRIORITY", 0, 3, "\0\0\0\0\1") },
    WINDOW_UPDATE = { h2.window(0, 1) },
    ["unknown frames"] = { frame(200, 0, 0) },
    ["empty DATA"] = { frame("DATA", 0, 1), OPEN },
    padding = { frame("DATA", h2.PADDED, 1, "\2\0\0"), OPEN },
    ["a field that is indexed and repeated"] = {
      frame("CONTINUATION", 0, 1, ("\190"):rep(16000)),
      frame("HEADERS", 0, 1, GET .. INDEXED),
    },
  } do
    it(name, function(t)
      local client, listener = serve(t, hello)
      local healthy, held = h2.bystander(t, listener), peak(t)
      client:send(flood[2] or "", flood[1]:rep(4 * bytes.MiB // #flood[1]))
      healthy:check()
      assert.equal("ENHANCE_YOUR_CALM", client:ending())
      assert.is_true(held() < 256 * bytes.KiB)
    end)
  end
end)

describe("a busy client", function()
  it("may send such frames in step with its work", function(t)
    local client = serve(t, hello, { limits = { max_idle_frames = 10 } })
    for _ = 1, 200 do
      client:send(frame("PING", 0, 0, "12345678"), h2.window(0, 5))
      assert.equal("hello", client:get("/").body)
    end
  end)

  it("may send max_continuations frames after a head's first, and no more", function(t)
    for most, limits in pairs { [8] = {}, [20] = { max_continuations = 20 } } do
      local client = serve(t, hello, { limits = limits })
      local function send(id, count)
        client:send(frame("HEADERS", h2.END_STREAM, id, GET))
        client:send(frame("CONTINUATION", 0, id):rep(count - 1))
        client:send(frame("CONTINUATION", h2.END_HEADERS, id))
      end
      send(1, most)
      assert.equal("hello", client:response(client:stream(1)).body)
      send(3, most + 1)
      assert.equal("ENHANCE_YOUR_CALM", client:ending())
    end
  end)

  it("may send 1,000 idle frames at once, or any number if the limit is off", function(t)
    local unknown = frame(200, 0, 0)
    for count, limits in pairs { [990] = {}, [20000] = { max_idle_frames = false } } do
      local client = serve(t, hello, { limits = limits })
      client:send(unknown:rep(count))
      assert.equal("hello", client:get("/").body)
    end
    local client = serve(t, hello)
    client:send(unknown:rep(1010))
    assert.equal("ENHANCE_YOUR_CALM", client:ending())
  end)

  it("gets 431 for a head that expands to eight times max_head, and then GOAWAY", function(t)
    local client = serve(t, hello, { limits = { max_head = 1000 } })
    assert.equal(431, client:get("/", "x", ("x"):rep(7900)).status)
    client:start("GET /", "x", ("x"):rep(8000))
    assert.equal("ENHANCE_YOUR_CALM", client:ending())
  end)

  it("gets 431 for a field of 64 KiB, and GOAWAY for a longer one", function(t)
    local client = serve(t, hello)
    assert.equal(431, client:get("/", "x", ("x"):rep(65536)).status)
    client:start("GET /", "x", ("x"):rep(65537))
    assert.equal("COMPRESSION_ERROR", client:ending())
  end)

  it("may not send PRIORITY for the connection, or for a stream on itself", function(t)
    for id = 0, 1 do
      local client = serve(t, hello)
      client.peer:trickle(frame("PRIORITY", 0, id, "\0\0\0\1\1"), 1)
      assert.equal("PROTOCOL_ERROR", client:ending())
    end
  end)

  it("is refused a stream past max_streams, whose body then does no harm", function(t)
    local client = serve(t, hello, { limits = { max_streams = 1 } })
    client:send(h2.headers(1, GET, true), h2.headers(3, GET, true), frame("DATA", 0, 3, "late"))
    assert.equal("REFUSED_STREAM", client:await_reset(client:stream(3)))
    client:upload(client:stream(1), "!", true)
    assert.equal("hello!", client:response(client:stream(1)).body)
  end)

  it("is no longer read once it leaves its answers unread", function(t)
    local client = serve(t, hello, { limits = { max_idle_frames = false } })
    local sent, pings = 0, frame("PING", 0, 0, "12345678"):rep(1000)
    local flood = tw.fiber(function()
      while client:send(pings) do
        sent = sent + 1
        tw.yield()
      end
    end)
    wait.steady(function() return sent end)
    assert.is_true(tw.stats().buffer_bytes + tw.stats().spool_bytes < bytes.MiB)
    flood:cancel()
    pcall(flood.await, flood)
  end)
end)

describe("a slow client", function()
  local function ping_until_gone(client)
    while pcall(client.sync, client) do
      tw.await_sleep(10)
    end
    return client:ending()
  end

  it("cannot put off its first request, or its next, with PINGs", function(t)
    local limits = { first_timeout = 200, max_idle_frames = false }
    assert.equal("NO_ERROR", ping_until_gone(serve(t, hello, { limits = limits })))
    local client = serve(t, hello, { limits = { idle_timeout = 100, max_idle_frames = false } })
    client:get "/"
    assert.equal("NO_ERROR", ping_until_gone(client))
  end)

  it("cannot stretch a head's deadline by trickling", function(t)
    local client = serve(t, hello, { limits = { line_timeout = "50ms", linger_timeout = "10ms" } })
    local frames = h2.headers(1, h2.request("GET /", "x", ("x"):rep(1000)))
    assert.is_true(client.peer:trickle(frames, 5) < 1000)
    t:expect_log "head is too slow"
  end)

  it("is not idle while the app works", function(t)
    local client = serve(t, function()
      tw.await_sleep(200)
      return 204
    end, { limits = { idle_timeout = "20ms" } })
    assert.equal(204, client:get("/").status)
  end)
end)

describe("a stream that is closed", function()
  for how, close in pairs {
    ["by its reply"] = function(client) client:get "/" end,
    ["by the client"] = function(client) client:send(h2.reset(client:open("GET /").id)) end,
  } do
    it(how .. " drops further DATA, and cannot be begun again", function(t)
      local client = serve(t, hello)
      close(client)
      client:send(frame("DATA", 0, 1, "more"))
      assert.equal("hello", client:get("/").body)
      close(client)
      client:send(h2.headers(5, GET))
      assert.equal("STREAM_CLOSED", client:ending())
    end)
  end

  it("by being skipped cannot be begun", function(t)
    local client = serve(t, hello)
    client:send(h2.headers(5, GET), h2.headers(3, GET))
    assert.equal("PROTOCOL_ERROR", client:ending())
  end)
end)

describe("frames at random", function()
  local function app(req)
    if req.path == "/wait" then tw.await_sleep(1) end
    if req.path == "/echo" then
      return 200, {}, function() return req:read() end
    end
    return 200, {}, bytes.noise(req.path == "/large" and 200000 or 10) .. req:body()
  end

  local function any_frame(random, client)
    local id = math.max(client.next_id - 2 * random(1, 4), 1)
    local kind = random(1, 100)
    if kind <= 30 then
      local path = ({ "/", "/wait", "/echo", "/large" })[random(1, 4)]
      return h2.headers(client:new_stream().id, h2.request("POST " .. path), random(0, 1) == 1)
    end
    return kind <= 55 and frame("DATA", random(0, 1), id, bytes.noise(random(0, 9000)))
      or kind <= 70 and h2.reset(id)
      or kind <= 98 and h2.window(id, random(1, 100000))
      or frame(random(0, 10), random(0, 255), id, bytes.noise(random(0, 12), kind))
  end

  it("leave nothing behind", function(t)
    local _, listener = serve(t, app, { limits = { max_streams = 8 } })
    for seed = 1, 150 do
      local random = bytes.random(seed)
      local client = h2.client(t:connect(listener), random(0, 100000))
      client:start "GET /"
      for _ = 1, random(1, 60) do
        client:send(any_frame(random, client))
        if random(1, 4) == 1 then tw.yield() end
      end
      client.peer[seed % 2 == 0 and "close" or "reset"](client.peer)
    end
    assert.equal(200, h2.client(t:connect(listener)):get("/").status)
  end)
end)
