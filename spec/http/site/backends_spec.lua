local http = require "tidewheel.http"
local json = require "tidewheel.json"
local lookup = require "tidewheel.core.lookup"
local loop = require "spec.support.loop"
local ports = require "spec.support.ports"
local side = require "spec.support.http"
local tw = require "tidewheel"
local upstream = require "spec.support.upstream"
local wait = require "spec.support.wait"

local it, get = loop.wrap(it), side.get

local function named(name)
  return function() return 200, {}, name end
end

local function bodies(peer, count)
  local list = {}
  for i = 1, count do
    list[i] = get(peer, "/").body
  end
  return table.concat(list)
end

---A backend that answers nothing until `state.go` is given a permit.
local function holding(t)
  local state = { held = 0, go = tw.semaphore(0) }
  state.url = upstream.app(t, function()
    state.held = state.held + 1
    local _wanted <close> = http.dispensable()
    local _ends <close> = loop.on_exit(function() state.held = state.held - 1 end)
    state.go:acquire()
    return 200, {}, "late"
  end)
  function state.await(count)
    wait.till(count .. " held", function() return state.held == count end)
  end
  return state
end

local function send(t, listener, target)
  local peer = t:connect(listener)
  peer:write(side.head("GET " .. (target or "/")))
  return peer
end

describe("several backends", function()
  it("take turns, each under its own path", function(t)
    local function target(req) return 200, {}, req.target end
    local urls = { upstream.app(t, target) .. "/a", upstream.app(t, target) .. "/b" }
    assert.equal("/a//b//a//b/", bodies(side.serve(t, http.proxy(urls)), 4))
  end)

  it("spare the one that is busy", function(t)
    local slow = holding(t)
    local peer, listener = side.serve(t, http.proxy { slow.url, upstream.app(t, named "b") })
    local first = send(t, listener)
    slow.await(1)
    assert.equal("bbbb", bodies(peer, 4))
    slow.go:release()
    assert.equal("late", side.read(first).body)
  end)

  it("leave out one that fails, and take it back", function(t)
    local address = "127.0.0.1:" .. ports.free()
    local peer = side.serve(t, http.proxy { "http://" .. address, upstream.app(t, named "b") })
    assert.equal("bbbb", bodies(peer, 4))
    t:expect_log "cannot connect"
    t:own(http.listen(address, named "a"))
    wait.till("its return", function() return get(peer, "/").body == "a" end)
    assert.matches("^[ab][ab]$", bodies(peer, 2))
    assert.matches("a", bodies(peer, 2))
  end)

  it("repeat a safe request, however the first one fails", function(t)
    for _, failure in ipairs {
      upstream.last "",
      upstream.last("", "abort"),
      upstream.last "nonsense\r\n\r\n",
      upstream.last "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf",
      function() end,
    } do
      local urls = { upstream.scripted(t, { failure }), upstream.app(t, named "b") }
      local peer = side.serve(t, http.proxy(urls, { read_timeout = "500ms" }))
      assert.equal("b", get(peer, "/").body)
    end
    t:expect_log "proxy to"
  end)

  it("repeat a POST only if none of it was sent", function(t)
    local mirror, large = upstream.app(t, upstream.mirror), ("x"):rep(100000)
    for _, body in ipairs { "small", large } do
      local peer = side.serve(t, http.proxy { "http://127.0.0.1:" .. ports.free(), mirror })
      assert.equal(body, json.decode(side.exchange(peer, side.post("/", body)).body).body)
    end
    local peer = side.serve(t, http.proxy { upstream.scripted(t, { upstream.last "" }), mirror })
    assert.equal(502, side.exchange(peer, side.post("/", "once")).status)
    t:expect_log "proxy to"
  end)

  it("are all tried once all are left out", function(t)
    local address = "127.0.0.1:" .. ports.free()
    local peer = side.serve(t, http.proxy { "http://" .. address, "http://" .. address .. "/b" })
    assert.equal(502, get(peer, "/").status)
    t:expect_log "cannot connect"
    t:own(http.listen(address, named "a"))
    assert.equal("a", get(peer, "/").body)
  end)

  it("follow a name's addresses, though their connections are kept", function(t)
    local first = t:own(http.listen("127.0.0.1:0", named "a"))
    t:own(http.listen("127.0.0.2:" .. first.port, named "b"))
    local real, hosts = lookup.hosts, { "127.0.0.1" }
    t:defer(function() lookup.hosts = real end)
    lookup.hosts = function() return hosts and { table.unpack(hosts) } end
    local proxy = http.proxy("http://app.test:" .. first.port, { lookup_interval = "0ms" })
    local peer = side.serve(t, proxy)
    assert.equal("aa", bodies(peer, 2))
    hosts = { "127.0.0.2" }
    assert.equal("bb", bodies(peer, 2))
    hosts = { "127.0.0.2", "127.0.0.1" }
    assert.is_true(({ ab = true, ba = true })[bodies(peer, 2)])
    hosts = nil
    assert.is_true(({ ab = true, ba = true })[bodies(peer, 2)])
  end)
end)

