local loop = require "spec.support.loop"
local tw = require "tidewheel"

local it, parked, raised = loop.wrap(it, { virtual = true }), loop.parked, loop.raised

---Each starts out unavailable. `give` makes it available to one `take`.
local KINDS = {
  mutex = function()
    local mutex = tw.mutex()
    mutex:lock()
    return mutex, mutex.lock, mutex.unlock
  end,
  semaphore = function()
    local semaphore = tw.semaphore(0)
    return semaphore, semaphore.acquire, semaphore.release
  end,
  event = function()
    local event = tw.event()
    return event, event.wait, event.send
  end,
  channel = function()
    local channel = tw.channel(1)
    return channel, channel.get, function() channel:put "item" end
  end,
}

for name, make in pairs(KINDS) do
  describe("waiting for a " .. name, function()
    it("is first come, first served", function()
      local thing, take, give = make()
      local order = {}
      local function take_turn(i)
        take(thing)
        order[#order + 1] = i
        give(thing)
      end
      for i = 1, 3 do
        parked(take_turn, i)
      end
      give(thing)
      take_turn(4)
      assert.same({ 1, 2, 3, 4 }, order)
    end)

    it("skips a waiter that was cancelled and one that gave up", function(t)
      local healthy = t:bystander(nil, nil, { pause = false })
      local thing, take, give = make()
      local cancelled = parked(take, thing)
      local sleeper = parked(function()
        assert.equal("timeout", raised(tw.with_timeout, 0, take, thing).kind)
        tw.await_sleep(500)
        return tw.now()
      end)
      local patient = parked(take, thing)
      assert.equal(2, thing:waiting())
      cancelled:cancel()
      tw.yield()
      assert.equal(1, thing:waiting())
      healthy:check()
      give(thing)
      patient:await()
      if name == "mutex" then assert.equal(patient, thing:owner()) end
      assert.same({ 0, 500 }, { tw.now(), sleeper:await() })
    end)

    it("skips a cancelled waiter that has yet to run", function()
      local thing, take, give = make()
      local cancelled, patient = parked(take, thing), parked(take, thing)
      cancelled:cancel()
      give(thing)
      patient:await()
      assert.equal("cancelled", raised(cancelled.await, cancelled).kind)
    end)

    it("passes on what is handed over just as the receiver is cancelled", function()
      local thing, take, give = make()
      local first, second = parked(take, thing), parked(take, thing)
      give(thing)
      first:cancel()
      assert.equal("cancelled", raised(first.await, first).kind)
      second:await()
    end)

    it("keeps it for a later fiber if nobody else waits", function()
      local thing, take, give = make()
      local first = parked(take, thing)
      give(thing)
      first:cancel()
      raised(first.await, first)
      tw.with_timeout(1, take, thing)
      assert.equal(0, tw.now())
    end)

    it("is refused where Lua cannot yield, even if it need not park", function()
      local thing, take, give = make()
      give(thing)
      assert.matches("cannot wait here", raised(string.gsub, "a", ".", function() take(thing) end))
      take(thing)
    end)
  end)
end

describe("a semaphore", function()
  it("has one permit unless told otherwise", function()
    local semaphore = tw.semaphore()
    assert.same({ true, false }, { semaphore:try_acquire(), semaphore:try_acquire() })
    assert.matches("whole number", raised(tw.semaphore, -1))
  end)

  it("lets 2 of 15 fibers in at a time, and gets its permits back on errors too", function()
    local semaphore, inside, most = tw.semaphore(2), 0, 0
    local function visit(i)
      local _permit <close> = semaphore:guard()
      inside = inside + 1
      most = math.max(most, inside)
      tw.await_sleep(10)
      inside = inside - 1
      assert(i % 2 == 0)
    end
    for i = 1, 15 do
      tw.fiber(pcall, visit, i)
    end
    tw.await_sleep(5)
    assert.same({ 2, 13 }, { inside, semaphore:waiting() })
    tw.await_sleep(100)
    assert.same({ 2, 2 }, { most, semaphore:available() })
  end)

  it("has a guard that releases only once", function()
    local semaphore = tw.semaphore()
    do
      local permit <close> = semaphore:guard()
      permit:release()
      assert.equal(1, semaphore:available())
    end
    assert.equal(1, semaphore:available())
  end)
end)

describe("a mutex", function()
  it("refuses its owner, a stranger's unlock and an unlock when free", function()
    local mutex = tw.mutex()
    assert.matches("not locked", raised(mutex.unlock, mutex))
    assert.is_true(mutex:try_lock())
    assert.matches("already holds", raised(mutex.lock, mutex))
    assert.matches("already holds", raised(mutex.try_lock, mutex))
    assert.is_false(tw.fiber(mutex.try_lock, mutex):await())
    assert.matches("another fiber", tw.fiber(raised, mutex.unlock, mutex):await())
    assert.equal(tw.current(), mutex:owner())
  end)

  it("has a guard that unlocks when its block fails, inside a deadline too", function()
    local mutex = tw.mutex()
    raised(tw.with_timeout, 5, function()
      local _lock <close> = mutex:guard()
      tw.await_sleep(10)
    end)
    assert.is_nil(mutex:owner())
  end)
end)

describe("a future", function()
  it("is settled once, and has no result before that", function()
    local future = tw.future()
    assert.is_false(future:is_done())
    assert.matches("not ready", raised(future.result, future))
    future:resolve(1)
    assert.matches("settled already", raised(future.resolve, future, 2))
    assert.matches("settled already", raised(future.reject, future, "late"))
    assert.same({ true, 1 }, { future:is_done(), future:result() })
  end)

  it("gives every awaiter the same results, be they nil, false or empty", function()
    local future = tw.future()
    local awaiters = { parked(future.await, future), parked(future.await, future), future }
    future:resolve(nil, false, "")
    for _, awaiter in ipairs(awaiters) do
      assert.same({ nil, false, "", n = 3 }, table.pack(awaiter:await()))
    end
  end)

  it("raises the same error in every awaiter, and forgets one that left", function()
    local future, failure = tw.future(), {}
    raised(tw.with_timeout, 1, future.await, future)
    assert.equal(0, future:waiting())
    local awaiter = parked(raised, future.await, future)
    future:reject(failure)
    assert.equal(failure, awaiter:await())
    assert.equal(failure, raised(future.await, future))
  end)
end)

describe("an event", function()
  local function is_set(event) return (pcall(tw.with_timeout, 1, event.wait, event)) end

  it("starts unset, and remembers a send only once", function()
    local event = tw.event()
    assert.is_false(is_set(event))
    event:send()
    event:send()
    assert.same({ true, false }, { is_set(event), is_set(event) })
  end)

  it("wakes one by send and all by broadcast, which is never remembered", function()
    local event = tw.event()
    for _ = 1, 3 do
      parked(event.wait, event)
    end
    event:send()
    assert.equal(2, event:waiting())
    event:broadcast()
    assert.equal(0, event:waiting())
    event:broadcast()
    assert.is_false(is_set(event))
  end)
end)
