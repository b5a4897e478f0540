local bytes = require "spec.support.bytes"
local certs = require "spec.support.certs"
local client = require "tidewheel.http.client"
local frames = require "spec.support.websocket"
local http = require "tidewheel.http"
local json = require "tidewheel.json"
local loop = require "spec.support.loop"
local process = require "spec.support.process"
local side = require "spec.support.http"
local tw = require "tidewheel"
local upstream = require "spec.support.upstream"
local wait = require "spec.support.wait"
local websocket = require "tidewheel.websocket"

local it = loop.wrap(it)
local mirror, ok, last = upstream.mirror, upstream.ok, upstream.last
local CHUNKED = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"

local function front(t, url, options, listener_options)
  return side.serve(t, http.proxy(url, options), listener_options)
end

local function arriving(peer, ...)
  local seen = json.decode(side.get(peer, ...).body)
  assert.matches("^tidewheel%.%x+$", seen.headers["cdn-loop"])
  seen.headers["cdn-loop"] = nil
  return seen
end

describe("the proxy's request", function()
  it("loses the fields of its hop, and whatever the client claims of itself", function(t)
    local seen = arriving(
      front(t, upstream.app(t, mirror)),
      "/a%2Fb?c=d",
      "Connection: X-Hop, x-forwarded-for",
      "X-Hop: 1",
      "Keep-Alive: 5",
      "TE: trailers",
      "Upgrade: h2c",
      "Proxy-Authorization: x",
      "Forwarded: for=192.0.2.1",
      "X-Forwarded-For: 192.0.2.1",
      "X_Forwarded-For: 192.0.2.1",
      "X-Forwarded-Host: example.net",
      "X-Forwarded-Ssl: on",
      "X-Original-URL: /admin",
      "Cookie: a=1"
    )
    assert.equal("/a%2Fb?c=d", seen.target)
    assert.same({
      host = "example.org",
      cookie = "a=1",
      ["x-forwarded-for"] = "127.0.0.1",
      ["x-forwarded-proto"] = "http",
    }, seen.headers)
  end)

  it("adds to what a trusted proxy says", function(t)
    local peer = front(t, upstream.app(t, mirror), { trust = { "127.0.0.0/8" } })
    local headers =
      arriving(peer, "/", "X-Forwarded-For: 192.0.2.1", "X-Forwarded-Proto: https").headers
    assert.same(
      { "192.0.2.1, 127.0.0.1", "https" },
      { headers["x-forwarded-for"], headers["x-forwarded-proto"] }
    )
  end)

  it("takes the options' headers, and a middleware's changes", function(t)
    local url = upstream.app(t, mirror, { tls = certs.server() })
    local headers = { Host = false, Cookie = false, ["X-Key"] = "ours" }
    local proxy = http.proxy(url, { headers = headers, tls = { ca = certs.ca() } })
    local peer = side.serve(t, function(req)
      req.headers.authorization, req.headers["x-user"] = nil, "keeper"
      return proxy(req)
    end, { tls = certs.server() })
    assert.same({
      host = url:match "//(.*)",
      ["x-key"] = "ours",
      ["x-user"] = "keeper",
      ["x-forwarded-for"] = "127.0.0.1",
      ["x-forwarded-host"] = "example.org",
      ["x-forwarded-proto"] = "https",
    }, arriving(peer, "/", "Cookie: a", "X-Key: theirs", "Authorization: b").headers)
  end)

  it("keeps what a middleware has set, whatever the client says", function(t)
    local proxy = http.proxy(upstream.app(t, mirror))
    local peer = side.serve(t, function(req)
      req.headers["x-user"] = "guest"
      return proxy(req)
    end)
    local seen = arriving(peer, "/", "Connection: X-User", "X_User: keeper", "X_Own: 1").headers
    assert.same({ "guest", nil, "1" }, { seen["x-user"], seen.x_user, seen.x_own })
  end)

  it("names the host that it was routed by", function(t)
    local peer = front(t, upstream.app(t, mirror))
    assert.equal("example.net:81", arriving(peer, "http://example.net:81/").headers.host)
  end)

  it("names each client of a balancer's connection", function(t)
    local peer = front(t, upstream.app(t, mirror), nil, { forwarded = { from = { "127.0.0.1" } } })
    assert.equal("127.0.0.1", arriving(peer, "/").headers["x-forwarded-for"])
    for _, address in ipairs { "192.0.2.1", "192.0.2.2" } do
      local seen = arriving(peer, "/", "X-Forwarded-For: " .. address)
      assert.equal(address, seen.headers["x-forwarded-for"])
    end
  end)

  it("goes under the URL's path, which no dot segment leaves", function(t)
    local peer = front(t, upstream.app(t, mirror) .. "/v1/", { strip = "/api" })
    for target, expected in pairs {
      ["/api/a..b?x=/../"] = "/v1/a..b?x=/../",
      ["/api"] = "/v1/",
      ["/api?x"] = "/v1/?x",
      ["/%61pi/%61"] = "/v1/%61",
      ["/apiary"] = "/v1/apiary",
      ["http://example.org/api/a"] = "/v1/a",
    } do
      assert.equal(expected, arriving(peer, target).target)
    end
    for _, target in ipairs { "/api/../x", "/api/%2e%2E", "/api/..%2fx", "/api/..;/x", "/api/..\\x" } do
      assert.equal(400, side.get(peer, target).status)
    end
  end)

  it("carries a body of any framing, over either HTTP version, within the limit", function(t)
    local url = upstream.app(t, function(req) return 200, {}, req:body() end)
    local _, listener = front(t, url, nil, { limits = { max_body = 400000 } })
    local function post(size, flag)
      local file = "@" .. t:file(bytes.noise(size))
      return process.curl(flag, "--data-binary", file, "http://" .. listener.address).stdout
    end
    for _, flag in ipairs { "--http1.1", "-HTransfer-Encoding: chunked", "--http2-prior-knowledge" } do
      bytes.assert_equal(bytes.noise(10), post(10, flag))
      bytes.assert_equal(bytes.noise(400000), post(400000, flag))
    end
    assert.equal("Content Too Large\n", post(400001, "--http1.1"))
    assert.equal("Content Too Large\n", post(400001, "-HTransfer-Encoding: chunked"))
  end)
end)

