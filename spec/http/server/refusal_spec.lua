-- Requests that are malformed, too large or too slow.
local bytes = require "spec.support.bytes"
local client_side = require "spec.support.http"
local loop = require "spec.support.loop"
local tw = require "tidewheel"

local it = loop.wrap(it)
local both = client_side.both_versions(it)
local serve, get, exchange = client_side.serve, client_side.get, client_side.exchange
local watched = client_side.serve_watched
local head, post, read = client_side.head, client_side.post, client_side.read

local function echo(req) return 200, {}, req:body() end

local function with(...) return head("POST /", ...) .. "0\r\n\r\n" end

local function chunked(body) return head("POST /", "Transfer-Encoding: chunked") .. body end

local function line(text) return text .. "\r\nHost: example.org\r\n\r\n" end

local function fields(count) return ("X: y\r\n"):rep(count):sub(1, -3) end

local BAD_HEADS = {
  ["a length beside chunks"] = with("Content-Length: 5", "Transfer-Encoding: chunked"),
  ["chunks beside a length"] = with("Transfer-Encoding: chunked", "Content-Length: 0"),
  ["lengths that differ"] = with("Content-Length: 5", "content-length: 4"),
  ["a repeated length"] = with("Content-Length: 5", "Content-Length: 5"),
  ["chunks twice"] = with("Transfer-Encoding: chunked", "Transfer-Encoding: chunked"),
  ["chunks on HTTP/1.0"] = "POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
  ["a bare CR in a value"] = with "X: \rxY: z",
  ["a bare CR before the end"] = with "X: y\r\n\rZ: z",
  ["a bare LF between fields"] = with "X: y\nContent-Length: 5",
  ["a NUL in a value"] = with "X: a\0b",
  ["a folded field"] = with "X: y\r\n z",
  ["a field folded with a tab"] = with "X: y\r\n\tContent-Length: 5",
  ["a space before the first field"] = line "GET / HTTP/1.1\r\n X: y",
  ["a space before a colon"] = with "Content-Length : 5",
  ["a field with no colon"] = with "X",
  ["a field with no name"] = with ": y",
  ["a name that is not a token"] = with "X\233: y",
  ["no Host"] = "GET / HTTP/1.1\r\n\r\n",
  ["a repeated Host"] = with "host: example.org",
  ["a Host that is no host"] = "GET / HTTP/1.1\r\nHost: example.org/a b\r\n\r\n",
  ["a bare LF after the request line"] = "GET / HTTP/1.1\nHost: example.org\r\n\r\n",
  ["a run of empty lines"] = ("\r\n"):rep(50),
  ["no version"] = line "GET /",
  ["a version in lower case"] = line "GET / http/1.1",
  ["text after the version"] = line "GET / HTTP/1.1 x",
  ["a space in the target"] = line "GET /a b HTTP/1.1",
  ["a control byte in the target"] = line "GET /a\1 HTTP/1.1",
  ["a NUL after a stray % in the path"] = line "GET /a%%00 HTTP/1.1",
  ["an encoded NUL in the path"] = line "GET /a%00b HTTP/1.1",
  ["a target with no slash"] = line "GET a HTTP/1.1",
  ["a user in the target"] = line "GET http://example.org@example.net/ HTTP/1.1",
  ["no host in the target"] = line "GET http://:80/ HTTP/1.1",
  ["a fragment in the target"] = line "GET /a?b#c HTTP/1.1",
  ["no method"] = line " / HTTP/1.1",
  ["a method that is not a token"] = line "G(T / HTTP/1.1",
}
for _, length in ipairs {
  "0x10",
  "+4",
  "4.0",
  "1e1",
  "-3",
  "5, 5",
  "5 5",
  "",
  "18446744073709551621",
  ("9"):rep(25),
} do
  BAD_HEADS[("the length %q"):format(length)] = with("Content-Length: " .. length)
end

