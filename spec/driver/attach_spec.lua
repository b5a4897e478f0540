local Driver = require "tidewheel.driver"
local drivers = require "spec.support.drivers"
local loop = require "spec.support.loop"
local process = require "spec.support.process"
local protocols = require "spec.support.protocols"
local socket = require "socket"
local tw = require "tidewheel"
local uv = require "luv"

local raised = loop.raised

---A plain table with the seven methods, which knows nothing of the base class.
local function bare_driver()
  local readers, writers, timers = {}, {}, {}
  local function keys(set)
    local list = {}
    for key in pairs(set) do
      list[#list + 1] = key
    end
    return list
  end
  local function step(seconds)
    local readable, writable = socket.select(keys(readers), keys(writers), seconds)
    for set, ready in pairs { [readers] = readable, [writers] = writable } do
      for _, handle in ipairs(ready) do
        set[handle]()
      end
    end
    for id, due in pairs(timers) do
      if due <= tw.now() then
        timers[id] = nil
        id[1]()
      end
    end
  end
  return {
    watch_read = function(_, handle, callback) readers[handle] = callback end,
    watch_write = function(_, handle, callback) writers[handle] = callback end,
    unwatch = function(_, handle, direction)
      if direction ~= "write" then readers[handle] = nil end
      if direction ~= "read" then writers[handle] = nil end
    end,
    timer = function(_, ms, callback)
      local id = { callback }
      timers[id] = tw.now() + ms
      return id
    end,
    cancel_timer = function(_, id) timers[id] = nil end,
    drive = function(self)
      assert.is_true(self:pending() > 0)
      local _, due = next(timers)
      step(due and math.max(due - tw.now(), 0) / 1000)
    end,
    poll_ready = function() step(0) end,
  }
end

before_each(tw.detach_loop)
teardown(tw.detach_loop)

describe("attaching a loop", function()
  it("returns the previous driver, and detaching returns the current one, reset", function()
    assert.is_nil(tw.loop())
    assert.is_nil(tw.detach_loop())
    local native = tw.backend()
    assert.is_nil(tw.attach_loop(uv))
    local first, second = tw.loop(), drivers.open "select"
    assert.equal("driver", tw.backend())
    assert.equal(first, tw.attach_loop(second))
    assert.equal(second, tw.loop())
    second:timer(1000, print)
    assert.equal(second, tw.detach_loop())
    assert.same({ 0, native }, { second:pending(), tw.backend() })
    assert.is_nil(tw.loop())
  end)

  it("refuses what is not a loop, and keeps the loop that it has", function()
    drivers.attach "select"
    local driver = tw.loop()
    assert.equal(driver, Driver.wrap(driver))
    for _, value in ipairs { {}, 7, "luv", io.stdout, print, Driver:new() } do
      assert.matches("expected a driver", raised(tw.attach_loop, value))
    end
    assert.matches("expected a driver", raised(tw.attach_loop))
    local unfinished = bare_driver()
    unfinished.poll_ready = nil
    assert.matches("lacks poll_ready", raised(tw.attach_loop, unfinished))
    assert.equal(driver, tw.loop())
  end)

  it("is refused during a run, as is detaching", function()
    tw.run(function()
      assert.matches("during tw.run", raised(tw.attach_loop, uv))
      assert.matches("during tw.run", raised(tw.detach_loop))
    end)
  end)

  it("takes over a listener that is open already", function()
    local listener = assert(tw.listen("127.0.0.1:0", protocols.Echo))
    drivers.attach "cqueues"
    assert.is_true(tw.loop():has_watch(listener))
    loop.run(function(t) assert.equal("hi", t:connect(t:own(listener)):ask "hi") end)
  end)

  it("resets the driver when a run fails", function()
    drivers.attach "select"
    assert.equal(
      "no",
      raised(tw.run, function()
        tw.loop():timer(60000, print)
        error("no", 0)
      end)
    )
    assert.equal(0, tw.loop():pending())
  end)
end)

for _, name in ipairs { "bare", table.unpack(drivers.NAMES) } do
  describe("the books of the " .. name .. " driver", function()
    before_each(
      function() tw.attach_loop(name == "bare" and bare_driver() or drivers.open(name)) end
    )

    it("show the waits of fibers as soon as they begin and end", function()
      loop.run(function(t)
        local driver, near, far = tw.loop(), t:peers()
        tw.await_sleep(1)
        local timers = driver:timer_count()
        local reader = tw.fiber(tw.await_read, near, 60000)
        local sleeper = tw.fiber(tw.await_sleep, 60000)
        tw.yield()
        assert.same({ true, false }, { driver:has_watch(near), driver:has_watch(far) })
        assert.same({ 1, timers + 2 }, { driver:watch_count(), driver:timer_count() })
        sleeper:cancel()
        far:write "x"
        assert.equal(1, reader:await())
        assert.same({ false, timers }, { driver:has_watch(near), driver:pending() })
      end)
    end)

    it("show connections, which outlive a reset", function()
      loop.run(function(t)
        local conn, far = t:pair()
        tw.await_sleep(1)
        assert.is_true(tw.loop():has_watch(conn))
        tw.loop():reset()
        far:write "hi\r\n"
        assert.equal("hi", conn:read_line())
      end)
    end)
  end)
end

describe("a driver's own timer", function()
  it("may wake a fiber, which is no deadlock", function()
    drivers.attach "select"
    assert.equal(
      "rang",
      tw.run(function()
        local bell = tw.future()
        tw.loop():timer(5, function() bell:resolve "rang" end)
        return bell:await()
      end)
    )
  end)
end)

describe("a driver that fails", function()
  for _, method in ipairs { "drive", "poll_ready", "timer", "unwatch" } do
    it("in " .. method .. " ends the run with its error, after the fibers unwind", function()
      local driver, armed, unwound = drivers.open "select", false, false
      local original = driver[method]
      driver[method] = function(...) return armed and error("broken", 0) or original(...) end
      tw.attach_loop(driver)
      local problem = raised(tw.run, function()
        local _cleanup <close> = loop.on_exit(function()
          tw.shield(5000, tw.await_sleep, 1)
          unwound = true
        end)
        local listener = assert(tw.listen("127.0.0.1:0", protocols.Echo))
        armed = true
        tw.await_sleep(1)
        tw.yield()
        listener:close()
        tw.await_sleep(60000)
      end)
      assert.same({ "broken", true, 0 }, { problem, unwound, driver:pending() })
      armed = false
      loop.run(function(t) assert.equal("hi", t:serve(protocols.Echo):ask "hi") end)
      assert.equal("driver", tw.backend())
    end)
  end

  it("to take a descriptor makes it unwatchable, and ends the run if it is a listener", function()
    local driver = drivers.open "select"
    function driver.watch_read() error("too many", 0) end
    function driver.watch_write() return nil, "too many" end
    tw.attach_loop(driver)
    loop.run(function(t)
      assert.same({ -1, "unwatchable" }, { tw.await_read((t:peers())) })
      assert.same({ -1, "unwatchable" }, { tw.await_write((t:peers())) })
      t:expect_log "too many"
    end)
    local previous = tw.on_error(function() end)
    finally(function() tw.on_error(previous) end)
    assert.equal("too many", raised(tw.run, tw.listen, "127.0.0.1:0", protocols.Echo))
  end)
end)

describe("a descriptor from FD_SETSIZE up", function()
  local function use_up_low_descriptors(t)
    process.output { "prlimit", "--nofile=2048:", "--pid", ("%d"):format(uv.os_getpid()) }
    local fillers = {}
    for i = 1, socket._SETSIZE do
      fillers[i] = t:own(io.open "/dev/null")
    end
    return fillers
  end

  it("is refused at once by the select driver, which never sees it", function()
    local driver = drivers.attach "select"
    loop.run(function(t)
      local listener = t:listen(protocols.Echo)
      local fillers = use_up_low_descriptors(t)
      local high, passed = fillers[#fillers], false
      tw.fiber(function() passed = true end)
      assert.same({ -1, "unwatchable" }, { tw.await_read(high, 60000) })
      assert.same({ -1, "unwatchable" }, { tw.await_write(high) })
      assert.is_false(passed)
      assert.matches("unwatchable", raised(driver.watch_read, driver, high, print))
      assert.equal("no_descriptors", loop.code(tw.listen("127.0.0.1:0", protocols.Echo)))
      assert.equal("no_descriptors", loop.code(tw.connect(listener.address)))
    end)
  end)

  for _, name in ipairs { "luv", "cqueues" } do
    it("is served by the " .. name .. " driver", function()
      drivers.attach(name)
      loop.run(function(t)
        use_up_low_descriptors(t)
        local conn = t:own(tw.connect(t:listen(protocols.Echo).address))
        conn:write "hi\r\n"
        assert.equal("hi", conn:read_line())
      end)
    end)
  end

  it("keeps a loop from being attached while it is watched", function()
    local listener = assert(tw.listen("127.0.0.1:0", protocols.Echo))
    local low = drivers.open "select"
    low.ceiling = 3
    drivers.attach "luv"
    local before = tw.loop()
    assert.matches("too high", raised(tw.attach_loop, low))
    assert.equal(before, tw.loop())
    tw.run(listener.close, listener)
  end)
end)
