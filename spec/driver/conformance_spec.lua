--- What fibers and servers may count on, whichever loop they run on.
local bytes = require "spec.support.bytes"
local certs = require "spec.support.certs"
local drivers = require "spec.support.drivers"
local http = require "spec.support.http"
local loop = require "spec.support.loop"
local protocols = require "spec.support.protocols"
local socket = require "socket"
local tw = require "tidewheel"
local uv = require "luv"
local wait = require "spec.support.wait"

local plain_it, it, raised = it, loop.wrap(it), loop.raised

local function waits()
  it("wakes sleepers in order, and none early", function()
    local order = {}
    tw.nursery(function(n)
      for _, ms in ipairs { 60, 1, 30 } do
        n:spawn(function()
          local started = tw.now()
          tw.await_sleep(ms)
          assert.is_true(tw.now() - started >= ms)
          table.insert(order, ms)
        end)
      end
    end)
    assert.same({ 1, 30, 60 }, order)
  end)

  it("reports readiness, a timeout, and the result of a single look", function(t)
    local near, far = t:peers()
    assert.same({ -1, "timeout" }, { tw.await_read(near, 10) })
    assert.same({ -1, "timeout" }, { tw.await_read(near, 0) })
    assert.equal(1, tw.await_write(near, 0))
    tw.fiber(far.write, far, "x")
    assert.equal(1, tw.await_read(near))
    assert.equal(1, tw.await_read(near, 0))
  end)

  it("takes a regular file to be ready", function(t)
    local file <close> = assert(io.open(t:file "text"))
    assert.equal(1, tw.await_read(file))
  end)

  it("lets a deadline interrupt a wait", function(t)
    local near = t:peers()
    assert.equal("timeout", raised(tw.with_timeout, 10, tw.await_read, near, 60000).kind)
  end)

  it("keeps a reader waiting when the writer on its handle is done", function(t)
    local near, far = t:peers()
    local reader = tw.fiber(tw.await_read, near)
    tw.yield()
    assert.equal(1, tw.await_write(near))
    wait.assert_idle()
    assert.is_false(reader:is_done())
    far:write "x"
    assert.equal(1, reader:await())
  end)

  it("wakes each of 300 fibers on 300 sockets", function(t)
    local readers, writers = {}, {}
    for i = 1, 300 do
      local near, far = t:peers()
      readers[i], writers[i] = tw.fiber(near.read_line, near), far
    end
    tw.await_sleep(1)
    for i, far in ipairs(writers) do
      far:write(i, "\r\n")
    end
    for i, reader in ipairs(readers) do
      assert.equal(tostring(i), reader:await())
    end
  end)

  for _, passes in ipairs { 1, 3 } do
    it(("tells a waiter that its handle was closed after %d passes"):format(passes), function(t)
      local near = t:peers()
      local reader = tw.fiber(tw.await_read, near)
      for _ = 1, passes do
        tw.yield()
      end
      near:close()
      assert.same({ -1, "closed" }, { reader:await() })
    end)
  end

  it("keeps a closed handle apart from the one that has its number", function(t)
    local old = t:peers()
    local number, reader = old:getfd(), tw.fiber(tw.await_read, old)
    tw.await_sleep(1)
    old:close()
    local new
    repeat
      new = t:own(socket.udp4())
    until new:getfd() >= number
    assert.equal(number, new:getfd())
    assert.equal(1, tw.await_write(new))
    assert.same({ -1, "closed" }, { reader:await() })
  end)

  it("serves sockets and timers while a fiber does nothing but yield", function(t)
    local spinner = tw.fiber(function()
      while true do
        tw.yield()
      end
    end)
    assert.equal("hi", t:serve(protocols.Echo):ask "hi")
    tw.await_sleep(2)
    spinner:cancel()
  end)

  plain_it("jumps over an hour of virtual time, but not over input", function()
    local clock = tw.run({ virtual = true }, function()
      local listener <close> = assert(tw.listen("127.0.0.1:0", protocols.Echo))
      local conn <close> = assert(tw.connect(listener.address))
      conn:write "hi\r\n"
      assert.equal("hi", tw.with_timeout(1, conn.read_line, conn))
      tw.await_sleep(3600000)
      return tw.now()
    end)
    assert.equal(3600000, clock)
  end)

  plain_it("reports a deadlock, even after a long timer was cancelled, and runs again", function()
    local problem = raised(tw.run, function()
      tw.with_timeout(3600000, tw.await_sleep, 1)
      tw.channel(0):get()
    end)
    assert.matches("deadlock", tostring(problem))
    assert.equal(7, tw.run(tw.with_timeout, 1000, function() return 7 end))
  end)
end

local function servers()
  it("serves one connection after another on the same descriptor", function(t)
    local listener = t:listen(protocols.Echo)
    for i = 1, 50 do
      local client <close> = t:connect(listener)
      assert.equal(tostring(i), client:ask(i))
    end
  end)

  it("connects, and is refused", function(t)
    local listener = t:listen(protocols.Echo)
    local conn = t:own(tw.connect(listener.address))
    conn:write "hi\r\n"
    assert.equal("hi", conn:read_line())
    listener:close()
    assert.equal("refused", loop.code(tw.connect(listener.address)))
  end)

  for _, secure in ipairs { false, true } do
    it("spools an HTTP reply to a slow client" .. (secure and ", over TLS" or ""), function(t)
      local body = bytes.noise(bytes.STALL)
      local options = { tls = secure and certs.server() or nil }
      local client = http.serve(
        t,
        function(req) return 200, {}, req.path == "/big" and body or req:body() end,
        options
      )
      client:write(http.head "GET /big")
      wait.till("the spool to be used", function() return tw.stats().spool_bytes > 0 end)
      wait.steady(function() return tw.stats().spool_bytes end)
      wait.assert_idle()
      bytes.assert_equal(body, http.read(client).body)
      assert.equal("again", http.exchange(client, http.post("/", "again")).body)
      wait.assert_idle()
    end)
  end

  it("rests while a handler leaves its input unread", function(t)
    local client = t:serve(function() tw.await_sleep(60000) end)
    local writer = tw.fiber(client.write, client, bytes.noise(bytes.STALL))
    wait.steady(function() return tw.stats().buffer_bytes end)
    wait.assert_idle()
    writer:cancel()
    client:reset()
  end)

  it("cancels a handler whose peer resets after its last input", function(t)
    local at_end, cancelled = tw.future(), tw.future()
    local client = t:serve(function(conn)
      conn:defer(function() cancelled:resolve(true) end)
      at_end:resolve(conn:read_line())
      tw.await_sleep(60000)
    end)
    client:shutdown()
    at_end:await()
    client:reset()
    assert.is_true(cancelled:await())
  end)

  it("hears from the thread pool and from a child, however far off the next timer", function()
    local started = tw.now()
    tw.offload("system", "sleep", 0.02)
    assert.equal(3, assert(tw.child { "sh", "-c", "exit 3" }):await().code)
    assert.is_true(tw.now() - started < wait.PATIENCE / 2)
  end)

  it("delivers a signal", function(t)
    local signal = t:own(tw.signal "USR2")
    uv.kill(uv.os_getpid(), "sigusr2")
    assert.equal("USR2", signal:await())
  end)
end

for _, name in ipairs { "built-in", table.unpack(drivers.NAMES) } do
  describe("the " .. name .. " loop", function()
    setup(function()
      tw.detach_loop()
      if name ~= "built-in" then drivers.attach(name) end
    end)
    after_each(function() assert.equal(0, tw.loop() and tw.loop():pending() or 0) end)
    teardown(tw.detach_loop)

    waits()
    servers()
  end)
end
