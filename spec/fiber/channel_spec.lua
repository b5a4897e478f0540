local loop = require "spec.support.loop"
local tw = require "tidewheel"

local plain_it = it
local it, parked, raised = loop.wrap(it, { virtual = true }), loop.parked, loop.raised

local function drain(channel)
  channel:shutdown()
  local values = {}
  for value in channel:each() do
    values[#values + 1] = value
  end
  return values
end

describe("a channel", function()
  it("needs a capacity, and refuses nil", function()
    for _, capacity in ipairs { -1, 1.5, "2", math.huge, false } do
      assert.matches("whole number", raised(tw.channel, capacity))
    end
    assert.matches("whole number", raised(tw.channel))
    local channel = tw.channel(1)
    assert.matches("nil cannot be sent", raised(channel.put, channel, nil))
    assert.matches("nil cannot be sent", raised(channel.try_put, channel, nil))
    channel:put(false)
    assert.same({ true, false }, { channel:try_get() })
  end)

  it("buffers as many values as its capacity, and then parks the sender", function()
    local channel = tw.channel(2)
    channel:put "a"
    assert.is_true(channel:try_put "b")
    assert.is_false(channel:try_put "lost")
    local sender = parked(channel.put, channel, "c")
    assert.same({ 2, 1 }, { channel:size(), channel:waiting() })
    assert.equal("a", channel:get())
    assert.is_true(sender:await())
    assert.same({ "b", "c" }, drain(channel))
  end)

  it("parks receivers while it is empty, and serves them in order", function()
    local channel = tw.channel(2)
    assert.is_false(channel:try_get())
    local first, second = parked(channel.get, channel), parked(channel.get, channel)
    channel:put "a"
    assert.is_false(channel:try_get())
    channel:put "b"
    assert.same({ "a", "b" }, { first:await(), second:await() })
  end)

  it("is a rendezvous at capacity 0", function()
    local channel = tw.channel(0)
    assert.is_false(channel:try_put "lost")
    local sender = parked(channel.put, channel, "a")
    assert.equal("a", channel:get())
    assert.is_true(sender:await())
    local receiver = parked(channel.get, channel)
    assert.is_true(channel:try_put "b")
    assert.is_false(channel:try_put "lost")
    assert.equal("b", receiver:await())
  end)

  it("loses and repeats nothing among four producers and four consumers", function()
    local channel, seen, expected = tw.channel(2), {}, {}
    tw.nursery(function(consumers)
      for _ = 1, 4 do
        consumers:spawn(function()
          for value in channel:each() do
            seen[value] = (seen[value] or 0) + 1
          end
        end)
      end
      local _channel <close> = channel
      tw.nursery(function(producers)
        for first = 1, 4 do
          producers:spawn(function()
            for value = first, 2000, 4 do
              expected[value] = channel:put(value) and 1
            end
          end)
        end
      end)
    end)
    assert.equal(2000, #expected)
    assert.same(expected, seen)
  end)

  it("gives out its buffer after shutdown, and refuses parked and later senders", function()
    local channel = tw.channel(1)
    channel:put "a"
    local sender = parked(channel.put, channel, "b")
    channel:shutdown()
    assert.same({ nil, "closed", "closed" }, { sender:await() })
    assert.same({ nil, "closed", "closed" }, { channel:put "c" })
    assert.same({ false, "closed" }, { channel:try_put "c" })
    assert.equal("a", channel:get())
    assert.is_nil(channel:get())
    assert.same({ false, "closed" }, { channel:try_get() })
  end)

  it("wakes its receivers with nil at shutdown", function()
    local channel = tw.channel(1)
    local first, second = parked(channel.get, channel), parked(channel.get, channel)
    channel:put "last"
    channel:shutdown()
    assert.same({ "last" }, { first:await(), second:await() })
  end)

  it("neither adds nor takes a value in an interrupted call", function()
    local channel = tw.channel(1)
    assert.equal("get", raised(tw.with_timeout, 5, channel.get, channel).wait)
    assert.equal("put", raised(tw.with_timeout, 0, channel.put, channel, "lost").wait)
    channel:put "a"
    assert.equal("put", raised(tw.with_timeout, 5, channel.put, channel, "lost").wait)
    assert.equal("get", raised(tw.with_timeout, 0, channel.get, channel).wait)
    assert.equal(0, channel:waiting())
    assert.same({ "a" }, drain(channel))
  end)

  it("passes on a value whose receiver is cancelled before it runs", function()
    local channel = tw.channel(0)
    local first, second = parked(channel.get, channel), parked(channel.get, channel)
    channel:put "a"
    first:cancel()
    assert.equal("cancelled", raised(first.await, first).kind)
    assert.equal("a", second:await())
  end)

  it("keeps the order of values whose receivers are all cancelled", function()
    local channel = tw.channel(1)
    local first, second = parked(channel.get, channel), parked(channel.get, channel)
    for _, value in ipairs { "a", "b", "c" } do
      assert.is_true(channel:try_put(value))
    end
    second:cancel()
    first:cancel()
    tw.await_sleep(1)
    assert.is_false(channel:try_put "lost")
    assert.same({ "a", "b", "c" }, drain(channel))
  end)

  plain_it("works outside a fiber until it would have to park", function()
    local channel = tw.channel(1)
    channel:put "a"
    assert.matches("put needs a fiber", raised(channel.put, channel, "b"))
    assert.equal("a", channel:get())
    assert.matches("get needs a fiber", raised(channel.get, channel))
    assert.equal(0, channel:waiting())
  end)
end)

describe("select", function()
  it("performs exactly one of the ready cases, at random", function()
    local a, b, empty = tw.channel(200), tw.channel(200), tw.channel(1)
    for i = 1, 200 do
      a:put(i)
    end
    for _ = 1, 200 do
      local channel, value = tw.select { { empty, "get" }, { a, "get" }, { b, "put", "x" } }
      assert.equal(channel == a and 200 - a:size() or "x", value)
    end
    assert.equal(a:size(), b:size())
    assert.is_true(a:size() > 40 and a:size() < 160)
  end)

  it("runs the default without parking, but only if nothing is ready", function()
    local channel = tw.channel(1)
    local cases = { { channel, "get" }, default = function() return "idle", 2 end }
    local bystander = tw.fiber(os.time)
    assert.same({ "idle", 2 }, { tw.select(cases) })
    assert.is_false(bystander:is_done())
    channel:put "a"
    assert.equal("a", select(2, tw.select(cases)))
  end)

  it("leaves no registration or timer, however it ends", function()
    local a, b = tw.channel(0), tw.channel(0)
    local cases = { { a, "get" }, { b, "put", "x" }, timeout = 50 }
    local function assert_clear()
      assert.same({ 0, 0, 0 }, { a:waiting(), b:waiting(), tw.stats().timers })
    end
    assert.is_nil(tw.select(cases))
    assert.equal(50, tw.now())
    assert_clear()
    assert.equal("select", raised(tw.with_timeout, 5, tw.select, cases).wait)
    assert_clear()
    local receiver = tw.fiber(b.get, b)
    assert.equal(b, (tw.select(cases)))
    assert.equal("x", receiver:await())
    assert_clear()
  end)

  it("is served once, though two of its channels become ready before it runs", function()
    local a, b = tw.channel(1), tw.channel(1)
    local cases = { { a, "get" }, { b, "get" } }
    local first, second = parked(tw.select, cases), parked(tw.select, cases)
    a:put "a"
    b:put "b"
    assert.same({ "a", "b" }, { select(2, first:await()), (select(2, second:await())) })
  end)

  it("passes on a value if it is cancelled before it runs", function()
    local channel = tw.channel(0)
    local selector, other = parked(tw.select, { { channel, "get" } }), parked(channel.get, channel)
    channel:put "a"
    selector:cancel()
    assert.equal("a", other:await())
  end)

  it("gives the channel and nil for one that is shut down", function()
    for _, operation in ipairs { "get", "put" } do
      local channel = tw.channel(0)
      local cases = { { channel, operation, "x" } }
      local selector = parked(tw.select, cases)
      channel:shutdown()
      assert.same({ channel }, { selector:await() })
      assert.same({ channel }, { tw.select(cases) })
    end
  end)

  it("rejects bad cases", function()
    local channel = tw.channel(1)
    assert.matches("list of cases", raised(tw.select, { timeout = 1 }))
    assert.matches("no channel", raised(tw.select, { { {}, "get" } }))
    assert.matches("operation peek", raised(tw.select, { { channel, "peek" } }))
    assert.matches("no value", raised(tw.select, { { channel, "put" } }))
    assert.matches("negative", raised(tw.select, { { channel, "get" }, timeout = -1 }))
    assert.matches("default", raised(tw.select, { { channel, "get" }, default = 1 }))
    assert.matches("timout", raised(tw.select, { { channel, "get" }, timout = 1 }))
  end)
end)

describe("a ticker", function()
  it("ticks after one interval, then on fixed boundaries", function()
    local ticker <close> = tw.ticker(100)
    for number = 1, 3 do
      assert.same({ number, number * 100 }, { ticker:get(), tw.now() })
      tw.await_sleep(30)
    end
  end)

  it("gives a slow reader only the newest tick", function()
    local ticker <close> = tw.ticker(100)
    tw.await_sleep(550)
    assert.same({ 5, 6 }, { ticker:get(), ticker:get() })
    tw.advance(1050)
    assert.same({ 16, 17, 1700 }, { ticker:get(), ticker:get(), tw.now() })
  end)

  it("wakes its waiters with nil when stopped, and frees the timer", function()
    local ticker = tw.ticker(100)
    local waiter = parked(tw.select, { { ticker, "get" } })
    ticker:stop()
    assert.equal(0, tw.stats().timers)
    assert.is_nil(select(2, waiter:await()))
    assert.is_nil(ticker:get())
  end)

  it("keeps one timer and one call a period while it is restarted at each tick", function(t)
    local healthy = t:bystander(nil, nil, { pause = false })
    local timers, heap = tw.stats().timers + 1, {}
    for period = 1, 1000 do
      local ticker <close> = tw.ticker(10)
      assert.same({ 1, period * 10, timers }, { ticker:get(), tw.now(), tw.stats().timers })
      if period % 500 == 0 then
        healthy:check()
        heap[#heap + 1] = collectgarbage() and collectgarbage "count"
      end
    end
    assert.is_true(heap[2] < heap[1] + 16)
  end)

  it("needs a positive interval", function()
    assert.matches("above 0", raised(tw.ticker, 0))
    assert.matches("above 0", raised(tw.ticker, "soon"))
  end)
end)
