local loop = require "spec.support.loop"
local metrics = require "tidewheel.metrics"
local tw = require "tidewheel"

local it = loop.wrap(it, { virtual = true })

local PERMITS, WORK = 2, 10 -- 200 jobs a second

---Jobs that each hold a permit for a while, and what became of them.
local function new_service(name)
  local service = { gate = tw.gate(PERMITS, name), waits = {}, order = {}, refused = 0, jobs = {} }

  function service.job(number)
    local began = tw.now()
    local permit <close>, _, code = service.gate:guard()
    if not permit then
      assert.equal("overloaded", code)
      service.refused = service.refused + 1
      return
    end
    table.insert(service.waits, tw.now() - began)
    table.insert(service.order, number)
    tw.await_sleep(WORK)
  end

  function service.burst(count)
    for _ = 1, count do
      table.insert(service.jobs, tw.fiber(service.job, #service.jobs + 1))
    end
  end

  function service.offer(rate, ms)
    for _ = 1, rate * ms // 1000 do
      service.burst(1)
      tw.await_sleep(1000 / rate)
    end
  end

  function service.finish()
    for _, job in ipairs(service.jobs) do
      job:await()
    end
    assert.equal(PERMITS, service.gate:available())
  end

  return service
end

local function assert_served_in_order(service)
  service.finish()
  assert.equal(0, service.refused)
  for place, number in ipairs(service.order) do
    assert.equal(place, number)
  end
end

describe("a gate", function()
  for _, rate in ipairs { 220, 500, 2000 } do
    it(("serves its capacity in time when offered %d for 200"):format(rate), function()
      local service = new_service()
      service.offer(rate, 8000)
      assert.is_true(#service.waits >= 1590, #service.waits .. " served")
      service.finish()
      assert.is_true(math.max(table.unpack(service.waits)) < 900)
      assert.equal(#service.jobs, #service.waits + service.refused)
    end)
  end

  it("serves the newest while it is overloaded, and recovers within a second", function()
    local service = new_service()
    service.offer(500, 3000)
    assert.is_true(service.waits[#service.waits] <= WORK)
    service.offer(100, 1000)
    assert.equal(0, service.gate:waiting())
    local refused = service.refused
    service.burst(600)
    service.finish()
    assert.equal(refused, service.refused)
  end)

  it("serves a burst whole and in order, however long that takes", function()
    local service = new_service()
    service.burst(2000)
    service.offer(150, 5000)
    assert_served_in_order(service)
  end)

  it("serves half a second of overload whole", function()
    local service = new_service()
    service.offer(500, 500)
    assert_served_in_order(service)
  end)

  it("refuses nothing to clients that each await one reply before the next request", function()
    local service = new_service()
    tw.nursery(function(nursery)
      for _ = 1, 400 do
        nursery:spawn(function()
          for _ = 1, 5 do
            service.job(0)
          end
        end)
      end
    end)
    assert.equal(2000, #service.waits)
  end)

  for _, pause in ipairs { 600, 60000 } do
    it(("takes what piled up in a pause of %d ms for a burst"):format(pause), function()
      local service = new_service()
      service.burst(20)
      tw.yield()
      tw.advance(pause)
      service.burst(500)
      service.offer(150, 2000)
      assert_served_in_order(service)
    end)
  end

  it("stays short when no permit ever comes back, and counts whom it refuses", function()
    local service = new_service "stuck"
    assert.is_true(service.gate:try_acquire() and service.gate:try_acquire())
    service.offer(200, 5000)
    assert.is_true(service.gate:waiting() <= 105)
    local line = ('tidewheel_shed_requests_total{queue="stuck"} %d\n'):format(service.refused)
    assert.truthy(metrics.render():find(line, 1, true))
    service.gate:release()
    service.gate:release()
    service.finish()
  end)

  it("refuses nothing with max_queue_time = false", function(t)
    t:defer(function() tw.configure { max_queue_time = 500 } end)
    tw.configure { max_queue_time = false }
    local service = new_service()
    service.offer(500, 3000)
    assert_served_in_order(service)
  end)

  it("passes on the permit of a waiter that is cancelled", function()
    local gate = tw.gate(0)
    local first, second = loop.parked(gate.acquire, gate), loop.parked(gate.acquire, gate)
    gate:release()
    first:cancel()
    assert.is_true(second:await())
    assert.equal(0, gate:waiting())
  end)

  it("names a bad argument", function()
    assert.matches("#1 to 'gate'", loop.raised(tw.gate, -1))
    assert.matches("cannot be 0", loop.raised(tw.configure, { max_queue_time = 0 }))
    assert.matches("#2 to 'gate'", loop.raised(tw.gate, 1, {}))
  end)
end)