describe("the cap on a backend's requests", function()
  local function capped(t, slow, options)
    options[1], options.max_requests = slow.url, 2
    local routes = { ["/"] = { proxy = options }, ["/other"] = { app = named "other" } }
    local peer, listener = side.serve(t, nil, { routes = routes })
    local clients = { send(t, listener), send(t, listener) }
    slow.await(2)
    return peer, listener, clients
  end

  it("has the rest wait their turn, and spares other routes", function(t)
    local slow = holding(t)
    local peer, listener, clients = capped(t, slow, { queue_timeout = "1m" })
    for i = 3, 6 do
      clients[i] = send(t, listener)
    end
    assert.equal("other", get(peer, "/other").body)
    assert.equal(2, wait.steady(function() return slow.held end))
    for _ in ipairs(clients) do
      slow.go:release()
    end
    for _, client in ipairs(clients) do
      assert.equal("late", side.read(client).body)
    end
  end)

  it("refuses one that has waited too long, and recovers", function(t)
    local slow = holding(t)
    local peer, _, clients = capped(t, slow, { queue_timeout = "20ms" })
    for _ = 1, 2 do
      local refusal = get(peer, "/")
      assert.same({ 503, "1" }, { refusal.status, refusal.headers["retry-after"] })
    end
    slow.go:release()
    slow.go:release()
    side.read(clients[1])
    slow.go:release()
    assert.equal("late", get(peer, "/").body)
  end)

  it("frees the places of clients that leave, waiting or not", function(t)
    local slow = holding(t)
    local peer, listener, clients = capped(t, slow, { queue_timeout = "1m" })
    local a, b = send(t, listener), send(t, listener)
    assert.equal("other", get(peer, "/other").body)
    for _, client in ipairs { a, b, table.unpack(clients) } do
      client:reset()
    end
    slow.await(0)
    send(t, listener)
    peer:write(side.head "GET /")
    slow.await(2)
    slow.go:release()
    slow.go:release()
    assert.equal("late", side.read(peer).body)
  end)

  it("does not count an event stream, or an upload that waits for its client", function(t)
    local uploads = 0
    local url = upstream.app(t, function(req)
      if req.path == "/events" then
        return http.events(function() tw.event():wait() end)
      end
      if req.method == "POST" then uploads = uploads + 1 end
      return 200, {}, #req:body() .. ""
    end)
    local peer, listener = side.serve(t, http.proxy(url, { max_requests = 1 }))
    assert.equal(200, side.read_head(send(t, listener, "/events")).status)
    local uploader = t:connect(listener)
    uploader:write(side.head("POST /", "Content-Length: 100000"), "x")
    wait.till("the upload", function() return uploads == 1 end)
    assert.equal("0", get(peer, "/").body)
    assert.equal("100000", side.exchange(uploader, ("x"):rep(99999)).body)
  end)
end)