local BAD_CHUNKS = {
  ["no size"] = "\r\nx\r\n0\r\n\r\n",
  ["a signed size"] = "+1\r\nx\r\n0\r\n\r\n",
  ["a prefixed size"] = "0x1\r\nx\r\n0\r\n\r\n",
  ["a space before the size"] = " 1\r\nx\r\n0\r\n\r\n",
  ["text after the size"] = "1 x\r\nx\r\n0\r\n\r\n",
  ["a size that overflows"] = "10000000000000001\r\nx\r\n0\r\n\r\n",
  ["a bare LF after the size"] = "1\nx\r\n0\r\n\r\n",
  ["a bare LF in an extension"] = "1;a\nb\r\nx\r\n0\r\n\r\n",
  ["a bare CR in an extension"] = "1;a\rb\r\nx\r\n0\r\n\r\n",
  ["a size line over 256 bytes"] = "1;" .. ("a"):rep(300) .. "\r\nx\r\n0\r\n\r\n",
  ["more data than its size"] = "1\r\nxyz0\r\n\r\n",
  ["a bare LF after the data"] = "1\r\nx\n0\r\n\r\n",
  ["a bare LF for an end"] = "1\r\nx\r\n0\r\n\n",
  ["a request for a trailer"] = "0\r\nGET /smuggled HTTP/1.1\r\n\r\n",
}

---Sends `text` and a good request behind it: the status of the only response, and the app's calls.
local function refusal(t, text, send)
  local calls = 0
  local client, healthy = watched(t, function(req)
    calls = calls + 1
    return echo(req)
  end)
  assert((send or client.write)(client, text .. head "GET /behind"))
  healthy:check()
  local response = read(client)
  assert.equal("close", response.headers.connection)
  assert.equal("", client:read_all())
  healthy:stop()
  return response.status, calls
end

local function bytewise(client, text)
  for byte in text:gmatch "." do
    client:write(byte)
    tw.yield()
    tw.yield()
  end
  return true
end

describe("a malformed request gets 400 and a close, whole or a byte at a time:", function()
  for name, text in pairs(BAD_HEADS) do
    it(name, function(t)
      assert.same({ 400, 0 }, { refusal(t, text) })
      assert.same({ 400, 0 }, { refusal(t, text, bytewise) })
    end)
  end

  for name, body in pairs(BAD_CHUNKS) do
    it("a chunk with " .. name, function(t)
      assert.equal(400, (refusal(t, chunked(body))))
      assert.equal(400, (refusal(t, chunked(body), bytewise)))
    end)
  end
end)

