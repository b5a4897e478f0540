local daemon = require "spec.support.daemon"
local files = require "spec.support.files"
local loop = require "spec.support.loop"
local peer = require "spec.support.peer"
local process = require "spec.support.process"
local protocols = require "spec.support.protocols"
local tw = require "tidewheel"
local upstream = require "spec.support.upstream"
local wait = require "spec.support.wait"

local it, code, Echo = loop.wrap(it), loop.code, protocols.Echo

describe("listen and connect", function()
  for _, family in ipairs { "127.0.0.1:0", "[::1]:0", "unix:%s/socket" } do
    it("work on " .. family:format "FOLDER", function(t)
      local listener = t:own(tw.listen(family:format(t:folder().path), Echo))
      assert.equal("foreign", t:connect(listener):ask "foreign")
      local conn <close> = assert(tw.connect(listener.address))
      conn:write "own\n"
      assert.equal("own", conn:read_line())
    end)
  end

  it("report an address that is in use, by name", function(t)
    for _, address in ipairs { "127.0.0.1:0", "unix:" .. t:folder().path .. "/socket" } do
      local first = t:own(tw.listen(address, Echo))
      local second, message = tw.listen(first.address, Echo)
      assert.is_nil(second)
      assert.matches(first.address, message, 1, true)
      assert.equal("alive", t:connect(first):ask "alive")
    end
  end)

  it("give a listener that knows it is closed, and runs a deferred call once", function(t)
    local listener, calls = t:listen(Echo), {}
    listener:defer(function(self) table.insert(calls, self:is_closed()) end)
    assert.is_false(listener:is_closed())
    listener:close()
    listener:close()
    wait.till("the call", function() return calls[1] end)
    assert.same({ true }, calls)
  end)

  it("name the argument that is of the wrong type", function(t)
    assert.matches("#1 to 'listen'.*got number", loop.raised(tw.listen, 7000, Echo))
    assert.matches("#1 to 'listen'.*got table", loop.raised(tw.listen, Echo, "127.0.0.1:0"))
    assert.matches("#1 to 'connect'.*got nil", loop.raised(tw.connect))
    assert.matches("#2 to 'protocol'", loop.raised(tw.protocol, "child", print))
    local conn = t:pair()
    conn:write_steps(function() return {} end)
    t:expect_log "write_steps: a piece must be a string"
    conn = t:pair()
    assert.matches("#1 to 'start_tls'", loop.raised(conn.start_tls, conn, true))
  end)

  it("do not replace a file with a socket", function(t)
    local path = t:file "precious"
    assert.is_string(code(tw.listen("unix:" .. path, Echo)))
    assert.equal("precious", files.read(path))
  end)

  it("take over a socket file that nobody listens on", function(t)
    local path = t:folder().path .. "/socket"
    local stale = require("socket.unix").stream()
    assert(stale:bind(path))
    stale:close()
    assert.equal("alive", t:connect(t:own(tw.listen("unix:" .. path, Echo))):ask "alive")
  end)

  it("refuse a malformed address, by name", function(t)
    local long = "unix:" .. t:folder().path .. "/" .. ("x"):rep(200)
    for _, address in ipairs {
      "127.0.0.1",
      "127.0.0.1:65536",
      "127.0.0.1:-1",
      "127.0.0.1:0x",
      "[::1:0",
      long,
    } do
      local ok, listener, message = pcall(tw.listen, address, Echo)
      assert.matches(address:sub(1, 40), ok and message or listener, 1, true)
    end
  end)

  it("raise on something that is no protocol", function()
    assert.is_string(loop.raised(tw.listen, "127.0.0.1:0"))
    assert.matches("event_step", loop.raised(tw.listen, "127.0.0.1:0", tw.protocol "empty"))
  end)
end)

describe("a listener", function()
  it("stops quietly when closed, and its connections go on", function(t)
    local listener = t:listen(Echo)
    local healthy = t:bystander(listener)
    tw.fiber(listener.close, listener):await()
    healthy:check()
    assert.same({}, t.log)
    assert.equal("refused", code(tw.connect(listener.address)))
  end)

  it("ends the fibers that it spawned, and then makes its deferred calls", function(t)
    local listener, events = t:listen(Echo), {}
    listener:defer(function() table.insert(events, "deferred") end)
    listener:spawn(function(word)
      table.insert(events, loop.raised(tw.await_sleep, 60000).kind)
      tw.shield(1000, tw.await_sleep, 5)
      table.insert(events, word)
    end, "unwound")
    tw.yield()
    listener:close()
    wait.till("the end", function() return events[3] end)
    assert.same({ "cancelled", "unwound", "deferred" }, events)
    local late = listener:spawn(tw.await_sleep, 60000)
    assert.equal("cancelled", loop.raised(late.await, late).kind)
  end)

  it("goes on accepting after a requeue, or when a fiber of its own fails", function(t)
    local listener = t:listen(Echo)
    listener:spawn(error, "failed in the background")
    listener:requeue()
    t:expect_log "failed in the background"
    assert.equal("alive", t:connect(listener):ask "alive")
    listener:close()
    listener:requeue()
    tw.await_sleep(1)
    listener:requeue()
  end)

  it("survives being unreferenced", function(t)
    local listeners = setmetatable({ assert(tw.listen("127.0.0.1:0", Echo)) }, { __mode = "v" })
    local client = t:connect(listeners[1])
    assert.equal("one", client:ask "one")
    collectgarbage()
    collectgarbage()
    assert.equal("two", client:ask "two")
    listeners[1]:close()
  end)

  it("accepts a whole burst", function(t)
    local listener, clients = t:listen(Echo), {}
    for i = 1, 120 do
      clients[i] = t:connect(listener)
    end
    for i, client in ipairs(clients) do
      assert.equal(tostring(i), client:ask(i))
    end
  end)

  it("leaks nothing over 1,500 connections, however they end", function(t)
    local listener = t:listen(Echo)
    local healthy = t:bystander(listener)
    for i = 1, 1500 do
      local client <close> = assert(peer.connect(listener.address))
      if i % 3 > 0 then assert.equal("x", client:ask "x") end
      if i % 2 > 0 then client:reset() end
    end
    healthy:check()
  end)

  it("caps connections from one address only if asked", function(t)
    local first, listener = t:serve(Echo, { limits = { max_per_address = 2 } })
    assert.equal("1", first:ask "1")
    assert.equal("2", t:connect(listener):ask "2")
    assert.equal("", t:connect(listener):read_all())
    first:close()
    wait.till("a free place", function() return tw.stats().connections == 1 end)
    assert.equal("3", t:connect(listener):ask "3")
  end)
end)

