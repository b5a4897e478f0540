local loop = require "spec.support.loop"
local socket = require "socket"
local tw = require "tidewheel"
local wait = require "spec.support.wait"

local it, code, raised = loop.wrap(it), loop.code, loop.raised

---A LuaSocket datagram socket, and a function that sends to it.
local function mailbox(t)
  local box = t:own(socket.udp())
  assert(box:setsockname("127.0.0.1", 0))
  box:settimeout(0)
  return box, function(text) assert(box:sendto(text, box:getsockname())) end
end

local function await_count(list, count)
  wait.till(count .. " steps", function() return #list >= count end)
  assert.equal(count, wait.steady(function() return #list end))
end

describe("tw.watch", function()
  it("steps for as long as there is input, by default", function(t)
    local box, send = mailbox(t)
    local got = {}
    send "a"
    send "b"
    t:own(tw.watch(box, function(_, events) got[#got + 1] = events .. box:receive() end))
    await_count(got, 2)
    assert.same({ "ra", "rb" }, got)
    wait.assert_idle()
  end)

  it("steps a one-shot once for each rearm", function(t)
    local box, send = mailbox(t)
    local steps = {}
    send "unread"
    local watch = t:own(tw.watch(box, function() steps[#steps + 1] = 1 end, { mode = "oneshot" }))
    await_count(steps, 1)
    watch:rearm()
    await_count(steps, 2)
  end)

  it("steps an edge for new input, also for what came during a step", function(t)
    local box, send = mailbox(t)
    local got = {}
    t:own(tw.watch(box, function()
      for text in function() return box:receive() end do
        got[#got + 1] = text
      end
      if #got == 1 then send "during" end
      tw.await_sleep(5)
    end, { mode = "edge" }))
    send "first"
    await_count(got, 2)
    send "later"
    await_count(got, 3)
    assert.same({ "first", "during", "later" }, got)
    wait.assert_idle()
  end)

  it("does not repeat an edge where the poller has edges", function(t)
    local box, send = mailbox(t)
    local steps = {}
    t:own(tw.watch(box, function() steps[#steps + 1] = 1 end, { mode = "edge" }))
    send "unread"
    if tw.backend() ~= "poll" and not tw.loop() then return await_count(steps, 1) end
    wait.till("repeats", function() return #steps > 1 end)
  end)

  it("changes direction, and pauses", function(t)
    local box, send = mailbox(t)
    local seen = {}
    local watch = t:own(tw.watch(box, function(self, events)
      seen[#seen + 1] = events
      self:rearm ""
    end, { events = "w" }))
    await_count(seen, 1)
    send "unread"
    watch:rearm "rw"
    await_count(seen, 2)
    assert.same({ "w", "rw" }, seen)
  end)

  it("runs a class: init first, fields of its own, never two steps at once", function(t)
    local Class, log = {}, {}
    function Class:init() self.steps = 0 end
    function Class:note(text) log[#log + 1] = text .. self.steps end
    function Class:event_step(events)
      self.steps = self.steps + 1
      self:note("in" .. events)
      if self.steps == 1 then self:requeue() end
      tw.await_sleep(2)
      self:note "out"
    end
    t:own(tw.watch(mailbox(t), Class)):requeue()
    await_count(log, 4)
    assert.same({ "in1", "out1", "in2", "out2" }, log)
  end)

  it("takes a class from tw.protocol", function(t)
    local Class, done = tw.protocol "mail", tw.future()
    function Class:event_step()
      self:close()
      done:resolve(self:is_closed())
    end
    tw.watch(mailbox(t), Class, { events = "w" })
    assert.is_true(done:await())
  end)

  it("cancels its fibers on close, then makes its deferred calls", function(t)
    local box = mailbox(t)
    local log = {}
    local watch = assert(tw.watch(box, print))
    watch:defer(function(self) log[#log + 1] = self == watch and "deferred" end)
    watch:spawn(function()
      local _exit <close> = loop.on_exit(function() log[#log + 1] = "fiber" end)
      tw.await_sleep(1e6)
    end)
    tw.yield()
    watch:close()
    await_count(log, 2)
    assert.same({ "fiber", "deferred" }, log)
    assert(box:getsockname())
    assert.equal("cancelled", raised(function() watch:spawn(tw.await_sleep, 1):await() end).kind)
  end)

  it("is closed by a step that fails", function(t)
    local watch = tw.watch(mailbox(t), function() error "broken step" end, { events = "w" })
    t:expect_log "broken step"
    assert.is_true(watch:is_closed())
  end)

  it("can be awaited like any handle", function(t)
    local box, send = mailbox(t)
    local watch = t:own(tw.watch(box, print, { events = "", mode = "edge" }))
    assert.same({ -1, "timeout" }, { tw.await_read(watch, 5) })
    send "here"
    assert.equal(1, tw.await_read(watch))
    assert.equal(1, tw.await_read(watch))
    box:receive()
    tw.fiber(watch.close, watch)
    assert.same({ -1, "closed" }, { tw.await_read(watch) })
  end)

  it("refuses a second watch, a closed handle and mistaken options", function(t)
    local box = mailbox(t)
    t:own(tw.watch(box, print))
    assert.equal("in_use", code(tw.watch(box, print)))
    assert.equal("closed", code(tw.watch(999999, print)))
    assert.matches("a handler must be", raised(tw.watch, box))
    assert.matches("evnts is unknown", raised(tw.watch, box, print, { evnts = "r" }))
    assert.matches("mode must be", raised(tw.watch, box, print, { mode = "sharp" }))
  end)
end)
