local bytes = require "spec.support.bytes"
local certs = require "spec.support.certs"
local client_side = require "spec.support.http"
local http = require "tidewheel.http"
local loop = require "spec.support.loop"
local process = require "spec.support.process"
local tw = require "tidewheel"
local wait = require "spec.support.wait"

local it = loop.wrap(it)
local both = client_side.both_versions(it)
local serve, get, exchange = client_side.serve, client_side.get, client_side.exchange
local watched = client_side.serve_watched
local head, read, read_head = client_side.head, client_side.read, client_side.read_head

---A body that gives `pieces` in turn, calling those that are functions.
local function iterator(...)
  local pieces = { ... }
  return function()
    local piece = table.remove(pieces, 1)
    if type(piece) == "function" then return piece() end
    return piece
  end
end

local function answering(t, ...)
  local reply = table.pack(...)
  return serve(t, function() return table.unpack(reply, 1, reply.n) end)
end

local function shows_path(req) return 200, {}, req.path end

describe("a response", function()
  both("has a reason, a date, a length, and a line for each value in a list", function(t)
    local headers = { ["set-cookie"] = { "a=1", "b=2" }, ["X-Count"] = 3 }
    local response = get(answering(t, 201, headers, "made"), "/")
    assert.same({ 201, "made" }, { response.status, response.body })
    assert.equal(not t.http2 and "Created" or nil, response.reason)
    assert.matches("^%u%l%l, %d%d %u%l%l %d%d%d%d %d%d:%d%d:%d%d GMT$", response.headers.date)
    assert.equal("4", response.headers["content-length"])
    assert.equal("a=1\nb=2", response.headers["set-cookie"])
    assert.equal("3", response.headers["x-count"])
    assert.same({ ["set-cookie"] = { "a=1", "b=2" }, ["X-Count"] = 3 }, headers)
  end)

  both("does not repeat a field that the app gave, in any letter case", function(t)
    local response = get(answering(t, 200, { Date = "then", ["Content-Length"] = "2" }, "ok"), "/")
    assert.same({ "then", "2" }, { response.headers.date, response.headers["content-length"] })
  end)

  both(
    "needs only a status",
    function(t) assert.equal("0", get(answering(t, 299), "/").headers["content-length"]) end
  )

  both("has no body for HEAD, 204 or 304, whatever the app gives", function(t)
    local path = t:file "a file"
    local bodies = {
      string = function() return ("x"):rep(40) end,
      iterator = function() return iterator "piece" end,
      file = function() return http.file(path) end,
    }
    local client, healthy = watched(
      t,
      function(req) return tonumber(req.query.status), {}, bodies[req.query.body]() end
    )
    for body in pairs(bodies) do
      for status, method in pairs { [200] = "HEAD", [204] = "GET", [304] = "GET" } do
        client:write(head(("%s /?status=%d&body=%s"):format(method, status, body)))
        local response = read_head(client)
        assert.equal(status, response.status)
        if status == 204 then
          assert.is_nil(response.headers["content-length"] or response.headers["transfer-encoding"])
        end
      end
    end
    assert.equal("piece", get(client, "/?status=200&body=iterator").body)
    healthy:check()
  end)

  both("sends a file, a range of one, or an open Lua file", function(t)
    local content = bytes.noise(300000)
    local path = t:file(content)
    bytes.assert_equal(content, get(answering(t, 200, {}, http.file(path)), "/").body)
    bytes.assert_equal(
      content:sub(11, 15),
      get(answering(t, 200, {}, http.file(path, 10, 5)), "/").body
    )
    bytes.assert_equal(content, get(answering(t, 200, {}, assert(io.open(path))), "/").body)
  end)

  it("sends an iterator's pieces as they come, and an empty one ends nothing", function(t)
    local released = false
    local function late()
      return wait.till("the spec", function() return released and "two" end)
    end
    local client = answering(t, 200, {}, iterator("one", "", late))
    client:write(head "GET /")
    assert.equal("chunked", read_head(client).headers["transfer-encoding"])
    assert.equal("3\r\none\r\n", client:read(8))
    released = true
    assert.equal("3\r\ntwo\r\n0\r\n\r\n", client:read(13))
  end)

  it("calls an iterator only as the client makes room, and not after it has left", function(t)
    local calls, piece = 0, ("x"):rep(32 * bytes.KiB)
    local client = answering(t, 200, {}, function()
      calls = calls + 1
      return piece
    end)
    client:write(head "GET /")
    local stalled_at = wait.steady(function() return calls end)
    assert.is_true(tw.stats().spool_bytes < bytes.MiB)
    client:read(bytes.STALL)
    assert.is_true(calls > stalled_at)
  end)

  both("can stream the request's body back", function(t)
    local client = serve(t, function(req)
      return 200, {}, function() return req:read() end
    end)
    local body = bytes.noise(200000)
    bytes.assert_equal(body, exchange(client, client_side.post("/", body)).body)
    assert.equal("", get(client, "/").body)
  end)
end)

