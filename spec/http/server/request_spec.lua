local bytes = require "spec.support.bytes"
local client_side = require "spec.support.http"
local http = require "tidewheel.http"
local loop = require "spec.support.loop"
local tw = require "tidewheel"
local wait = require "spec.support.wait"

local it = loop.wrap(it)
local both = client_side.both_versions(it)
local serve, get, exchange = client_side.serve, client_side.get, client_side.exchange
local watched = client_side.serve_watched
local head, post, read = client_side.head, client_side.post, client_side.read

local CHUNKED = head("POST /", "Transfer-Encoding: chunked")

local function echo(req) return 200, {}, req:body() end

local function shows_path(req) return 200, {}, req.path end

---The request that an app is given for `text`, looked at after the response.
local function request_for(t, text)
  local request
  local client = serve(t, function(req)
    request = req
    return 204
  end)
  assert.equal(204, exchange(client, text).status)
  return request, client
end

describe("a request", function()
  both("has its method, version, peer, raw target and decoded path", function(t)
    local req, client = request_for(t, head "PATCH /a%20b+c/%C3%A9?x=%41")
    assert.same(
      { "PATCH", t.http2 and "2.0" or "1.1", "http" },
      { req.method, req.version, req.scheme }
    )
    assert.same({ "/a%20b+c/%C3%A9?x=%41", "/a b+c/é" }, { req.target, req.path })
    assert.equal(("%s:%s"):format(client.socket:getsockname()), req.peer)
  end)

  both("has a decoded query, with the first of repeated keys and all on request", function(t)
    local req = request_for(t, head "GET /?a=1&b=x+y%26z&a=2&flag&empty=&k%20=a=b&&q=?")
    local expected = { a = "1", b = "x y&z", flag = "", empty = "", ["k "] = "a=b", q = "?" }
    for key, value in pairs(expected) do
      assert.equal(value, req.query[key])
    end
    assert.is_nil(req.query.missing)
    assert.same({ "1", "2" }, req:query_all "a")
    assert.same({}, req:query_all "missing")
  end)

  both("has trimmed headers under lower-case names, repeats joined", function(t)
    local req = request_for(
      t,
      head(
        "GET /",
        "X-One: \t a  b \t",
        "X-Empty:",
        "Accept: a",
        "Cookie: c=1",
        "ACCEPT:b",
        "Cookie: d=2",
        "X-Raw: \233"
      )
    )
    assert.equal("a, b", req.headers.accept)
    assert.equal("a  b", req:header "X-ONE")
    assert.is_nil(req.headers["x-on"])
    local all = {}
    for name, value in pairs(req.headers) do
      all[name] = value
    end
    assert.same({
      host = "example.org",
      ["x-one"] = "a  b",
      ["x-empty"] = "",
      accept = "a, b",
      cookie = "c=1; d=2",
      ["x-raw"] = "\233",
    }, all)
  end)

  both("can be shown as JSON, whatever bytes its path, query and headers hold", function(t)
    local app = http.router():get(
      "/users/:id",
      function(req) return http.json { req.params.id, req.query, req.headers["user-agent"] } end
    )
    local response = get(serve(t, app), "/users/%ff?%c3=é%00%80", "User-Agent: caf\233")
    local expected = ('["?",{"?":"é\\u0000?"},"caf?"]'):gsub("?", "\u{FFFD}")
    assert.equal(expected, response.body)
  end)

  both("says so when a method is called with a dot", function(t)
    local req = request_for(t, head "GET /")
    for _, name in ipairs { "body", "read", "json", "form", "header", "query_all" } do
      assert.matches("colon: req:" .. name .. "()", loop.raised(req[name]), 1, true)
    end
    assert.matches("colon", loop.raised(req.header, "host"))
    assert.matches("colon", loop.raised(req.form, { max_files = 1 }))
    assert.matches("colon: app:get", loop.raised(http.router().get, "/", print))
  end)

  it("may have an absolute target, or follow an empty line", function(t)
    local req = request_for(t, "\r\n" .. head "GET http://example.org/a?b=c")
    assert.same({ "/a", "c" }, { req.path, req.query.b })
  end)

  both("keeps its fields to itself, from the requests before and after", function(t)
    local requests = {}
    local client = serve(t, function(req)
      table.insert(requests, req)
      req.visits = (req.visits or 0) + 1
      return 204
    end)
    get(client, "/first?n=1", "X-N: 1")
    get(client, "/second?n=2", "X-N: 2")
    for n, path in ipairs { "/first", "/second" } do
      local req = requests[n]
      assert.same(
        { path, tostring(n), tostring(n), 1 },
        { req.path, req.query.n, req.headers["x-n"], req.visits }
      )
    end
  end)
end)

