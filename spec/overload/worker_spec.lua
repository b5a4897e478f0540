-- A handler here computes by moving the virtual clock, so every machine is equally fast.
local http = require "spec.support.http"
local http2 = require "spec.support.http2"
local loop = require "spec.support.loop"
local nntp = require "spec.nntp.support"
local tw = require "tidewheel"

local it = loop.wrap(it, { virtual = true })

local WORK = 20 -- 50 requests a second
local GET = http.head "GET /"

local function compute()
  tw.advance(WORK)
  return 200
end

---Makes requests fall due at a rate, however late the loop is, and gives their results.
local function offer(rate, count, ask)
  local began, fibers, results = tw.now(), {}, {}
  for i = 1, count do
    local due = began + i * 1000 / rate
    if due > tw.now() then tw.await_sleep(due - tw.now()) end
    fibers[i] = tw.fiber(function() results[i] = { ask(i), took = tw.now() - due } end)
  end
  for _, fiber in ipairs(fibers) do
    fiber:await()
  end
  return results
end

---Offers 2.5 times capacity for two seconds. `ask` returns whether it was served.
local function assert_sheds(ask)
  local served = 0
  for _, result in ipairs(offer(125, 250, ask)) do
    assert.is_true(result.took < 1000, result.took .. " ms")
    served = served + (result[1] and 1 or 0)
  end
  assert.is_true(served >= 100 and served < 150, served .. " served")
end

local function is_served(response)
  if response.status == 200 then return true end
  assert.same({ 503, "1" }, { response.status, response.headers["retry-after"] })
  return false
end

describe("an overloaded worker", function()
  it("answers HTTP/1.1 in time, some of it with 503, and keeps the connections", function(t)
    local _, listener = http.serve(t, function(req)
      if req.path == "/later" then return 200, {}, req:body() end
      return compute()
    end)
    local clients = {}
    assert_sheds(function(i)
      clients[i] = t:connect(listener)
      return is_served(http.exchange(clients[i], i % 2 == 0 and GET or http.post("/", "tide")))
    end)
    for _, client in ipairs(clients) do
      assert.equal("ebb", http.exchange(client, http.post("/later", "ebb")).body)
    end
  end)

  it("does the same for HTTP/2", function(t)
    local _, listener = http.serve(t, compute)
    assert_sheds(function() return is_served(http2.client(t:connect(listener)):get "/") end)
  end)

  it("does the same as a proxy, when its backend is what cannot keep up", function(t)
    local thread = tw.mutex()
    local _, backend = http.serve(t, function()
      local _held <close> = thread:guard()
      tw.await_sleep(WORK)
      return 200
    end)
    local proxy =
      require("tidewheel.http").proxy("http://" .. backend.address, { max_requests = 4 })
    local _, listener = http.serve(t, proxy)
    assert_sheds(function() return is_served(http.exchange(t:connect(listener), GET)) end)
  end)

  it("does the same for a user's protocol", function(t)
    local listener = t:listen(function(conn)
      conn:read_line()
      conn:write(tw.admit() and compute() and "done\r\n" or "busy\r\n")
    end)
    assert_sheds(function() return t:connect(listener):ask "work" == "done" end)
  end)

  it("does the same for NNTP", function(t)
    local site = nntp.site(t)
    local store = nntp.altered(site, {
      group = function(_, ...) return compute() and site.store:group(...) end,
    })
    local listener, clients = t:listen(require "tidewheel.nntp", { store = store }), {}
    for i = 1, 250 do
      clients[i] = nntp.connect(t, listener)
    end
    assert_sheds(function(i)
      local answer = clients[i]:ask "GROUP demo.two"
      assert.truthy(answer:find "^211 " or answer:find "^403 Busy", answer)
      return answer:find "^211 "
    end)
  end)
end)

describe("a worker that is behind", function()
  it("serves a burst whole", function(t)
    local _, listener = http.serve(t, compute)
    local function ask() return http.exchange(t:connect(listener), GET).status end
    for _, result in ipairs(offer(math.huge, 200, ask)) do
      assert.equal(200, result[1])
    end
  end)

  ---The first request takes two seconds. Meanwhile `leave(client)` is done to those that wait.
  local function paths_served(t, leave)
    local paths, clients = {}, {}
    local first, listener = http.serve(t, function(req)
      table.insert(paths, req.path)
      if req.path ~= "/slow" then return 200 end
      for _, client in ipairs(clients) do
        client:write(http.head "GET /waiting")
        leave(client)
      end
      tw.advance(2000)
      return 200
    end)
    for i = 1, 3 do
      clients[i] = t:connect(listener)
    end
    http.get(first, "/slow")
    tw.await_sleep(5000)
    return paths, clients
  end

  for _, how in ipairs { "reset", "close" } do
    it(("starts nothing for clients that have left with a %s"):format(how), function(t)
      assert.same({ "/slow" }, (paths_served(t, function(client) client[how](client) end)))
    end)
  end

  it("answers clients that have only finished sending", function(t)
    local _, clients = paths_served(t, function(client) client:shutdown() end)
    for _, client in ipairs(clients) do
      assert.equal(200, http.read(client).status)
    end
  end)

  it("starts nothing for a stream that is reset while it waits", function(t)
    local paths, client = {}, nil
    client = http2.serve(t, function(req)
      table.insert(paths, req.path)
      if req.path == "/slow" then
        client:send(http2.reset(3))
        tw.advance(2000)
      end
      return 200
    end)
    local frames, streams = {}, {}
    for i, path in ipairs { "/slow", "/left", "/stayed" } do
      streams[i] = client:new_stream()
      frames[i] = http2.headers(streams[i].id, http2.request("GET " .. path))
    end
    client:send(table.concat(frames))
    assert.equal(200, client:response(streams[3]).status)
    assert.same({ "/slow", "/stayed" }, paths)
  end)
end)
