-- Begun reads, a connection's own timeouts, and its heartbeat. The clock is virtual.
local loop = require "spec.support.loop"
local protocols = require "spec.support.protocols"
local tw = require "tidewheel"

local it, Echo = loop.wrap(it, { virtual = true }), protocols.Echo

---Asserts that the client's connection lasts until `ms` on the clock, and at most `late` longer.
local function assert_ends_at(client, ms, late)
  client:read_all()
  assert.is_true(tw.now() >= ms and tw.now() <= ms + (late or 1), "it ended at " .. tw.now())
end

local function echo_with(init, on_heartbeat)
  return protocols.class { event_step = Echo.event_step, init = init, on_heartbeat = on_heartbeat }
end

local function echo_within(timeouts)
  return echo_with(function(self) self:set_timeouts(timeouts) end)
end

---Takes a byte of length and so many bytes, and says "ok".
local Counted = protocols.class {
  event_step = function(self)
    local length = self:read(1)
    if not (length and self:read(length:byte())) then return self:close() end
    self:write "ok\r\n"
  end,
}

describe("a client that stalls inside read(n)", function()
  for where, input in pairs { ["within it"] = "\10abc", ["after a header"] = "\10" } do
    it("is dropped at line_timeout, " .. where, function(t)
      local client = t:serve(Counted)
      client:write(input)
      assert_ends_at(client, 60000)
    end)

    it("is dropped at first_timeout in its first request, " .. where, function(t)
      local client = t:serve(Counted, { limits = { first_timeout = "5s" } })
      tw.await_sleep(3000)
      client:write(input)
      assert_ends_at(client, 5000, 68)
    end)
  end

  it("has as long as the handler gives that read", function(t)
    local client = t:serve(function(conn) tw.with_timeout("5m", conn.read, conn, 10) end)
    client:write "abc"
    assert_ends_at(client, 300000)
  end)

  it("has line_timeout, and not first_timeout, for a later request", function(t)
    local client = t:serve(Counted, { limits = { first_timeout = "5s" } })
    assert.equal("ok", client:ask "\2")
    client:write "\10abc"
    assert_ends_at(client, 60000)
  end)

  it("gains nothing by trickling, or from the server's heartbeat", function(t)
    local client = t:serve(function(conn)
      conn:set_heartbeat("1s", function() end)
      conn:read(100)
    end)
    for _ = 1, 6 do
      client:write "x"
      tw.await_sleep(9999)
    end
    assert_ends_at(client, 60000)
  end)

  it("is given the time anew for each 64 KiB", function(t)
    local piece = ("x"):rep(64 << 10)
    local client = t:serve(function(conn)
      conn:write(#assert(conn:read(5 * #piece)), "\r\n")
      conn:read(2 * #piece)
    end)
    for _ = 1, 5 do
      tw.await_sleep(50000)
      client:write(piece)
    end
    assert.equal(tostring(5 * #piece), client:read_line())
    client:write(piece)
    assert_ends_at(client, 250000 + 60000)
  end)

  it("is only idle if it has not begun", function(t)
    local Prompt = protocols.class {
      event_step = function(self)
        self:read(1)
        self:write "go on\r\n"
        self:read(10)
      end,
    }
    local function records(conn)
      while conn:read(1) do
      end
    end
    for i, handler in ipairs { Prompt, records } do
      local client = t:serve(handler, { limits = { first_timeout = "5s" } })
      client:write "x"
      assert_ends_at(client, i * 600000)
    end
  end)
end)

describe("set_timeouts", function()
  it("shortens or lengthens the idle timeout of that connection alone", function(t)
    local Asked = protocols.class {
      event_step = function(self)
        local line = self:read_line()
        if line ~= "usual" then self:set_timeouts { idle = line } end
      end,
    }
    local short, listener = t:serve(Asked)
    local usual, long = t:connect(listener), t:connect(listener)
    short:write "1s\r\n"
    usual:write "usual\r\n"
    long:write "1h\r\n"
    assert_ends_at(short, 1000)
    assert_ends_at(usual, 600000)
    assert_ends_at(long, 3600000)
  end)

  it("counts idleness from the last traffic", function(t)
    local client = t:serve(echo_within { idle = 1000 })
    for _ = 1, 5 do
      tw.await_sleep(999)
      assert.equal("alive", client:ask "alive")
    end
    assert_ends_at(client, 5 * 999 + 1000)
  end)

  it("takes false for none", function(t)
    local client = t:serve(echo_within { idle = false, read = false })
    client:write "un"
    tw.await_sleep "24h"
    assert.equal("unhurried", client:ask "hurried")
  end)

  it("limits a read that has begun, and a line that is being skipped", function(t)
    local Short = protocols.class {
      init = function(self) self:set_timeouts { read = "2s" } end,
      event_step = function(self) self:read_line(100) end,
    }
    for i, input in ipairs { "begun", ("x"):rep(200) } do
      local client = t:serve(Short)
      client:write(input)
      assert_ends_at(client, i * 2000)
    end
  end)

  it("reaches a read that is waiting already", function(t)
    local conn, far = t:pair()
    far:write "begun"
    tw.fiber(function()
      tw.await_sleep(500)
      conn:set_timeouts { read = 1000 }
    end)
    assert.same({ "timeout", 1000 }, { loop.code(conn:read_line()), tw.now() })
  end)

  it("drops a silent peer, however much is sent to it", function(t)
    local client = t:serve(echo_with(function(self)
      self:set_timeouts { silence = "3s" }
      self:set_heartbeat(100)
    end, function(self) self:write "news\r\n" end))
    for _ = 1, 4 do
      tw.await_sleep(2950)
      client:write "here\r\n"
    end
    assert_ends_at(client, 4 * 2950 + 3000)
  end)

  it("does not call a peer silent whose input we have left in the socket", function(t)
    local input = ("x"):rep(48 << 10)
    local client = t:serve(function(conn)
      conn:set_timeouts { silence = "1s" }
      tw.await_sleep "10s"
      conn:write(#conn:read(#input), "\r\n")
    end)
    client:write(input)
    assert.equal(tostring(#input), client:read_line())
  end)

  it("leaves first_timeout running", function(t)
    local client = t:serve(echo_within { idle = "1h" }, { limits = { first_timeout = "5s" } })
    assert_ends_at(client, 5000)
  end)

  it("ends with become, as the heartbeat does", function(t)
    local client = t:serve(function(conn)
      conn:set_timeouts { idle = "1s" }
      conn:set_heartbeat(100, function() conn:write "beat\r\n" end)
      conn:become(Echo)
    end)
    assert.same({ "", 600000 }, { client:read_all(), tw.now() })
  end)

  it("refuses a mistake by name, and then changes nothing", function(t)
    local conn = t:pair()
    for text, timeouts in pairs {
      ["'idel' is not one of idle, read and silence"] = { idel = 5, silence = 5 },
      ["read must be a duration.*not soon"] = { read = "soon", idle = 5 },
      ["silence must be a duration above 0.*false for none, not 0"] = { silence = 0, idle = 5 },
      ["idle must be .*not true"] = { idle = true, silence = 5 },
      ["idle must be .*not %-1"] = { idle = -1 },
    } do
      assert.matches(text, loop.raised(conn.set_timeouts, conn, timeouts))
    end
    tw.await_sleep(1000)
    assert.is_false(conn:is_closed())
    conn:close()
    conn:set_timeouts { idle = 5 }
  end)
end)

describe("a heartbeat", function()
  it("is told of the silence, and holds no fiber in between", function(t)
    local fibers = tw.stats().fibers
    local client = t:serve(
      echo_with(
        function(self) self:set_heartbeat "10s" end,
        function(self, silence) self:write(("%d at %d\r\n"):format(silence, tw.now())) end
      )
    )
    assert.equal("10000 at 10000", client:read_line())
    tw.await_sleep(4000)
    assert.equal(fibers, tw.stats().fibers)
    assert.equal("here", client:ask "here")
    assert.equal("6000 at 20000", client:read_line())
  end)

  it("can change its interval, stop itself, and wait without overlapping", function(t)
    local conn, times = t:pair(), {}
    conn:set_heartbeat(100, function()
      times[#times + 1] = tw.now()
      if #times == 2 then conn:set_heartbeat(10) end
      if #times == 4 then conn:set_heartbeat(false) end
      tw.await_sleep(500)
    end)
    tw.await_sleep(10000)
    assert.same({ 100, 700, 1200, 1710 }, times)
  end)

  it("runs while a step reads, but waits for a reply that is under way", function(t)
    local client = t:serve(function(conn)
      conn:set_heartbeat(1000, function() conn:write "beat\r\n" end)
      conn:write "first half, "
      tw.await_sleep(5500)
      conn:write "second half\r\n"
      conn:read_line()
    end)
    assert.equal("first half, second half", client:read_line())
    assert.same({ "beat", 5500 }, { client:read_line(), tw.now() })
    assert.same({ "beat", 6500 }, { client:read_line(), tw.now() })
  end)

  it("is cancelled when the connection closes", function(t)
    local conn, failure = t:pair(), nil
    conn:set_heartbeat(100, function() failure = loop.raised(tw.await_sleep, "1h") end)
    tw.await_sleep(200)
    conn:close()
    tw.await_sleep(1)
    assert.equal("cancelled", failure.kind)
  end)

  it("is logged if it fails, and closes the connection", function(t)
    local client =
      t:serve(echo_with(function(self) self:set_heartbeat(100) end, function() error "aground" end))
    assert_ends_at(client, 100)
    t:expect_log "aground"
  end)

  it("needs an interval, and something to call", function(t)
    local conn = t:pair()
    assert.matches("on_heartbeat", loop.raised(conn.set_heartbeat, conn, 100))
    assert.matches("interval must be .*not 0", loop.raised(conn.set_heartbeat, conn, 0, print))
    assert.matches("interval must be .*not nil", loop.raised(conn.set_heartbeat, conn))
    assert.matches("function expected", loop.raised(conn.set_heartbeat, conn, 100, "ping"))
  end)
end)