describe("the proxy's reply", function()
  it("keeps repeated fields apart, and loses those of its hop", function(t)
    local reply = ok(
      "ebb",
      "Set-Cookie: a=1",
      "Connection: x-hop",
      "X-Hop: 1",
      "Set-Cookie: b=2",
      "Keep-Alive: 5"
    )
    local response = side.get(front(t, (upstream.scripted(t, { reply }))), "/")
    response.headers.date = nil
    assert.same({ ["set-cookie"] = "a=1\nb=2", ["content-length"] = "3" }, response.headers)
  end)

  it("has no type if the upstream gave none, and any status", function(t)
    local large = ("ebb "):rep(1000)
    local url =
      upstream.scripted(t, { (ok(large):gsub("200 OK", "999 Denied")), CHUNKED .. "0\r\n\r\n" })
    local peer = side.serve(t, require("tidewheel.http.middleware.gzip").replies(http.proxy(url)))
    local response = side.get(peer, "/", "Accept-Encoding: gzip")
    assert.same({ 999, large }, { response.status, response.body })
    assert.is_nil(response.headers["content-type"])
    assert.is_nil(side.get(peer, "/").headers["content-type"])
  end)

  it("is compressed though its type and ETag come twice", function(t)
    local twice = ('\r\nContent-Type: text/html\r\nETag: "a"'):rep(2)
    local url = upstream.scripted(t, { (ok(("ebb "):rep(1000)):gsub("200 OK", "%0" .. twice)) })
    local peer = side.serve(t, http.gzip(http.proxy(url)))
    local headers = side.get(peer, "/", "Accept-Encoding: gzip").headers
    assert.same({ "gzip", '"a+gzip"' }, { headers["content-encoding"], headers.etag })
  end)

  it("has no body for HEAD, 204 and 304, and one connection serves them all", function(t)
    local url, seen = upstream.scripted(t, {
      ok(("x"):rep(40)):sub(1, -41),
      CHUNKED,
      "HTTP/1.1 204 No Content\r\n\r\n",
      "HTTP/1.1 304 Not Modified\r\nContent-Length: 40\r\n\r\n",
      CHUNKED .. "3\r\nebb\r\n0\r\n\r\n",
    })
    local peer = front(t, url)
    peer:write(side.head "HEAD /", side.head "HEAD /")
    assert.equal("40", side.read_head(peer).headers["content-length"])
    assert.is_nil(side.read_head(peer).headers["content-length"])
    assert.same({ 204, 304 }, { side.get(peer, "/").status, side.get(peer, "/").status })
    assert.same({ "ebb", 1 }, { side.get(peer, "/").body, seen.connections })
  end)

  it("is 502 for an upstream that is broken or gone, and 504 for a silent one", function(t)
    local url = upstream.scripted(t, { last "nonsense", last "HTTP/1.1 101 Unasked\r\n\r\n", "" })
    local peer = front(t, url, { read_timeout = "300ms" })
    for _, status in ipairs { 502, 502, 504 } do
      assert.equal(status, side.get(peer, "/").status)
    end
    t:expect_log "proxy to http://127.0.0.1:%d+: the response is not valid HTTP"
    local absent = { address = "unix:" .. t:folder().path .. "/absent" }
    assert.equal(502, side.get(front(t, url, absent), "/").status)
  end)

  it("never looks whole if the upstream's was cut off", function(t)
    for _, reply in ipairs {
      last(ok("ebb and flood"):sub(1, -5)),
      last(CHUNKED .. "3\r\nebb\r\n"),
      last("HTTP/1.1 200 OK\r\n\r\nebb", "abort"),
    } do
      local _, listener = front(t, (upstream.scripted(t, { reply, reply, reply })))
      for _, flag in ipairs { "--http1.0", "--http1.1", "--http2-prior-knowledge" } do
        assert.not_equal(0, process.curl(flag, "http://" .. listener.address).status)
      end
    end
    t:expect_log "cut off"
  end)

  it("is spooled for a slow client, so that the upstream is let go early", function(t)
    local large, taken = bytes.noise(30 << 20), tw.future()
    local function send_large(conn)
      conn:write(ok(large, "Connection: close"))
      conn:read_some()
      taken:resolve()
    end
    local slow = front(t, (upstream.scripted(t, { send_large })))
    slow:write(side.head "GET /")
    taken:await()
    assert.is_true(tw.stats().spool_bytes > 10 << 20 and tw.stats().buffer_bytes < 2 << 20)
    bytes.assert_equal(large, side.read(slow).body)
  end)

  it("comes as it is made, and a client that leaves frees the upstream", function(t)
    local freed = tw.future()
    local peer = front(t, (upstream.scripted(t, {
      function(conn)
        conn:defer(function() freed:resolve(true) end)
        conn:write(CHUNKED, "3\r\nebb\r\n")
      end,
    })))
    peer:write(side.head "GET /")
    side.read_head(peer)
    assert.same({ "3", "ebb" }, { peer:read_line(), peer:read_line() })
    peer:reset()
    assert.is_true(freed:await())
  end)
end)

