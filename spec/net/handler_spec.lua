local bytes = require "spec.support.bytes"
local files = require "spec.support.files"
local loop = require "spec.support.loop"
local process = require "spec.support.process"
local protocols = require "spec.support.protocols"
local socket = require "socket"
local tw = require "tidewheel"
local wait = require "spec.support.wait"

local it, class, Echo = loop.wrap(it), protocols.class, protocols.Echo

local function no_connections() return tw.stats().connections == 0 end

describe("a function as handler", function()
  it("runs once at accept, and the connection closes when it returns", function(t)
    local client = t:serve(function(conn)
      conn:write "name?\r\n"
      conn:write("hello ", conn:read_line(), "\r\n")
    end)
    assert.equal("name?", client:read_line())
    client:write "visitor\r\nignored\r\n"
    assert.equal("hello visitor\r\n", client:read_all())
  end)

  it("closes on an uncaught timeout, which is logged only at debug level", function(t)
    local client = t:serve(function(conn) tw.with_timeout(5, conn.read_line, conn) end)
    assert.equal("", client:read_all())
    for _, entry in ipairs(t.log) do
      assert.equal("debug", entry.level)
    end
  end)

  it("sees the listener's options and the peer's address", function(t)
    local client = t:serve(
      function(conn) conn:write(conn.options.motd, conn:peer()) end,
      { motd = "hi " }
    )
    assert.equal(("hi %s:%s"):format(client.socket:getsockname()), client:read_all())
  end)
end)