describe("a connection", function()
  it("answers pipelined requests in order, though some wait or stream", function(t)
    local client = serve(t, function(req)
      local n = tonumber(req.query.n)
      if n % 100 == 1 then tw.await_sleep(1) end
      return 200, {}, n % 7 == 0 and iterator(req.query.n) or req.query.n
    end)
    local requests = {}
    for n = 1, 1000 do
      requests[n] = head("GET /?n=" .. n)
    end
    local healthy = t:bystander()
    client:write(table.concat(requests))
    client:shutdown()
    healthy:check()
    for n = 1, 1000 do
      assert.equal(tostring(n), read(client).body)
    end
    assert.equal("", client:read_all())
  end)

  it("stops reading from a client that pipelines and never reads", function(t)
    local calls, body = 0, ("x"):rep(1000)
    local client, healthy = watched(t, function(req)
      calls = calls + 1
      return 200, {}, req.query.n .. body
    end)
    local requests = ("x"):rep(100000):gsub("()x", head "GET /?n=%1")
    tw.fiber(client.write, client, requests)
    assert.is_true(wait.steady(function() return calls end) < 10000)
    assert.is_true(tw.stats().spool_bytes + tw.stats().buffer_bytes < bytes.MiB)
    healthy:check()
    for n = 1, calls + 100 do
      assert.equal(n .. body, read(client).body)
    end
  end)

  both("holds no fiber or buffer between requests", function(t)
    local fibers = tw.stats().fibers
    get(serve(t, shows_path), "/")
    assert.same({ fibers, 0 }, { tw.stats().fibers, tw.stats().buffer_bytes })
  end)

  it("closes when the client or the app says so", function(t)
    local client = serve(t, shows_path)
    local response =
      exchange(client, head("GET /", "Connection: TE, Close") .. head "GET /unanswered")
    assert.same({ "close", "" }, { response.headers.connection, client:read_all() })
    client = answering(t, 200, { Connection = "close" }, "bye")
    assert.same({ "close", "" }, { get(client, "/").headers.connection, client:read_all() })
  end)

  it("stays open for HTTP/1.0 only on request, and sends it no chunks", function(t)
    local client = serve(t, shows_path)
    local response = exchange(client, "GET /kept HTTP/1.0\r\nConnection: Keep-Alive\r\n\r\n")
    assert.equal("keep-alive", response.headers.connection)
    assert.equal("/last", exchange(client, "GET /last HTTP/1.0\r\n\r\n").body)
    assert.equal("", client:read_all())

    client = answering(t, 200, {}, iterator("a", "b"))
    response = exchange(client, "GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n")
    assert.is_nil(response.headers["transfer-encoding"])
    assert.equal("ab", response.body)
  end)

  it("cancels the app when the client resets", function(t)
    local state
    local client, healthy = watched(t, function()
      local _cleanup <close> = loop.on_exit(function() state = "unwound" end)
      state = "waiting"
      tw.await_sleep(60000)
    end)
    client:write(head "GET /")
    wait.till("the app", function() return state end)
    client:reset()
    healthy:check()
    wait.till("its cleanup", function() return state == "unwound" end)
  end)
end)

