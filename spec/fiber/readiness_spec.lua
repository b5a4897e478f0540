local bytes = require "spec.support.bytes"
local loop = require "spec.support.loop"
local system = require "system"
local tw = require "tidewheel"
local wait = require "spec.support.wait"

local it, raised = loop.wrap(it), loop.raised

---What a wait may hold. The first sleep arms the spec's own deadline.
local function registrations()
  tw.await_sleep(1)
  local stats = tw.stats()
  return { timers = stats.timers, watches = stats.watches }
end

describe("await_sleep", function()
  it("never wakes early", function()
    for _, ms in ipairs { 0.5, 1, 2, 15 } do
      local started = system.monotime()
      tw.await_sleep(ms)
      assert.is_true((system.monotime() - started) * 1000 >= ms - 0.01)
    end
  end)

  it("counts from the call, however long the fiber ran before it", function()
    system.sleep(0.03)
    local started = system.monotime()
    tw.await_sleep(20)
    assert.is_true(system.monotime() - started >= 0.019)
  end)

  it("is a yield when given 0", function()
    local order = {}
    local sleeper = tw.fiber(function()
      tw.await_sleep(0)
      table.insert(order, "slept")
    end)
    local yielder = tw.fiber(function()
      tw.yield()
      table.insert(order, "yielded")
    end)
    sleeper:await()
    yielder:await()
    assert.same({ "slept", "yielded" }, order)
  end)

  it("fires equal durations in the order they were set", function()
    local order, expected = {}, {}
    tw.nursery(function(n)
      for i = 1, 200 do
        expected[i] = i
        n:spawn(function()
          tw.await_sleep(5)
          table.insert(order, i)
        end)
      end
    end)
    assert.same(expected, order)
  end)

  it("rejects a negative or meaningless duration", function()
    for _, ms in ipairs { -1, 0 / 0, "soon", {} } do
      assert.is_string(raised(tw.await_sleep, ms))
    end
  end)

  it("takes a huge duration for a long one", function()
    for _, ms in ipairs { math.maxinteger, 1e18, math.huge } do
      assert.equal("timeout", raised(tw.with_timeout, 2, tw.await_sleep, ms).kind)
    end
  end)

  it("uses no CPU", function() wait.assert_idle() end)
end)

for kind, make_pair in pairs { ["a connection"] = "pair", ["a foreign socket"] = "peers" } do
  describe("awaiting " .. kind, function()
    it("is ready when the peer writes, takes no data and leaves no timer", function(t)
      local near, far = t[make_pair](t)
      local before = registrations()
      tw.fiber(function()
        tw.await_sleep(10)
        far:write "data"
      end)
      assert.equal(1, tw.await_read(near, 20000))
      assert.same(before, registrations())
      assert.equal(1, tw.await_read(near, 20000))
      assert.equal("data", near:read(4))
    end)

    it("returns its own timeout, not early, and leaves no watch", function(t)
      local near = t[make_pair](t)
      local before, started = registrations(), tw.now()
      assert.same({ -1, "timeout" }, { tw.await_read(near, 30) })
      assert.is_true(tw.now() - started >= 29)
      assert.same(before, registrations())
    end)

    it("raises an enclosing deadline and leaves no watch or timer", function(t)
      local near = t[make_pair](t)
      local before = registrations()
      assert.equal("timeout", raised(tw.with_timeout, 10, tw.await_read, near, 40000).kind)
      assert.same(before, registrations())
    end)

    it("polls once when the limit is 0, and rejects a negative one", function(t)
      local near, far = t[make_pair](t)
      assert.same({ -1, "timeout" }, { tw.await_read(near, 0) })
      assert.equal(1, tw.await_write(near, 0))
      far:write "x"
      system.sleep(0.005)
      assert.equal(1, tw.await_read(near, 0))
      assert.is_string(raised(tw.await_read, near, -1))
    end)

    it("counts a hang-up as ready", function(t)
      local near, far = t[make_pair](t)
      tw.fiber(far.close, far)
      assert.equal(1, tw.await_read(near))
    end)

    it("is an error once it is closed", function(t)
      local near = t[make_pair](t)
      near:close()
      assert.matches("closed", raised(tw.await_read, near, 10))
      assert.matches("closed", raised(tw.await_write, near, 10))
    end)

    it("keeps a reader waiting while a writer comes and goes", function(t)
      local near, far = t[make_pair](t)
      local reader = tw.fiber(tw.await_read, near)
      tw.yield()
      assert.equal(1, tw.await_write(near))
      tw.await_sleep(5)
      assert.is_false(reader:is_done())
      far:write "x"
      assert.equal(1, reader:await())
    end)

    it("refuses a second reader, and serves a new one after a cancelled one", function(t)
      local near, far = t[make_pair](t)
      local first = tw.fiber(tw.await_read, near)
      tw.yield()
      assert.matches("another fiber", raised(tw.await_read, near, 10))
      first:cancel()
      local second = tw.fiber(tw.await_read, near)
      tw.yield()
      far:write "x"
      assert.equal(1, second:await())
    end)
  end)
end

describe("await_read and await_write", function()
  it("wake with 'closed' when another fiber closes the connection", function(t)
    local conn = t:pair()
    tw.fiber(conn.close, conn)
    assert.same({ -1, "closed" }, { tw.await_read(conn) })
  end)

  it("keep a writer waiting while a reader comes and goes", function(t)
    local near, far = t:peers()
    local writer = tw.fiber(near.write, near, bytes.noise(bytes.STALL))
    tw.fiber(far.write, far, "x")
    assert.equal("x", near:read(1))
    assert.is_false(writer:is_done())
    far:read(bytes.STALL)
    assert.is_true(writer:await())
  end)

  it("take a number, or anything with pollfd, getfd or fileno", function(t)
    local near, far = t:peers()
    local function fd() return math.tointeger(near:getfd()) end
    local handles = { fd(), near.socket, { pollfd = fd }, { getfd = fd }, { fileno = fd } }
    for _, handle in ipairs(handles) do
      assert.equal(-1, (tw.await_read(handle, 0)))
      far:write "x"
      assert.equal(1, tw.await_read(handle))
      near:read(1)
    end
    assert.is_string(raised(tw.await_read, {}, 0))
  end)

  it("take a Lua file, be it a pipe or a regular file", function(t)
    local pipe <close> = assert(io.popen "echo piped")
    assert.equal(1, tw.await_read(pipe))
    assert.equal("piped", pipe:read "l")
    local file = assert(io.open(t:file "text"))
    assert.equal(1, tw.await_read(file))
    file:close()
    assert.matches("closed", raised(tw.await_read, file))
  end)

  it("watch a new socket that has the number of a closed one", function(t)
    for _ = 1, 3 do
      local near, far = t:peers()
      tw.fiber(far.write, far, "x")
      assert.equal(1, tw.await_read(near))
      near:close()
      far:close()
    end
  end)

  it("wake each of 300 fibers on 300 sockets once", function(t)
    local wakes, fars = 0, {}
    tw.nursery(function(n)
      for i = 1, 300 do
        local near, far = t:peers()
        fars[i] = far
        n:spawn(function()
          assert.equal(1, tw.await_read(near))
          wakes = wakes + 1
        end)
      end
      tw.await_sleep(1)
      assert.equal(0, wakes)
      for _, far in ipairs(fars) do
        far:write "x"
      end
    end)
    assert.equal(300, wakes)
  end)
end)
