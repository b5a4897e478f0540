local loop = require "spec.support.loop"
local system = require "system"
local tw = require "tidewheel"

local it, raised = loop.wrap(it), loop.raised

local function forever() tw.await_sleep(60000) end

local function kind_of(...) return raised(...).kind end

describe("with_timeout", function()
  it("passes on arguments and results, and runs the body in the calling fiber", function()
    local results = table.pack(tw.with_timeout(60000, function(...)
      tw.await_sleep(1)
      return coroutine.running(), ...
    end, nil, "b", nil))
    assert.same({ coroutine.running(), nil, "b", nil, n = 4 }, results)
  end)

  it("sets no timer until the body parks, then one for all its waits", function()
    tw.await_sleep(1)
    local before = tw.stats().timers
    tw.with_timeout(10000, function()
      assert.equal(before, tw.stats().timers)
      for _ = 1, 3 do
        tw.await_sleep(1)
        assert.is_true(tw.stats().timers <= before + 1)
      end
    end)
    assert.is_true(tw.stats().timers <= before)
  end)

  it("raises a table that says which wait was interrupted, and where", function()
    local failure = raised(tw.with_timeout, 5, forever)
    assert.equal("timeout", failure.kind)
    assert.equal("await_sleep", failure.wait)
    assert.matches("cancellation_spec%.lua$", failure.file)
    assert.equal(debug.getinfo(forever).linedefined, failure.line)
    assert.is_not_nil(failure.scope)
    assert.matches(failure.message, tostring(failure), 1, true)
  end)

  it("leaves the fiber free to use further timeouts", function()
    assert.equal("timeout", kind_of(tw.with_timeout, 2, forever))
    tw.with_timeout(10000, tw.await_sleep, 2)
    assert.equal("timeout", kind_of(tw.with_timeout, 2, forever))
  end)

  it("passes on the body's own error, even as the deadline fires", function()
    local failure = {}
    assert.equal(failure, raised(tw.with_timeout, 10000, error, failure))
    local function fail_late()
      pcall(forever)
      error(failure)
    end
    assert.equal(failure, raised(tw.with_timeout, 1, fail_late))
  end)

  it("takes nil for no deadline and 0 for one that has passed", function()
    tw.with_timeout(nil, tw.await_sleep, 2)
    assert.equal("timeout", kind_of(tw.with_timeout, 0, tw.yield))
  end)

  it("rejects a negative duration or a missing function", function()
    assert.is_string(raised(tw.with_timeout, -1, forever))
    assert.is_string(raised(tw.with_timeout, 10))
  end)

  it("lets an earlier outer deadline through an inner scope", function()
    local inner
    local outer = raised(tw.with_timeout, 10, function()
      inner = raised(tw.with_timeout, 50000, forever)
      forever()
    end)
    assert.equal("timeout", inner.kind)
    assert.equal(outer.scope, inner.scope)
  end)

  it("keeps the outer deadline after an inner one was caught", function()
    local started, inner = tw.now(), nil
    local outer = raised(tw.with_timeout, 80, function()
      inner = raised(tw.with_timeout, 0, forever)
      forever()
    end)
    assert.same({ "timeout", "timeout" }, { inner.kind, outer.kind })
    assert.not_equal(outer.scope, inner.scope)
    assert.is_true(tw.now() - started >= 79)
  end)

  it("stays fired: every later wait in the body fails at once", function(t)
    local conn = t:pair()
    local other = tw.fiber(forever)
    local value = tw.with_timeout(2, function()
      pcall(forever)
      assert.equal("timeout", kind_of(forever))
      assert.equal("timeout", kind_of(tw.yield))
      assert.equal("timeout", kind_of(tw.await_read, conn))
      assert.equal("timeout", kind_of(conn.read_line, conn))
      assert.equal("timeout", kind_of(other.await, other))
      return "caught"
    end)
    assert.equal("caught", value)
    other:cancel()
  end)

  it("interrupts a body that only yields", function()
    local function spin()
      while true do
        tw.yield()
      end
    end
    assert.equal("timeout", kind_of(tw.with_timeout, 5, spin))
  end)

  it("counts from its start, not from the first wait", function()
    local function dawdle()
      system.sleep(0.03)
      tw.await_sleep(15)
    end
    assert.equal("timeout", kind_of(tw.with_timeout, 25, dawdle))
  end)

  it("does not reach a fiber spawned inside it", function()
    local fiber
    raised(tw.with_timeout, 1, function()
      fiber = tw.fiber(function()
        tw.await_sleep(10)
        return "unharmed"
      end)
      fiber:await()
    end)
    assert.equal("unharmed", fiber:await())
  end)
end)