describe("the server", function()
  it("refuses a head with LF line ends at once, not at the deadline", function(t)
    local client = serve(t, echo, { limits = { line_timeout = false, first_timeout = false } })
    assert.equal(400, exchange(client, "GET / HTTP/1.1\nHost: example.org\n\n").status)
  end)

  it("refuses codings other than chunked, and versions other than 1", function(t)
    local codings = { "gzip", "gzip, chunked", "chunked, gzip", "identity", "xchunked", "" }
    for _, coding in ipairs(codings) do
      local status, calls = refusal(t, with("Transfer-Encoding: " .. coding))
      assert.is_true((status == 400 or status == 501) and calls == 0, coding)
    end
    assert.same({ 505, 0 }, { refusal(t, line "GET / HTTP/2.0") })
  end)

  it("answers the requests that came before a bad one", function(t)
    local client = serve(t, echo)
    assert.equal("good", exchange(client, post("/", "good") .. BAD_HEADS["no Host"]).body)
    assert.equal(400, read(client).status)
  end)

  both("takes a line of nearly 8 KiB, a head of nearly 32 KiB and 100 fields", function(t)
    local client, long = serve(t, echo), ("x"):rep(8000)
    assert.equal(200, get(client, "/" .. long, "A: " .. long, "B: " .. long, "C: " .. long).status)
    assert.equal(200, get(client, "/", fields(99)).status)
  end)

  it("keeps nothing of a flood that it has refused", function(t)
    local client = serve(t, echo)
    assert.equal(431, exchange(client, with("X: " .. ("x"):rep(bytes.STALL))).status)
    assert.is_true(tw.stats().buffer_bytes < 256 * bytes.KiB)
  end)

  it("gets its refusal to a client that is still sending", function(t)
    local flood = ("x"):rep(bytes.STALL)
    assert.equal(414, (refusal(t, head("GET /" .. flood))))
    assert.equal(431, (refusal(t, with("X: " .. flood))))
    assert.equal(413, (refusal(t, post("/", flood))))
    assert.equal(
      413,
      (refusal(t, chunked(("8000\r\n" .. flood:sub(1, 0x8000) .. "\r\n"):rep(256))))
    )
  end)

  it("takes input at each limit, and refuses it just past", function(t)
    local function padded(text, size) return (text:gsub("@", ("x"):rep(size - #text + 1))) end
    local function after(text) return chunked("1\r\nx\r\n" .. text) end
    for _, case in ipairs {
      { 414, function(more) return line(padded("GET /@ HTTP/1.1", 8192 + more)) end },
      { 431, function(more) return padded(head("GET /", "X: @"), 32768 + more) end },
      { 431, function(more) return head("GET /", fields(99 + more)) end },
      { 431, function(more) return after("0\r\n" .. padded("X: @\r\n\r\n", 32768 + more)) end },
      { 431, function(more) return after("0\r\n" .. fields(100 + more) .. "\r\n\r\n") end },
      { 400, function(more) return after(padded("0;@", 256 + more) .. "\r\n\r\n") end },
      { 413, function(more) return post("/", ("x"):rep(bytes.MiB + more)) end },
      {
        413,
        function(more)
          return after(
            ("5\r\nxxxxx\r\n"):rep(bytes.MiB // 5) .. ("1\r\nx\r\n"):rep(more) .. "0\r\n\r\n"
          )
        end,
      },
    } do
      assert.equal(200, exchange(serve(t, echo), case[2](0)).status)
      assert.equal(case[1], (refusal(t, case[2](1))))
    end
    assert.equal(431, (refusal(t, chunked("0\r\n" .. fields(6000) .. "\r\n\r\n"))))
    assert.equal(413, (refusal(t, chunked "7fffffff\r\n")))
  end)

  both("takes its limits from the listener", function(t)
    local limits = { max_line = 100, max_fields = 2, max_body = "1KiB" }
    for status, text in pairs {
      [200] = post("/", ("x"):rep(1024)),
      [413] = post("/", ("x"):rep(1025)),
      [414] = head("GET /" .. ("x"):rep(100)),
      [431] = head("GET /", fields(2)),
    } do
      assert.equal(status, exchange(serve(t, echo, { limits = limits }), text).status)
    end
  end)
end)

describe("a slow client", function()
  local function impatient(t, limits)
    limits.linger_timeout = "10ms"
    return serve(t, echo, { limits = limits })
  end

  it("has 15 s for a head, 30 s for a body and 75 s between requests by default", function(t)
    local limits
    get(
      serve(t, function(req)
        limits = req.conn.limits
        return 204
      end),
      "/"
    )
    assert.same({ 15000, 15000 }, { limits.first_timeout, limits.line_timeout })
    assert.same({ 30000, 1024 }, { limits.body_timeout, limits.min_body_rate })
    assert.equal(75000, limits.idle_timeout)
  end)

  it("is closed if it never begins, or idles between requests", function(t)
    assert.equal("", impatient(t, { first_timeout = "20ms" }):read_all())
    local client = impatient(t, { idle_timeout = 150 })
    assert.equal(200, get(client, "/").status)
    assert.equal("", client:read_all())
  end)

  for name, text in pairs {
    ["a head"] = "GET / HTTP/1.1\r\n" .. fields(200),
    ["empty lines"] = ("\r\n"):rep(600),
  } do
    it("cannot stretch the head's deadline by trickling " .. name, function(t)
      local client = impatient(t, { line_timeout = "50ms", max_fields = 1000 })
      local healthy = t:bystander()
      get(client, "/")
      assert.is_true(client:trickle(text, 5) < 1000)
      healthy:check()
    end)
  end

  both("gets 408 when its body stalls", function(t)
    local client = impatient(t, { body_timeout = "20ms" })
    assert.equal(408, exchange(client, head("POST /", "Content-Length: 9") .. "x").status)
  end)

  it("cannot stretch the body's deadline by trickling, read or skipped", function(t)
    local healthy = t:bystander()
    for _, app in ipairs { echo, function() return 204 end } do
      local client = serve(t, app, { limits = { body_timeout = "50ms", linger_timeout = "10ms" } })
      client:write(head("POST /", "Content-Length: 1000"))
      assert.is_true(client:trickle(("x"):rep(1000), 5) < 1000)
    end
    healthy:check()
  end)

  both("may take longer than that deadline if it keeps up the rate", function(t)
    local client =
      impatient(t, { body_timeout = "300ms", line_timeout = "300ms", first_timeout = "300ms" })
    client:write(head("POST /", "Content-Length: 20000"))
    for _ = 1, 20 do
      tw.await_sleep(20)
      client:write(("x"):rep(1000))
    end
    assert.equal(20000, #read(client).body)
  end)

  it("is not blamed for the time that the app takes", function(t)
    local client = serve(t, function(req)
      tw.await_sleep(300)
      return echo(req)
    end, { limits = { idle_timeout = 200, body_timeout = 200, line_timeout = 200 } })
    assert.equal("patient", exchange(client, post("/", "patient") .. "GET / HT").body)
  end)
end)
