local loop = require "spec.support.loop"
local tw = require "tidewheel"

local it, raised = loop.wrap(it), loop.raised

describe("a nursery", function()
  local unwound, fibers

  local function sleeper()
    local _cleanup <close> = loop.on_exit(function() unwound = unwound + 1 end)
    tw.await_sleep(60000)
  end

  local function fail_soon()
    tw.await_sleep(2)
    error("child failed", 0)
  end

  ---Runs a nursery as pcall does, and checks that no child outlives it.
  local function attempt(body)
    unwound, fibers = 0, tw.stats().fibers
    local results = table.pack(pcall(tw.nursery, body))
    assert.equal(fibers, tw.stats().fibers)
    return table.unpack(results, 1, results.n)
  end

  local function failure_of(body)
    local ok, failure = attempt(body)
    assert.is_false(ok)
    return failure
  end

  it("returns the body's values once the last child has ended", function()
    local child
    local results = table.pack(attempt(function(n)
      child = n:spawn(function(a, b)
        tw.await_sleep(5)
        return a + b
      end, 1, 2)
      return "body", nil
    end))
    assert.same({ true, "body", nil, n = 3 }, results)
    assert.is_true(child:is_done())
    assert.equal(3, child:await())
  end)

  it("unwinds the others when a child fails, and reports all three", function()
    local failure = failure_of(function(n)
      n:spawn(sleeper)
      n:spawn(fail_soon)
      n:spawn(sleeper)
    end)
    assert.equal(2, unwound)
    assert.equal("nursery", failure.kind)
    assert.equal(3, #failure.failures)
    assert.equal("child failed", failure.primary)
    assert.matches("child failed", tostring(failure))
  end)

  it("collects a child that fails on its first line", function()
    local spawned = false
    local failure = failure_of(function(n)
      n:spawn(error, "at once", 0)
      spawned = true
    end)
    assert.is_true(spawned)
    assert.equal("at once", failure.primary)
  end)

  it("counts a child's own uncaught timeout as a failure", function()
    local failure = failure_of(function(n) n:spawn(tw.with_timeout, 1, sleeper) end)
    assert.same({ "nursery", "timeout" }, { failure.kind, failure.primary.kind })
  end)

  it("lets the body's error out unwrapped, after its children", function()
    local own = {}
    local failure = failure_of(function(n)
      n:spawn(sleeper)
      error(own)
    end)
    assert.equal(own, failure)
    assert.equal(1, unwound)
  end)

  it("lets an enclosing deadline out of the join, after its children", function()
    local failure = tw.with_timeout(5, failure_of, function(n)
      n:spawn(sleeper)
      n:spawn(sleeper)
    end)
    assert.equal("timeout", failure.kind)
    assert.equal(2, unwound)
  end)

  it("waits for a child's shielded cleanup, though itself cancelled", function()
    local cleaned = false
    tw.with_timeout(1, failure_of, function(n)
      n:spawn(function()
        pcall(sleeper)
        tw.shield(10000, tw.await_sleep, 10)
        cleaned = true
      end)
    end)
    assert.is_true(cleaned)
  end)

  it("reaches the deepest wait of a cancelled child", function()
    local failure = failure_of(function(n)
      n:spawn(tw.with_timeout, 50000, sleeper)
      n:spawn(tw.with_cancel, sleeper)
      n:spawn(tw.nursery, function(inner) inner:spawn(sleeper) end)
      n:spawn(fail_soon)
    end)
    assert.equal("child failed", failure.primary)
    assert.equal(3, unwound)
  end)

  it("cancels a child spawned after the token at its first wait", function()
    assert.is_true((attempt(function(n)
      n.token:cancel()
      n:spawn(sleeper)
    end)))
    assert.equal(1, unwound)
  end)

  it("neither awaits nor cancels a plain fiber", function()
    local independent
    raised(tw.nursery, function(n)
      independent = tw.fiber(tw.await_sleep, 60000)
      n:spawn(fail_soon)
    end)
    tw.await_sleep(1)
    assert.is_false(independent:is_done())
    assert.is_true(independent:cancel())
  end)

  it("cancels a parked body when a child fails", function()
    local failure = failure_of(function(n)
      n:spawn(fail_soon)
      sleeper()
    end)
    assert.same({ "nursery", "child failed" }, { failure.kind, failure.primary })
  end)

  it("returns normally when cancelled through its own token", function()
    assert.is_true((attempt(function(n)
      n:spawn(sleeper)
      n:spawn(n.token.cancel, n.token)
      sleeper()
    end)))
    assert.equal(2, unwound)
  end)

  it("goes on when one child is cancelled through its handle", function()
    local finished = false
    assert.is_true((attempt(function(n)
      n:spawn(sleeper):cancel()
      tw.await_sleep(2)
      finished = true
    end)))
    assert.is_true(finished)
  end)

  it("waits for a child that another child adds during the join", function()
    local finished = false
    attempt(function(n)
      n:spawn(function()
        tw.await_sleep(1)
        n:spawn(function()
          tw.await_sleep(2)
          finished = true
        end)
      end)
    end)
    assert.is_true(finished)
  end)

  it("refuses a child after it has ended", function()
    local ended = tw.nursery(function(n) return n end)
    assert.matches("nursery", raised(ended.spawn, ended, sleeper))
  end)

  it("does not keep finished children", function()
    tw.nursery(function(n)
      local handles = setmetatable({}, { __mode = "k" })
      for _ = 1, 100 do
        handles[n:spawn(tw.yield)] = true
      end
      tw.await_sleep(1)
      tw.await_sleep(1)
      tw.await_sleep(1)
      collectgarbage()
      local kept = 0
      for _ in pairs(handles) do
        kept = kept + 1
      end
      assert.is_true(kept <= 1)
    end)
  end)
end)
