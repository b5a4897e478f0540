--- The seven methods and the books, called directly.
local Driver = require "tidewheel.driver"
local drivers = require "spec.support.drivers"
local peer = require "spec.support.peer"
local socket = require "socket"
local system = require "system"

for _, name in ipairs(drivers.NAMES) do
  describe("the " .. name .. " driver", function()
    local driver, server, opened, calls

    local function connect()
      local near = assert(peer.connect("127.0.0.1:" .. select(2, server:getsockname())))
      local far = peer.wrap(assert(server:accept()))
      table.insert(opened, near)
      table.insert(opened, far)
      return near, far
    end

    local function note(label)
      return function() calls[label] = (calls[label] or 0) + 1 end
    end

    local function drive_until(label)
      while not calls[label] do
        driver:drive()
      end
    end

    before_each(function()
      driver, calls = Driver.wrap(drivers.open(name)), {}
      server = assert(socket.bind("127.0.0.1", 0))
      opened = { server }
    end)

    after_each(function()
      driver:reset()
      for _, handle in ipairs(opened) do
        handle:close()
      end
    end)

    it("calls back for as long as a handle is ready and watched", function()
      local near, far = connect()
      driver:watch_read(near, note "read")
      driver:poll_ready()
      assert.same({}, calls)
      far:write "x"
      drive_until "read"
      driver:poll_ready()
      assert.same({ read = 2 }, calls)
      assert.is_true(driver:unwatch(near))
      assert.is_false(driver:unwatch(near))
      driver:poll_ready()
      assert.same({ read = 2 }, calls)
    end)

    it("counts handles, not directions, and drops one direction alone", function()
      local near, far = connect()
      driver:watch_read(near, note "read")
      driver:watch_write(near, note "write")
      assert.same({ true, false }, { driver:has_watch(near), driver:has_watch(far) })
      assert.equal(1, driver:watch_count())
      assert.is_true(driver:unwatch(near, "write"))
      assert.is_false(driver:unwatch(near, "write"))
      far:write "x"
      drive_until "read"
      assert.same({ read = 1 }, calls)
      assert.is_true(driver:unwatch(near, "read"))
      assert.equal(0, driver:pending())
    end)

    it("refuses a closed handle and an unknown direction", function()
      local near, far = connect()
      local number = near:getfd()
      near:close()
      assert.error_matches(function() driver:watch_read(near, print) end, "closed")
      assert.error_matches(function() driver:watch_write(number, print) end, "closed")
      assert.error_matches(function() driver:unwatch(far, "r") end, "direction")
      assert.equal(0, driver:pending())
    end)

    it("fires a timer once, and never a cancelled one", function()
      local cancelled, fired = driver:timer(1, note "cancelled"), driver:timer(20, note "fired")
      assert.same({ 2, 2 }, { driver:timer_count(), driver:pending() })
      assert.is_true(driver:cancel_timer(cancelled))
      drive_until "fired"
      driver:poll_ready()
      assert.same({ fired = 1 }, calls)
      for _, id in ipairs { cancelled, fired, "unknown" } do
        assert.is_false(driver:cancel_timer(id))
      end
      assert.equal(0, driver:pending())
    end)

    it("does not wait for a far timer in poll_ready, or after a due one", function()
      local started = system.monotime()
      driver:timer(20000, note "far")
      driver:poll_ready()
      driver:poll_ready()
      driver:timer(0, note "due")
      drive_until "due"
      assert.is_true(system.monotime() - started < 10)
    end)

    it("tells a new handle from the closed one that had its number", function()
      local old = connect()
      local number = old:getfd()
      driver:watch_read(old, note "old read")
      driver:watch_write(old, note "old write")
      driver:poll_ready()
      old:close()
      local new, far = connect()
      calls = {}
      assert.equal(number, new:getfd())
      assert.is_false(driver:has_watch(new))
      assert.is_false(driver:unwatch(new))

      driver:watch_read(new, note "new")
      assert.equal(1, driver:watch_count())
      assert.is_false(driver:unwatch(old))
      far:write "x"
      drive_until "new"
      assert.same({ new = 1 }, calls)
    end)

    it("stops hearing from a closed handle of which a child has a copy", function()
      local near, far = connect()
      local other, other_far = connect()
      local uv = require "luv"
      local child = uv.spawn("sleep", { args = { "60" }, stdio = { near:getfd() } })
      child:unref()
      finally(function() child:kill "sigkill" end)
      driver:watch_read(near, note "closed")
      driver:watch_read(other, note "other")
      near:close()
      driver:unwatch(near)
      far:write "x"
      local passes = 0
      driver:timer(50, note "timer")
      while not calls.timer do
        passes = passes + 1
        driver:drive()
      end
      assert.is_true(passes < 20)
      other_far:write "x"
      drive_until "other"
      assert.is_nil(calls.closed)
    end)

    it("drops everything on reset, closed handles too, and works afterwards", function()
      local near, far = connect()
      driver:watch_read(near, note "near")
      driver:watch_write(far, note "far")
      driver:timer(0, note "timer")
      near:close()
      assert.is_true(driver:reset())
      assert.equal(0, driver:pending())
      driver:watch_read(far, note "end of input")
      drive_until "end of input"
      assert.same({ ["end of input"] = 1 }, calls)
    end)
  end)
end