describe("a request body", function()
  both("is read whole, as often as asked, and is empty if there is none", function(t)
    local client = serve(t, function(req) return 200, {}, req:body() .. req:body() end)
    assert.equal("abab", exchange(client, post("/", "ab")).body)
    assert.equal("", exchange(client, head "POST /").body)
    assert.equal("", exchange(client, post("/", "")).body)
  end)

  both("may be 1 MiB by default, and more on a route that says so", function(t)
    local app = http.router()
    app:post("/", echo)
    app:post("/large", http.max_body("2MiB", echo))
    local client, body = serve(t, app), bytes.noise(bytes.MiB)
    bytes.assert_equal(body, exchange(client, post("/", body)).body)
    bytes.assert_equal(body .. "x", exchange(client, post("/large", body .. "x")).body)
    assert.equal(413, exchange(client, post("/", body .. "x")).status)
  end)

  for framing, text in pairs {
    length = post("/", "onetwo"),
    chunks = CHUNKED .. "3\r\none\r\n3;x=y\r\ntwo\r\n0\r\n\r\n",
    trailers = CHUNKED .. "6\r\nonetwo\r\n0\r\nX-Sum: 1\r\n\r\n",
  } do
    it("is the same however much of it comes with the head, framed by " .. framing, function(t)
      local begun = 0
      local client = serve(t, function(req)
        begun = begun + 1
        return 200, {}, req:body() .. tostring(req:read())
      end)
      for cut = select(2, text:find "\r\n\r\n"), #text do
        local before = begun
        client:write(text:sub(1, cut))
        wait.till("the app", function() return begun > before end)
        client:write(text:sub(cut + 1) .. head "GET /")
        assert.same({ "onetwonil", "nil" }, { read(client).body, read(client).body })
      end
    end)

    it("is held to the route's limit though it has all come, framed by " .. framing, function(t)
      assert.equal("onetwo", exchange(serve(t, http.max_body(6, echo)), text).body)
      assert.equal(413, exchange(serve(t, http.max_body(5, echo)), text).status)
    end)
  end

  for framing, parts in pairs {
    length = { head("POST /", "Content-Length: 6") .. "one", "two" },
    chunks = { CHUNKED .. "3\r\none\r\n", "3\r\ntwo\r\n0\r\n\r\n" },
  } do
    it("is streamed as it comes, framed by " .. framing, function(t)
      local pieces = {}
      local client = serve(t, function(req)
        for piece in function() return req:read() end do
          table.insert(pieces, piece)
        end
        return 200, {}, tostring(req:read())
      end)
      client:write(parts[1])
      wait.till("the first piece", function() return pieces[1] end)
      assert.equal("nil", exchange(client, parts[2]).body)
      assert.same({ "one", "two" }, pieces)
    end)

    it("is never given short when the client stops midway, framed by " .. framing, function(t)
      local healthy, client = t:bystander(), serve(t, echo)
      client:write(parts[1])
      client:shutdown()
      healthy:check()
      assert.equal(400, read(client).status)
      assert.equal("", client:read_all())
    end)

    it("frees the connection when it is cut off and unread, framed by " .. framing, function(t)
      local client, healthy = watched(t, shows_path)
      client:write(parts[1])
      client:shutdown()
      healthy:check()
      assert.matches("^HTTP/1.1 200", client:read_all())
      healthy:stop()
      wait.till("the end", function() return tw.stats().connections == 0 end)
      wait.assert_idle()
    end)
  end

  it("is skipped if small and unread, and never becomes a request", function(t)
    local client, healthy = watched(t, shows_path)
    local smuggled = head "GET /smuggled"
    assert.equal("/", exchange(client, post("/", smuggled)).body)
    assert.equal(
      "/",
      exchange(client, ("%s%x\r\n%s\r\n0\r\n\r\n"):format(CHUNKED, #smuggled, smuggled)).body
    )
    assert.equal(
      "/",
      exchange(client, head("GET /", "Content-Length: " .. #smuggled) .. smuggled).body
    )
    assert.equal("/next", get(client, "/next").body)
    healthy:check()
  end)

  it("ends the connection if large and unread", function(t)
    local client, healthy = watched(t, shows_path)
    local response = exchange(client, post("/", head("GET /smuggled"):rep(10000)))
    assert.same({ "/", "close" }, { response.body, response.headers.connection })
    assert.equal("", client:read_all())
    healthy:check()
  end)

  it("ends the connection if malformed, though the app catches the error", function(t)
    local client = serve(t, function(req) return 200, {}, tostring((pcall(req.body, req))) end)
    assert.equal(
      "false",
      exchange(client, CHUNKED .. "zz\r\n0\r\n\r\n" .. head "GET /smuggled").body
    )
    assert.equal("", client:read_all())
  end)

  both("cannot be read from the next request by a stale one", function(t)
    local stale
    local client = serve(t, function(req)
      if stale then pcall(stale.body, stale) end
      stale = req
      return 200, {}, req.path == "/second" and req:body() or ""
    end)
    exchange(client, post("/first", "unread"))
    assert.equal("private", exchange(client, post("/second", "private")).body)
  end)

  both("is JSON with integers, floats and empty arrays intact, or a 400", function(t)
    local client = serve(t, function(req) return http.json(req:json(), 201) end)
    local text = '[9007199254740993,3,0.1,[],{},null,"é"]'
    local response = exchange(client, post("/", text))
    assert.same({ 201, text }, { response.status, response.body })
    assert.matches("^application/json", response.headers["content-type"])
    assert.equal("false", exchange(client, post("/", "false")).body)
    assert.equal(400, exchange(client, post("/", "{broken")).status)
  end)
end)

describe("Expect: 100-continue", function()
  local function expecting(length)
    return head("POST /", "Expect: 100-Continue", "Content-Length: " .. length)
  end

  it("gets its 100 when the app reads, and not before", function(t)
    local released = false
    local client, healthy = watched(t, function(req)
      wait.till("the spec", function() return released end)
      return echo(req)
    end)
    client:write(expecting(4))
    assert.is_true(client:is_silent())
    healthy:check()
    released = true
    assert.equal(100, read(client).status)
    assert.equal("body", exchange(client, "body").body)
  end)

  it("gets 413 and no 100 over the limit", function(t)
    local client, healthy = watched(t, echo)
    assert.equal(413, exchange(client, expecting(2 * bytes.MiB)).status)
    assert.equal("", client:read_all())
    healthy:check()
  end)

  it("ends the connection when the app answers without reading", function(t)
    local client, healthy = watched(t, function() return 403 end)
    assert.equal(403, exchange(client, expecting(4)).status)
    assert.equal("", client:read_all())
    healthy:check()
  end)

  it("gets no 100 on HTTP/1.0", function(t)
    local client, healthy = watched(t, echo)
    client:write((expecting(4):gsub("1%.1", "1.0")))
    assert.is_true(client:is_silent())
    healthy:check()
    assert.equal("body", exchange(client, "body").body)
  end)
end)

describe("input split at any byte", function()
  local function describe_request(req)
    return 200,
      {},
      table.concat({ req.method, req.path, req.headers["x-a"] or "-", req:body() }, " ")
  end
  local text = head("GET /one", "X-A: 1")
    .. post("/two", "\r\n\r\nab")
    .. "\r\n\r\n"
    .. head("PUT /three", "Transfer-Encoding: Chunked")
    .. '2;a=b;c="d"\r\n\r\n\r\n00A\r\n0123456789\r\n0\r\nX-A: trailer\r\n\r\n'
    .. head "GET /four"
  local expected =
    { "GET /one 1 ", "POST /two - \r\n\r\nab", "PUT /three - \r\n0123456789", "GET /four - " }

  local function assert_responses(client, where)
    for _, body in ipairs(expected) do
      assert.equal(body, read(client).body, where)
    end
  end

  it("gives the same responses when cut in two", function(t)
    local client = serve(t, describe_request)
    for cut = 1, #text - 1 do
      client:write(text:sub(1, cut))
      tw.await_sleep(0.1)
      client:write(text:sub(cut + 1))
      assert_responses(client, "cut after byte " .. cut)
    end
  end)

  it("gives the same responses a byte at a time", function(t)
    local client = serve(t, describe_request)
    client:trickle(text, 0.1)
    assert_responses(client)
  end)
end)