describe("a failing app", function()
  local function fail() error "private detail" end

  both("gives a 500, with the traceback in the log only", function(t)
    local client, healthy = watched(t, function() fail() end)
    local response = get(client, "/")
    assert.equal(500, response.status)
    assert.not_matches("private", response.body)
    assert.matches("response_spec.lua:%d+: in %a+ 'fail'", t:expect_log "private detail")
    assert.equal(1, #t:logged "private detail")
    healthy:check()
  end)

  both("does not cost earlier pipelined requests their responses", function(t)
    local client = serve(
      t,
      function(req) return 200, {}, req.path == "/bad" and fail() or "good" end
    )
    assert.equal("good", exchange(client, head "GET /" .. head "GET /bad").body)
    assert.equal(500, read(client).status)
    t:expect_log "private detail"
  end)

  both("still gets the client an answer when its own deadline goes uncaught", function(t)
    local client = serve(t, function() tw.with_timeout(1, tw.await_sleep, 60000) end)
    assert.is_true(get(client, "/").status >= 500)
    t:expect_log "await_sleep"
  end)

  both("chooses its status with http.fail, which is no error", function(t)
    local client = serve(t, function() http.fail(403, "<b>members only</b>") end)
    local response = get(client, "/")
    assert.equal(403, response.status)
    assert.matches("members only", response.body)
    assert.matches("^text/plain", response.headers["content-type"])
  end)

  for name, reply in pairs {
    ["CRLF in a value"] = { 302, { location = "/\r\nInjected: yes" } },
    ["LF in a list"] = { 200, { ["set-cookie"] = { "a=1", "b\nInjected: yes" } } },
    ["NUL in a value"] = { 200, { injected = "a\0b" } },
    ["CR in a name"] = { 200, { ["a\rInjected"] = "yes" } },
    ["a colon in a name"] = { 200, { ["Injected: a"] = "yes" } },
    ["over 256 KiB of headers"] = { 200, { injected = ("x"):rep(256 * bytes.KiB) } },
    ["an empty name"] = { 200, { [""] = "yes" } },
    ["a status out of range"] = { 1000, { injected = "yes" } },
    ["no status"] = {},
    ["a body of the wrong type"] = { 200, { injected = "yes" }, true },
    ["a length that its string does not have"] = {
      200,
      { ["content-length"] = 2, injected = "yes" },
      "four",
    },
  } do
    both("gives a 500 and nothing of a reply with " .. name, function(t)
      local client, healthy = watched(t, function() return table.unpack(reply) end)
      local response = get(client, "/")
      assert.equal(500, response.status)
      assert.is_nil(response.headers.injected)
      t:expect_log "traceback"
      healthy:check()
    end)
  end

  both("tells an app that returns only a body what to write", function(t)
    local client, healthy = watched(t, function() return "a private page" end)
    assert.equal(500, get(client, "/").status)
    t:expect_log "as in `return 200, headers, body`, not a string"
    healthy:check()
  end)

  for name, case in pairs {
    ["fails midway"] = { {}, "part", fail },
    ["falls short of its length"] = { { ["content-length"] = 10 }, "part" },
    ["runs past its length"] = { { ["content-length"] = 6 }, "part", "too much" },
  } do
    both("never looks complete when its body " .. name, function(t)
      local body = iterator(table.unpack(case, 2))
      local client, healthy = watched(t, function() return 200, case[1], body end)
      local complete, response = pcall(get, client, "/")
      assert.is_true(not complete or response.status == 500)
      t:expect_log "traceback"
      healthy:check()
    end)
  end

  it("shows curl that a close-delimited body was cut off", function(t)
    local function fail_later()
      tw.await_sleep(20)
      fail()
    end
    for scheme, options in pairs { http = {}, https = { tls = certs.server() } } do
      local _, listener = serve(
        t,
        function() return 200, {}, iterator("part", fail_later) end,
        options
      )
      local result =
        process.curl("--http1.0", "--cacert", certs.ca(), scheme .. "://" .. listener.address)
      assert.equal(56, result.status) -- "failure in receiving network data"
    end
    t:expect_log "private detail"
  end)
end)
