local loop = require "spec.support.loop"
local tw = require "tidewheel"

local raised = loop.raised

local function idle() end

describe("tw.run", function()
  it("returns every value of the root, nils included", function()
    local results = table.pack(tw.run(function() return 1, nil, 3, nil end))
    assert.same({ 1, nil, 3, nil, n = 4 }, results)
  end)

  it("waits for a fiber that outlives the root", function()
    local finished = false
    local value = tw.run(function()
      tw.fiber(function()
        tw.await_sleep(10)
        finished = true
      end)
      return "root"
    end)
    assert.same({ "root", true }, { value, finished })
  end)

  it("parks its caller when nested, three levels deep", function()
    local order = {}
    local function level(depth)
      table.insert(order, "in " .. depth)
      tw.await_sleep(1)
      local inner = depth < 3 and tw.run(function() return level(depth + 1) end) or ""
      table.insert(order, "out " .. depth)
      return depth .. inner
    end
    assert.equal("123", tw.run(function() return level(1) end))
    assert.same({ "in 1", "in 2", "in 3", "out 3", "out 2", "out 1" }, order)
  end)

  it("unwinds the other fibers when the root fails, raises, and works again", function()
    local failure, unwound, before = {}, false, tw.stats()
    local caught = raised(tw.run, function()
      tw.fiber(function()
        local _cleanup <close> = loop.on_exit(function() unwound = true end)
        tw.await_sleep(60000)
      end)
      assert(tw.listen("127.0.0.1:0", idle))
      tw.yield()
      error(failure)
    end)
    assert.equal(failure, caught)
    assert.is_true(unwound)
    assert.same(before, tw.stats())
    assert.equal("again", tw.run(function() return "again" end))
  end)

  it("drains an outgoing connection that was left open, then ends it", function()
    local size, received, deferred = 8 << 20, nil, 0
    tw.run(function()
      local listener
      listener = assert(tw.listen("127.0.0.1:0", function(conn)
        listener:close()
        received = conn:read(size)
        conn:abort()
      end))
      local conn = assert(tw.connect(listener.address))
      conn:defer(function() deferred = deferred + 1 end)
      conn:write(("x"):rep(size))
    end)
    assert.same({ size, 1, 0 }, { #received, deferred, tw.stats().connections })
  end)

  it("leaves no timer behind to delay its return", function()
    local started = tw.now()
    tw.run(function() tw.with_timeout(60000, tw.await_sleep, 1) end)
    assert.is_true(tw.now() - started < 30000)
    assert.equal(0, tw.stats().timers)
  end)

  it("answers an await of a finished fiber outside any fiber", function()
    local fiber = tw.run(function()
      return tw.fiber(function() return "done", 2 end)
    end)
    assert.is_true(fiber:is_done())
    assert.same({ "done", 2 }, { fiber:await() })
  end)

  it("is needed by every wait", function()
    assert.matches("fiber", raised(tw.await_sleep, 1))
    assert.matches("fiber", raised(tw.yield))
    assert.matches("fiber", raised(tw.await_read, io.stdin, 1))
    assert.matches("fiber", raised(tw.await_write, io.stdout, 1))
    assert.equal(0, tw.stats().timers)
  end)
end)

describe("a fiber", function()
  local it = loop.wrap(it)

  it("is queued when spawned, and gets its arguments", function()
    local started = false
    local fiber = tw.fiber(function(...)
      started = true
      return ...
    end, "a", nil, "c", nil)
    assert.is_false(started)
    assert.is_false(fiber:is_done())
    assert.same({ "a", nil, "c", nil, n = 4 }, table.pack(fiber:await()))
  end)

  it("has an id of its own, though coroutines are reused", function()
    local seen = {}
    for _ = 1, 20 do
      local fiber = tw.fiber(idle)
      assert.is_nil(seen[fiber.id])
      seen[fiber.id] = true
      fiber:await()
    end
  end)

  it("runs once a pass, in the order of the queue", function()
    local order = {}
    local function take_turns(name)
      for turn = 1, 3 do
        table.insert(order, name .. turn)
        tw.yield()
      end
    end
    tw.fiber(take_turns, "a")
    tw.fiber(take_turns, "b"):await()
    assert.equal("a1 b1 a2 b2 a3 b3", table.concat(order, " "))
  end)

  it("does not run on the spot when woken, nor twice when woken twice", function()
    local wakes = 0
    local sleeper = tw.fiber(function()
      pcall(tw.await_sleep, 60000)
      wakes = wakes + 1
      tw.shield(60000, tw.await_sleep, 20)
    end)
    tw.yield()
    sleeper:cancel()
    sleeper:cancel()
    assert.equal(0, wakes)
    local started = tw.now()
    pcall(sleeper.await, sleeper)
    assert.equal(1, wakes)
    assert.is_true(tw.now() - started >= 19)
  end)

  it("cannot starve timers or sockets by yielding", function(t)
    local conn, far = t:pair()
    local spinner = tw.fiber(function()
      while true do
        tw.yield()
      end
    end)
    tw.await_sleep(5)
    tw.fiber(far.write, far, "hello\n")
    assert.equal("hello", conn:read_line())
    spinner:cancel()
  end)

  it("raises its own error value in its awaiter, and logs nothing", function()
    local failure = {}
    local fiber = tw.fiber(function()
      tw.await_sleep(1)
      error(failure)
    end)
    assert.equal(failure, raised(fiber.await, fiber))
    assert.equal(failure, raised(fiber.await, fiber))
  end)

  it("wakes all of its awaiters", function()
    local target = tw.fiber(function()
      tw.await_sleep(5)
      return "value"
    end)
    local awaiters = {}
    for i = 1, 5 do
      awaiters[i] = tw.fiber(target.await, target)
    end
    for _, awaiter in ipairs(awaiters) do
      assert.equal("value", awaiter:await())
    end
  end)

  it("cannot await itself", function()
    local fiber
    fiber = tw.fiber(function() return raised(fiber.await, fiber) end)
    assert.matches("itself", fiber:await())
  end)

  it("logs one traceback of its own frames when nobody watches it fail", function(t)
    local function culprit()
      tw.await_sleep(1)
      error "unwatched failure"
    end
    tw.fiber(function() culprit() end)
    assert.matches("culprit", t:expect_log "unwatched failure")
    assert.equal(1, #t:logged "unwatched failure")
  end)

  it("reports an unwatched failure to the error hook instead, if one is set", function(t)
    local failure, seen = {}, {}
    local previous = tw.on_error(function(...) table.insert(seen, { ... }) end)
    t:defer(function() tw.on_error(previous) end)
    tw.fiber(error, failure)
    tw.await_sleep(1)
    assert.equal(1, #seen)
    assert.equal(failure, seen[1][1])
    assert.matches("traceback", seen[1][2])
  end)

  it("logs the failure, and runs the other deferred calls, when the hook fails", function(t)
    assert.matches("function expected", select(2, pcall(tw.on_error, "log")))
    local previous, cleaned = tw.on_error(function() error "bad hook" end), tw.event()
    t:defer(function() tw.on_error(previous) end)
    local conn = t:pair()
    conn:defer(function() cleaned:send() end)
    conn:defer(function() error "bad cleanup" end)
    conn:abort()
    cleaned:wait()
    t:expect_log "hook failed: .*bad hook"
    t:expect_log "bad cleanup"
  end)

  it("logs a failure whose value cannot be shown", function(t)
    tw.fiber(error, setmetatable({}, { __tostring = error }))
    t:expect_log "__tostring fails.*traceback"
  end)

  it("is not logged when its own cancellation ends it", function()
    local fiber = tw.fiber(tw.await_sleep, 60000)
    tw.yield()
    fiber:cancel()
    tw.await_sleep(1)
    assert.is_true(fiber:is_done())
  end)

  it("can be spawned by a chain far deeper than Lua's C stack", function()
    local function chain(depth)
      if depth == 0 then return 0 end
      return tw.fiber(chain, depth - 1):await() + 1
    end
    assert.equal(1000, chain(1000))
  end)

  it("fails alone when it overflows its stack", function()
    local function recurse() return 1 + recurse() end
    local fiber = tw.fiber(recurse)
    assert.matches("stack overflow", raised(fiber.await, fiber))
    assert.equal("plain", raised(function() tw.fiber(error, "plain", 0):await() end))
  end)

  it("fails on a bare coroutine.yield, and its cleanup runs", function()
    local cleaned = false
    local fiber = tw.fiber(function()
      local _cleanup <close> = loop.on_exit(function() cleaned = true end)
      coroutine.yield()
    end)
    assert.matches("yield", tostring(raised(fiber.await, fiber)))
    assert.is_true(cleaned)
  end)

  it("gets an error, and leaves no timer or waiter, where Lua cannot yield", function(t)
    local healthy, channel = t:bystander(nil, nil, { pause = false }), tw.channel(0)
    local timers = tw.stats().timers
    local function sleep() tw.await_sleep(10) end
    assert.matches("await_sleep cannot wait here", raised(string.gsub, "x", ".", sleep))
    assert.matches("await_sleep cannot wait here", raised(table.sort, { 1, 2 }, sleep))
    assert.matches("get cannot wait", raised(table.sort, { 1, 2 }, function() channel:get() end))
    assert.same({ timers, 0 }, { tw.stats().timers, channel:waiting() })
    healthy:check()
    assert.is_true(pcall(sleep))
  end)
end)