describe("a server that is out of descriptors #optional", function()
  for cause, setting in pairs { ["its own cap"] = "", ["EMFILE"] = "max_connections = 1000," } do
    it("idles, logs little, serves whom it has, and recovers from " .. cause, function(t)
      local server = daemon.start(t, setting, nil, { descriptors = 64 })
      local worker = server:workers(1)[1]
      t:baseline(server)
      local healthy, crowd, log = t:bystander(server[2]), {}, server:log()
      for i = 1, 100 do
        crowd[i] = t:connect(server[2])
      end
      server:expect_log "not accepting for now"
      wait.assert_idle(function() return process.cpu_ms(worker) end)
      healthy:check()
      for _, client in ipairs(crowd) do
        assert.equal("queued", client:ask "queued")
        client:close()
      end
      assert.is_true(select(2, server:log():sub(#log + 1):gsub("\n", "")) <= 3)
    end)

    it("gives up idle upstream connections for new clients, at " .. cause, function(t)
      local arrived, all_here = 0, tw.future()
      local url = upstream.app(t, function()
        arrived = arrived + 1
        if arrived == 30 then all_here:resolve() end
        all_here:await()
        return 200
      end)
      local app = ([[
        app:get("/fan-out", function()
          local calls = {}
          local get, options = require("tidewheel.http.client").get, { idle_timeout = "1h" }
          for i = 1, 30 do calls[i] = tw.fiber(get, %q, options) end
          for _, call in ipairs(calls) do assert(call:await()) end
          return 200, {}, "done"
        end)
      ]]):format(url)
      local site = { ["app.lua"] = daemon.app("one", app) }
      local server = daemon.start(t, setting, site, { descriptors = 64 })
      assert.equal("done", server:fetch "/fan-out")
      for _ = 1, 35 do
        assert.equal("in", t:connect(server[2]):ask "in")
      end
    end)
  end
end)

describe("max_connections", function()
  it("admits so many, and the next one when a place is free", function(t)
    tw.configure { max_connections = 2 }
    t:defer(function() tw.configure { max_connections = false } end)
    local first, listener = t:serve(Echo)
    assert.same({ "1", "2" }, { first:ask "1", t:connect(listener):ask "2" })
    local third = t:connect(listener)
    third:write "3\n"
    assert.is_true(third:is_silent())
    first:close()
    assert.equal("3", third:read_line())
  end)

  it("counts neither outgoing connections nor pipes", function(t)
    tw.configure { max_connections = 2 }
    t:defer(function() tw.configure { max_connections = false } end)
    for _ = 1, 2 do
      t:pair()
      t:own(tw.child({ "cat" }, { stdin = "pipe", stdout = "pipe" }))
    end
    local first, listener = t:serve(Echo)
    assert.same({ "1", "2" }, { first:ask "1", t:connect(listener):ask "2" })
  end)
end)

describe("an outgoing connection", function()
  it("is cancelled cleanly while it connects", function(t)
    local listener = t:listen(Echo)
    local fiber = tw.fiber(tw.connect, listener.address)
    fiber:cancel()
    assert.equal("cancelled", loop.raised(fiber.await, fiber).kind)
  end)

  it("waits for a place in a Unix listener's queue", function(t)
    local path, full = t:folder().path .. "/socket", t:own(require("socket.unix").stream())
    assert(full:bind(path) and full:listen(0))
    t:connect { address = "unix:" .. path }
    assert.equal("timeout", code(tw.connect("unix:" .. path, { timeout = "30ms" })))
    local waiting = loop.parked(tw.connect, "unix:" .. path)
    t:own(full:accept())
    t:own(waiting:await())
  end)

  it("times out when the listener's queue is full", function(t)
    local full = t:own(require("socket").bind("127.0.0.1", 0, 0))
    local address = "127.0.0.1:" .. select(2, full:getsockname())
    t:connect { address = address }
    assert.equal("timeout", code(tw.connect(address, { timeout = "30ms" })))
  end)
end)
