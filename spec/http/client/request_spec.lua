local bytes = require "spec.support.bytes"
local certs = require "spec.support.certs"
local client = require "tidewheel.http.client"
local http = require "tidewheel.http"
local loop = require "spec.support.loop"
local tw = require "tidewheel"
local upstream = require "spec.support.upstream"

local it = loop.wrap(it)
local mirror, ok, last = upstream.mirror, upstream.ok, upstream.last
local CHUNKED = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"

local function counting(count, piece)
  return function()
    count = count - 1
    return count >= 0 and piece or nil
  end
end

describe("the client's request", function()
  it("has the URL's target, host and user, and the caller's query and headers", function(t)
    local host = upstream.app(t, mirror):match "//(.*)"
    local seen = assert(client.get("HTTP://keeper:a%40b@" .. host .. "/x/../é t?a=1#part", {
      query = { q = "b&c", n = { 1, 2 } },
      headers = { ["X-Tide"] = { "ebb", 3 }, ["User-Agent"] = false },
    })):json()
    assert.equal("/%C3%A9%20t?a=1&n=1&n=2&q=b%26c", seen.target)
    assert.same(
      { host = host, ["x-tide"] = "ebb, 3", authorization = "Basic a2VlcGVyOmFAYg==" },
      seen.headers
    )
  end)

  it("sends a string, JSON, a form, a file or a function", function(t)
    local url = upstream.app(t, mirror)
    local function sent(options)
      local seen = assert(client.post(url, options)):json()
      return { seen.body, seen.headers["content-length"] or false, seen.headers["content-type"] }
    end
    assert.same({ "", "0" }, sent())
    assert.same({ "ebb", "3" }, sent { body = "ebb" })
    assert.same({ "false", "5", "application/json" }, sent { json = false })
    assert.same(
      { "a=1%202", "7", "application/x-www-form-urlencoded" },
      sent { form = { a = "1 2" } }
    )
    assert.same({ "flood", "5" }, sent { body = io.open(t:file "flood") })
    assert.same({ "xxx", false }, sent { body = counting(3, "x") })
    assert.same(
      { "xxx", "3" },
      sent { body = counting(3, "x"), headers = { ["Content-Length"] = 3 } }
    )
  end)

  it("is refused unsent if it could be taken for another", function(t)
    local url, seen = upstream.scripted(t, {})
    for pattern, options in pairs {
      ["control character"] = { headers = { a = "1\r\nb: 2" } },
      ["header's name"] = { headers = { ["a b"] = "1" } },
      ["cannot set transfer%-encoding"] = { headers = { ["Transfer-Encoding"] = "chunked" } },
      ["not the body's length"] = { body = "ebb", headers = { ["content-length"] = 1 } },
      ["only one of"] = { body = "", json = {} },
      ["headers"] = { header = {} },
    } do
      assert.matches(pattern, loop.raised(client.post, url, options))
    end
    assert.matches("method must be", loop.raised(client.request, "GET / HTTP/1.1\r\n", url))
    for _, bad in ipairs {
      url .. "/\r\n",
      url .. "\\x",
      url:sub(8),
      "ftp" .. url:sub(5),
      url .. "00000",
    } do
      assert.equal("bad_url", loop.code(client.get(bad)))
    end
    assert.equal(0, seen.connections)
  end)

  it("raises its body function's error, and the server sees no whole body", function(t)
    local whole = false
    local url = upstream.app(t, function(req)
      whole = req:body()
      return 204
    end)
    local next_piece = counting(2, "x")
    local function body() return next_piece() or error "no more" end
    assert.matches("no more", loop.raised(client.put, url, { body = body }))
    assert.is_false(whole)
  end)

  it("streams both ways at once", function(t)
    local url = upstream.app(
      t,
      http.max_body("1GiB", function(req)
        return 200, {}, function() return req:read() end
      end)
    )
    local options = { body = counting(300, bytes.noise(100000)), stream = true }
    local response <close> = assert(client.post(url, options))
    local size = 0
    for piece in response do
      size = size + #piece
    end
    assert.equal(300 * 100000, size)
  end)

  it("gets an answer that comes before it has all been sent", function(t)
    local url = upstream.app(t, mirror)
    assert.equal(
      413,
      assert(client.post(url, { body = counting(math.huge, bytes.noise(9999)) })).status
    )
    assert.equal(413, assert(client.post(url, { body = bytes.noise(20 << 20) })).status)
  end)

  it("verifies TLS, and shares no connection with a laxer caller", function(t)
    local url = upstream.app(t, mirror, { tls = certs.server() })
    assert.equal(200, assert(client.get(url, { tls = { verify = false } })).status)
    assert.equal("tls", loop.code(client.get(url)))
    local trusting = { tls = { ca = certs.ca() } }
    assert.equal(200, assert(client.get(url, trusting)).status)
    trusting.address = url:match "//(.*)"
    assert.equal("tls", loop.code(client.get("https://other.test/", trusting)))
  end)

  it("names neither the user nor the query in a failure", function(t)
    local host = upstream.scripted(t, { last "" }):match "//(.*)"
    local _, message, code = client.get("http://keeper:secret@" .. host .. "/a?token=secret")
    assert.equal(("GET http://%s/a: the server hung up without a response"):format(host), message)
    assert.equal("eof", code)
  end)
end)