describe("a stepped handler", function()
  it("runs init once at accept, and keeps fields for each connection apart", function(t)
    local first, listener = t:serve(class {
      init = function(self) self:write "ready\r\n" end,
      event_step = function(self)
        if not self:read_line() then return self:close() end
        self.count = (self.count or 0) + 1
        self:write(self.count, "\r\n")
      end,
    })
    local second = t:connect(listener)
    assert.same({ "ready", "ready" }, { first:read_line(), second:read_line() })
    assert.same({ "1", "2", "1", "3" }, { first:ask "", first:ask "", second:ask "", first:ask "" })
  end)

  it("does not step until init has returned", function(t)
    local client = t:serve(class {
      init = function(self)
        tw.await_sleep(10)
        self:write "ready\r\n"
      end,
      event_step = Echo.event_step,
    })
    assert.equal("ready", client:ask "early")
    assert.equal("early", client:read_line())
  end)

  it("holds no fiber and no buffer while idle", function(t)
    local listener, fibers = t:listen(Echo), tw.stats().fibers
    for _ = 1, 200 do
      assert.equal("once", t:connect(listener):ask "once")
    end
    local stats = tw.stats()
    assert.same({ 200, fibers, 0 }, { stats.connections, stats.fibers, stats.buffer_bytes })
    assert.is_true(stats.timers < 10)
    wait.assert_idle()
  end)

  it("steps again for input it left, without more traffic", function(t)
    local client, lines = t:serve(Echo), ("a line\r\n"):rep(5000)
    client:write(lines)
    bytes.assert_equal(lines, client:read(#lines))
  end)

  it("is never entered twice at once", function(t)
    local inside = false
    local client = t:serve(protocols.lines(function(conn, line)
      assert(not inside, "entered twice")
      inside = true
      conn:requeue()
      tw.await_sleep(4)
      inside = false
      conn:write(line)
    end))
    client:trickle("a\nb\nc\n", 1)
    assert.equal("abc", client:read(3))
  end)

  it("does not spin when it reads nothing, and steps again on new input", function(t)
    local steps = 0
    local client = t:serve(class { event_step = function() steps = steps + 1 end })
    client:write "unread"
    wait.till("a step", function() return steps > 0 end)
    wait.assert_idle()
    assert.equal(1, steps)
    client:write "more"
    wait.till("another step", function() return steps == 2 end)
  end)

  it("steps once a turn after requeue, with no input", function(t)
    local client = t:serve(class {
      init = function(self) self:requeue() end,
      event_step = function(self)
        self.count = (self.count or 0) + 1
        self:write(self.count)
        if self.count == 5 then return self:close() end
        self:requeue()
        self:requeue()
      end,
    })
    assert.equal("12345", client:read_all())
  end)

  it("can be requeued by another fiber", function(t)
    local conn
    local client = t:serve(class {
      init = function(self) conn = self end,
      event_step = function(self) self:write "stepped\r\n" end,
    })
    wait.till("the accept", function() return conn end):requeue()
    assert.equal("stepped", client:read_line())
    assert.is_true(client:is_silent())
  end)

  it("gets the end of input once, after the buffered input, and then closes", function(t)
    local client = t:serve(class {
      event_step = function(self)
        local line, _, code = self:read_line()
        self:write(line or code, ";")
      end,
    })
    client:write "a\nb\n"
    client:shutdown()
    assert.equal("a;b;eof;", client:read_all())
  end)

  it("outlives the end of input for as long as it requeues", function(t)
    local client = t:serve(class {
      event_step = function(self)
        self:read_line()
        self.count = (self.count or 0) + 1
        self:write(self.count)
        if self.count < 4 then self:requeue() end
      end,
    })
    client:shutdown()
    assert.equal("1234", client:read_all())
  end)

  it("is not cancelled by the peer's FIN", function(t)
    local client = t:serve(protocols.lines(function(conn, line)
      tw.await_sleep(20)
      conn:write(line)
    end))
    client:write "late\n"
    client:shutdown()
    assert.equal("late", client:read_all())
  end)

  it("steps an outgoing connection too", function(t)
    local _, far = t:pair { protocol = Echo }
    assert.equal("outgoing", far:ask "outgoing")
  end)
end)

describe("a failing handler", function()
  it("is called once, logged once and costs only its connection", function(t)
    local calls = 0
    local healthy = t:bystander()
    local client = t:serve(class {
      event_step = function()
        calls = calls + 1
        error "failed before reading"
      end,
    })
    client:write "one\ntwo\n"
    assert.equal("", client:read_all())
    t:expect_log "failed before reading"
    healthy:check()
    assert.same({ 1, 1 }, { calls, #t:logged "failed before reading" })
  end)

  it("logs its own frames when it fails deep down, after a wait", function(t)
    local function innermost() error "deep failure" end
    local function middle()
      tw.await_sleep(1)
      innermost()
    end
    local healthy, client = t:bystander(), t:serve(function() middle() end)
    assert.equal("", client:read_all())
    assert.matches("innermost.*middle", t:expect_log "deep failure")
    assert.equal(1, #t:logged "deep failure")
    healthy:check()
  end)

  local function fail() error "failed on purpose" end

  for name, case in pairs {
    ["resets if it raises in mid-reply"] = { fail, "reset" },
    ["resets if its fiber raises in mid-reply"] = {
      function(conn)
        conn:spawn(fail)
        tw.await_sleep(50)
      end,
      "reset",
    },
    ["resets if it idles out in mid-reply"] = { function() tw.await_sleep(60000) end, "reset" },
    ["ends cleanly if it had gone on to read"] = {
      function(conn) fail(conn:read_line()) end,
      "eof",
    },
    ["ends cleanly if it had closed"] = { function(conn) fail(conn:close()) end, "eof" },
  } do
    it(name, function(t)
      local listener = t:listen(function(conn)
        conn:write "so far"
        case[1](conn)
      end, { limits = { idle_timeout = name:find "idles" and 100 } })
      local client = t:own(tw.connect(listener.address))
      client:write "line\n"
      assert.equal("so far", client:read(6))
      assert.equal(case[2], loop.code(client:read_some()))
      t:expect_log(name:find "idles" and "timed out" or "failed on purpose")
    end)
  end

  it("gets no step after init has failed", function(t)
    local client =
      t:serve(class { init = function() error "bad init" end, event_step = Echo.event_step })
    assert.is_nil(client:ask "hello")
    t:expect_log "bad init"
  end)
end)

describe("the end of a connection", function()
  local endings = {
    ["a close by the handler"] = function(_, conn) conn:close() end,
    ["an abort"] = function(_, conn) conn:abort() end,
    ["the peer's close"] = function(client) client:close() end,
    ["a reset"] = function(client) client:reset() end,
    ["an error"] = function(client, _, t)
      client:write "fail\n"
      t:expect_log "asked to fail"
    end,
  }
  for name, finish in pairs(endings) do
    it("runs deferred calls once and ends spawned fibers after " .. name, function(t)
      local conn, events = nil, {}
      local Watched = protocols.lines(function() error "asked to fail" end)
      function Watched:init()
        self:defer(function(given) table.insert(events, given == self and "deferred") end)
        self:spawn(function()
          local _cleanup <close> = loop.on_exit(function() table.insert(events, "unwound") end)
          conn = self
          tw.await_sleep(60000)
        end)
      end
      local client = t:serve(Watched)
      finish(client, wait.till("the accept", function() return conn end), t)
      client:read_all()
      client:close()
      wait.till("the end", function() return no_connections() and #events >= 2 end)
      conn:close()
      tw.await_sleep(1)
      table.sort(events)
      assert.same({ "deferred", "unwound" }, events)
      assert.is_true(conn:is_closed())
    end)
  end

  it("runs the remaining deferred calls when one fails", function(t)
    local ran = 0
    local client = t:serve(function(conn)
      conn:defer(function() ran = ran + 1 end)
      conn:defer(function() error "bad defer" end)
      conn:defer(function() ran = ran + 1 end)
    end)
    client:close()
    t:expect_log "bad defer"
    wait.till("both calls", function() return ran == 2 end)
  end)

  it("cancels a handler that waits on something else when the peer resets", function(t)
    local failure
    local client = t:serve(function(conn)
      conn:write "waiting\r\n"
      failure = loop.raised(tw.await_sleep, 60000)
      error(failure)
    end)
    client:read_line()
    client:reset()
    assert.equal("cancelled", wait.till("the handler", function() return failure end).kind)
  end)

  for name, send in pairs {
    ["input that nobody has read"] = function(client) client:write(bytes.noise(60000)) end,
    ["a FIN"] = function(client) client:shutdown() end,
  } do
    it("notices a reset behind " .. name, function(t)
      local failure
      local client = t:serve(function() failure = loop.raised(tw.await_sleep, 60000) end)
      send(client)
      wait.assert_idle()
      client:reset()
      wait.till("the handler", function() return failure end)
    end)
  end

  for ending, failure in pairs { close = "closed", abort = "reset" } do
    it(("frees unread input at %s, though the peer had reset before"):format(ending), function(t)
      local conn, far = t:pair()
      far:write "unread\n"
      far:reset()
      wait.till("the reset", function() return tw.stats().connections == 0 end)
      conn[ending](conn)
      assert.equal(0, tw.stats().buffer_bytes)
      assert.equal(failure, loop.code(conn:read_line()))
    end)
  end

  it("gives a passive connection its buffered input, then the reset", function(t)
    local conn, far = t:pair()
    far:write "first\nsecond\n"
    assert.equal("first", conn:read_line())
    far:reset()
    tw.await_sleep(5)
    assert.equal("second", conn:read_line())
    assert.equal("reset", loop.code(conn:read_line()))
  end)

  it("sends no stale event or deadline to a connection that reuses its descriptor", function(t)
    local function highest_descriptor()
      local highest = 0
      for _, open in ipairs(files.descriptors "self") do
        if open.target:find "^socket:" then
          highest = math.max(highest, open.path:match "%d+$" + 0)
        end
      end
      return highest
    end
    local healthy, sink = t:bystander(), t:own(socket.bind("127.0.0.1", 0))
    local conns, steps, fresh = {}, 0, nil
    local Quiet = class { event_step = function() steps = steps + 1 end }
    local Rival = protocols.lines(function()
      local highest = highest_descriptor()
      conns[2]:abort()
      wait.till("its descriptor", function() return highest_descriptor() < highest end)
      fresh = t:own(tw.connect("127.0.0.1:" .. select(2, sink:getsockname()), { protocol = Quiet }))
      assert.equal(highest, highest_descriptor())
      assert.equal("closed", loop.code(conns[2]:write "stale\n"))
    end)
    function Rival:init() table.insert(conns, self) end
    local x, listener = t:serve(Rival, { limits = { line_timeout = 100 } })
    local y = t:connect(listener)
    wait.till("both accepts", function() return #conns == 2 end)
    y:write "unfinished"
    wait.till("its deadline", function() return conns[2]:unread() > 0 end)
    x:write "go\n"
    y:write "more"
    wait.till("the new connection", function() return fresh end)
    tw.await_sleep(150)
    assert.equal(0, steps)
    assert.is_false(fresh:is_closed())
    healthy:check()
  end)
end)

describe("fairness", function()
  local function assert_served(t)
    local client = t:serve(Echo)
    for i = 1, 10 do
      assert.equal(tostring(i), client:ask(i))
    end
  end

  it("lets other fibers run while a flood of lines is stepped through", function(t)
    local steps, longest = 0, 0
    local flooder = t:serve(protocols.lines(function() steps = steps + 1 end))
    flooder:write(("\n"):rep(60000))
    while steps < 60000 do
      local before = steps
      tw.yield()
      longest = math.max(longest, steps - before)
    end
    assert.is_true(longest <= 10000)
  end)

  it("serves others beside a handler that requeues for ever", function(t)
    local busy = t:serve(class {
      init = function(self) self:requeue() end,
      event_step = function(self) self:requeue() end,
    })
    assert_served(t)
    busy:reset()
  end)

  it("serves others beside a queued call that queues itself for ever", function(t)
    local function again(conn) conn:write(again) end
    local conn = t:pair()
    conn:write(again)
    assert_served(t)
    conn:abort()
  end)

  -- The other end is a process, since a fiber could not keep up with a handler that hogs the loop.
  local hogs = {
    ["reads in a loop from a flooding client"] = {
      "exec yes >/dev/tcp/127.0.0.1/$0",
      function(conn) return conn:read_line() end,
    },
    ["writes in a loop to a fast client"] = {
      "exec cat </dev/tcp/127.0.0.1/$0 >/dev/null",
      function(conn) return conn:write "0123456789abcdef" end,
    },
  }
  for name, hog in pairs(hogs) do
    it("serves others beside a handler that " .. name, function(t)
      local rounds, done, limit = 0, false, 20000000
      local listener = t:listen(function(conn)
        while not done and rounds < limit and hog[2](conn) do
          rounds = rounds + 1
        end
        conn:abort()
      end)
      t:own(process.start { "bash", "-c", hog[1], listener.port })
      wait.till("the hog", function() return rounds > 0 end)
      assert_served(t)
      done = true
      assert.is_true(rounds < limit)
    end)
  end
end)