describe("with_cancel", function()
  it("passes on the token, arguments and results", function()
    local results =
      table.pack(tw.with_cancel(function(token, ...) return token:cancelled(), ... end, 1, nil))
    assert.same({ false, 1, nil, n = 3 }, results)
  end)

  it("raises from the wait when another fiber cancels the token", function()
    local failure = raised(tw.with_cancel, function(token)
      tw.fiber(token.cancel, token)
      forever()
    end)
    assert.same({ "cancelled", "await_sleep" }, { failure.kind, failure.wait })
  end)

  it("lets whichever of token and deadline fires first decide the kind", function()
    local function race(cancel_after, deadline)
      local canceller
      local kind = kind_of(tw.with_cancel, function(token)
        canceller = tw.fiber(function()
          tw.await_sleep(cancel_after)
          token:cancel()
        end)
        tw.with_timeout(deadline, forever)
      end)
      canceller:cancel()
      return kind
    end
    assert.equal("cancelled", race(1, 20000))
    assert.equal("timeout", race(20000, 1))
  end)

  it("stays cancelled, and returns normally if the body catches that", function()
    local value = tw.with_cancel(function(token)
      token:cancel()
      assert.equal("cancelled", kind_of(forever))
      assert.equal("cancelled", kind_of(forever))
      return "caught"
    end)
    assert.equal("caught", value)
  end)

  it("raises as it exits if the body never noticed", function()
    assert.equal("cancelled", kind_of(tw.with_cancel, function(token) token:cancel() end))
  end)

  it("gives what the body has returned, though it was cancelled meanwhile", function()
    local function finish(token)
      token:cancel()
      return "taken"
    end
    assert.equal("taken", tw.with_cancel(finish))
  end)

  it("leaves the outer token alone", function()
    tw.with_cancel(function(outer)
      raised(tw.with_cancel, function(inner)
        inner:cancel()
        forever()
      end)
      assert.is_false(outer:cancelled())
      tw.await_sleep(1)
    end)
  end)

  it("only changes the flag when cancelled after its end, and only once", function()
    local token = tw.with_cancel(function(own) return own end)
    assert.is_true(token:cancel())
    assert.is_false(token:cancel())
    assert.is_true(token:cancelled())
    tw.await_sleep(1)
  end)
end)

describe("shield", function()
  it("lets cleanup wait inside a scope that has fired, which stays fired", function()
    tw.with_timeout(1, function()
      pcall(forever)
      local results = table.pack(tw.shield(10000, function(...)
        tw.await_sleep(2)
        return ...
      end, "bye", nil))
      assert.same({ "bye", nil, n = 2 }, results)
      assert.equal("timeout", kind_of(tw.yield))
    end)
  end)

  it("holds back a cancellation that arrives meanwhile", function()
    local finished = false
    local fiber = tw.fiber(function()
      tw.shield(10000, tw.await_sleep, 10)
      finished = true
      forever()
    end)
    tw.yield()
    fiber:cancel()
    assert.equal("cancelled", kind_of(fiber.await, fiber))
    assert.is_true(finished)
  end)

  it("is bounded by its own duration, and by scopes inside it", function()
    assert.equal("timeout", kind_of(tw.shield, 2, forever))
    assert.equal("timeout", kind_of(tw.shield, 50000, tw.with_timeout, 2, forever))
  end)
end)

describe("cancelling a fiber", function()
  it("raises at its next wait if it is queued, not parked", function()
    local fiber = tw.fiber(function() return kind_of(forever) end)
    fiber:cancel()
    assert.equal("cancelled", fiber:await())
  end)

  it("is true the first time and false after", function()
    local fiber = tw.fiber(forever)
    assert.is_true(fiber:cancel())
    assert.is_false(fiber:cancel())
    assert.equal("cancelled", kind_of(fiber.await, fiber))
  end)

  it("does not reach whoever has its coroutine after it ended", function()
    local old = tw.fiber(function() return "old" end)
    old:await()
    local new = tw.fiber(tw.await_sleep, 5)
    tw.yield()
    old:cancel()
    new:await()
    assert.equal("old", old:await())
  end)

  it("leaves the other awaiters of the same fiber waiting", function()
    local target = tw.fiber(function()
      tw.await_sleep(10)
      return "value"
    end)
    local leaving, staying = tw.fiber(target.await, target), tw.fiber(target.await, target)
    tw.yield()
    leaving:cancel()
    assert.equal("value", staying:await())
    assert.equal("cancelled", kind_of(leaving.await, leaving))
  end)

  it("runs cleanup once, innermost first, however the fiber ends", function()
    for _, ending in ipairs { tw.yield, error, forever } do
      local order = {}
      local fiber = tw.fiber(function()
        local _cleanup <close> = loop.on_exit(function() table.insert(order, "outer") end)
        tw.with_timeout(50000, function()
          local _inner <close> = loop.on_exit(function()
            tw.shield(10000, tw.await_sleep, 1)
            table.insert(order, "inner")
          end)
          ending()
        end)
      end)
      if ending == forever then tw.fiber(fiber.cancel, fiber) end
      pcall(fiber.await, fiber)
      assert.same({ "inner", "outer" }, order)
    end
  end)

  it("makes an error in cleanup the fiber's error", function()
    local fiber = tw.fiber(function()
      local _cleanup <close> = loop.on_exit(function() error("cleanup failed", 0) end)
      forever()
    end)
    tw.fiber(fiber.cancel, fiber)
    assert.equal("cleanup failed", raised(fiber.await, fiber))
  end)
end)