describe("the proxy", function()
  it("answers 508 to a request that comes back, and lets one pass a chain", function(t)
    local proxy, hops = nil, 0
    local peer, listener = side.serve(t, function(req)
      hops = hops + 1
      return (proxy or http.proxy("http://" .. req.headers["x-next"]))(req)
    end)
    assert.equal(508, side.get(peer, "/", "X-Next: " .. listener.address).status)
    assert.equal(17, hops)
    proxy, hops = http.proxy("http://" .. listener.address), 0
    assert.same({ 508, 2 }, { side.get(peer, "/", "Connection: cdn-loop").status, hops })
    t:expect_log "has come back"

    local second = upstream.app(t, http.proxy(upstream.app(t, mirror)))
    local seen = json.decode(side.get(front(t, second), "/", "CDN-Loop: edge").body)
    assert.matches("^edge, tidewheel%.%x+, tidewheel%.%x+$", seen.headers["cdn-loop"])
  end)

  it("passes a WebSocket through, with its close code or its refusal", function(t)
    local _, listener = front(t, upstream.app(t, http.websocket(frames.echo)))
    local url, data = "ws://" .. listener.address, bytes.noise(900000)
    local ws <close> =
      assert(websocket.connect(url, { headers = { origin = "http://" .. listener.address } }))
    ws:send(data, "binary")
    bytes.assert_equal(data, (ws:receive()))
    ws:close(4000)
    assert.same({ "closed", 4000 }, { loop.code(ws:receive()), ws.close_code })
    assert.equal("denied", loop.code(websocket.connect(url, { headers = { origin = "null" } })))
  end)

  it("ends a WebSocket's other side when one is reset", function(t)
    local sockets = tw.channel(1)
    local _, listener =
      front(t, upstream.app(t, http.websocket { init = function(ws) sockets:put(ws) end }))
    frames.open(t:connect(listener)):reset()
    local first = sockets:get()
    wait.till("the upstream's end", function() return first.close_code == 1006 end)
    local peer = frames.open(t:connect(listener))
    sockets:get()["tw.conn"]:abort()
    assert.equal("", peer:read_all())
  end)

  for _, cut in ipairs { 1, 3, 100 } do
    it(("closes a WebSocket with 1001 at a reload, %d bytes into a frame"):format(cut), function(t)
      local frame, conns = frames.unmasked(frames.BINARY, ("x"):rep(300)), tw.channel(1)
      local finished = tw.event()
      local url = upstream.scripted(t, {
        function(conn)
          conn:write("HTTP/1.1 101 Switching\r\n\r\n", frame, frame:sub(1, cut))
          conns:put(conn)
          finished:wait()
        end,
      })
      local config =
        'return { servers = { { listen = "127.0.0.1:0", protocol = "http", proxy = %q } } }'
      local server = t:server { ["config.lua"] = config:format(url) }
      local peer, idle = t:connect(server[1]), t:connect(server[1])
      peer:write(frames.request "/")
      assert.equal(101, side.read_head(peer).status)
      assert.equal(frame, peer:read(#frame))
      local far = conns:get()
      assert.equal(400, side.get(idle, "/../").status)
      server.process:signal "HUP"
      assert.equal("", idle:read_all()) -- so the old worker has begun to drain
      far:write(frame:sub(cut + 1), frame)
      if cut == 100 then assert.equal(frame, peer:read(#frame)) end
      assert.equal(1001, (frames.read_close(peer)))
      peer:write(frames.close(1001))
      assert.equal(frames.close(1001), far:read(8))
      far:close()
      finished:send()
      assert.equal("", peer:read_all())
    end)
  end

  it("is one line of a configuration", function(t)
    local url = upstream.app(t, mirror)
    local server = t:server {
      ["config.lua"] = ([[return { servers = {
        { listen = "127.0.0.1:0", protocol = "http", proxy = %q },
        { listen = "127.0.0.1:0", protocol = "http", proxy = { url = %q, strip = "/a" } },
      } }]]):format(url, url),
    }
    assert.equal("/a/b", client.get("http://" .. server[1].address .. "/a/b"):json().target)
    assert.equal("/b", client.get("http://" .. server[2].address .. "/a/b"):json().target)
    assert.matches("must start with http://", loop.raised(http.proxy, "127.0.0.1:1"))
  end)
end)