describe("the client's response", function()
  it("has no body for HEAD, 204 and 304, and follows any 1xx, on one connection", function(t)
    local url, seen = upstream.scripted(t, {
      "HTTP/1.1 200 OK\r\nContent-Length: 40\r\n\r\n",
      CHUNKED,
      "HTTP/1.1 204\r\n\r\n",
      "HTTP/1.1 304 Not Modified\r\nContent-Length: 40\r\n\r\n",
      "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: x\r\n\r\n" .. ok "ebb",
    })
    local healthy = t:bystander()
    for _, call in ipairs { client.head, client.head, client.get, client.get } do
      assert.equal("", assert(call(url)).body)
      healthy:check()
    end
    local response = assert(client.get(url))
    assert.same({ 200, "ebb", 1 }, { response.status, response.body, seen.connections })
    assert.is_nil(response.headers.link)
  end)

  it("is the same wherever it is cut", function(t)
    local text = CHUNKED:gsub("\r\n$", "Set-Cookie: a=1\r\nSET-COOKIE: b=2\r\n\r\n")
      .. "3;x=y\r\nebb\r\nA\r\n and flood\r\n0\r\nTrailer: t\r\n\r\n"
    local replies = {}
    for cut = 1, #text do
      replies[cut] = function(conn)
        conn:write(text:sub(1, cut))
        tw.await_sleep(1)
        conn:write(text:sub(cut + 1))
      end
    end
    local url, seen = upstream.scripted(t, replies)
    for _ = 1, #text do
      local response = assert(client.get(url))
      assert.same(
        { "ebb and flood", { "a=1", "b=2" } },
        { response.body, response:header_all "Set-Cookie" }
      )
    end
    assert.equal(1, seen.connections)
  end)

  it("may end with its connection, but not with a reset", function(t)
    local text = "HTTP/1.0 200 OK\r\n\r\nebb"
    local url = upstream.scripted(t, { last(text), last(text, "abort") })
    assert.equal("ebb", assert(client.get(url)).body)
    assert.equal("truncated", loop.code(client.get(url)))
  end)

  it("fails if it is malformed, cut off or too large", function(t)
    for text, code in pairs {
      ["220 mail.example.org ready\r\n"] = "bad_reply",
      ["HTTP/1.1 2000 OK\r\n\r\n"] = "bad_reply",
      [ok("x", "Transfer-Encoding: chunked")] = "bad_reply",
      [ok("x", "Content-Length: 2")] = "bad_reply",
      ["HTTP/1.1 101 Switching\r\n\r\n"] = "bad_reply",
      [("HTTP/1.1 100 Continue\r\n\r\n"):rep(50000) .. ok ""] = "too_long",
      [ok("ebb"):sub(1, -2)] = "truncated",
      [CHUNKED .. "3\r\nebb\r\n"] = "truncated",
      [CHUNKED .. "-3\r\nebb\r\n0\r\n\r\n"] = "truncated",
      [ok("", "A: " .. ("x"):rep(70000))] = "too_long",
      [ok "eleven long"] = "too_long",
      [CHUNKED .. ("4\r\nneap\r\n"):rep(3)] = "too_long",
      ["HTTP/1.1 200 OK\r\n\r\neleven long"] = "too_long",
    } do
      local url = upstream.scripted(t, { last(text) })
      assert.same({ text, code }, { text, loop.code(client.get(url, { max_body = 10 })) })
    end
  end)

  it("may be just at its limits, read whole or streamed", function(t)
    local text = ok "ten bytes!"
    local url = upstream.scripted(t, { text, text, text, text })
    assert.equal("ten bytes!", client.get(url, { max_body = 10, max_head = #text - 10 }).body)
    assert.equal("too_long", loop.code(client.get(url, { max_head = #text - 11 })))
    local response <close> = assert(client.get(url, { stream = true }))
    assert.same({ "ten bytes!" }, { response:read(), response:read() })
    assert.equal("too_long", loop.code(client.get(url, { stream = true, max_body = 9 }):read()))
  end)

  it("is limited to 64 MiB unless it is streamed", function(t)
    local head = "HTTP/1.1 200 OK\r\nContent-Length: 67108865\r\n\r\nx"
    local url = upstream.scripted(t, { head, last(head) })
    assert.equal("too_long", loop.code(client.get(url)))
    local response <close> = assert(client.get(url, { stream = true }))
    assert.equal("x", response:read())
    assert.equal("truncated", loop.code(response:read()))
    assert.matches("cut off", loop.raised(response))
  end)

  it("has a deadline for the whole, and one for silence", function(t)
    local function trickle(conn)
      conn:write(CHUNKED)
      while conn:write "1\r\nx\r\n" do
        tw.await_sleep(5)
      end
    end
    local url = upstream.scripted(t, { trickle, "HTTP/1.1 2", CHUNKED })
    assert.equal("timeout", loop.code(client.get(url, { timeout = 200 })))
    assert.equal("timeout", loop.code(client.get(url, { timeout = false, read_timeout = 200 })))
    assert.equal("timeout", loop.code(client.get(url, { timeout = false, read_timeout = 200 })))
  end)

  it("is awaited for as long as the request is still being sent", function(t)
    local next_piece = counting(10, "x")
    local function slowly()
      tw.await_sleep(60)
      return next_piece()
    end
    local response =
      assert(client.put(upstream.app(t, mirror), { body = slowly, read_timeout = 250 }))
    assert.equal(10, #response:json().body)
  end)
end)
