local bytes = require "spec.support.bytes"
local certs = require "spec.support.certs"
local loop = require "spec.support.loop"
local protocols = require "spec.support.protocols"
local tw = require "tidewheel"
local wait = require "spec.support.wait"

local virtual = loop.wrap(it, { virtual = true })
local it, Echo, BIG = loop.wrap(it), protocols.Echo, bytes.noise(bytes.STALL)

local function await_connections(count)
  wait.till("the connection to end", function() return tw.stats().connections == count end)
end

describe("the idle deadline", function()
  it("closes a quiet connection, not early, and logs only at debug level", function(t)
    local started = tw.now()
    local client = t:serve(Echo, { limits = { idle_timeout = "50ms" } })
    assert.equal("", client:read_all())
    assert.is_true(tw.now() - started >= 49)
    for _, entry in ipairs(t.log) do
      assert.equal("debug", entry.level)
    end
  end)

  it("cancels a handler that waits for input", function(t)
    local failure
    t:serve(
      function(conn) failure = loop.raised(conn.read_line, conn) end,
      { limits = { idle_timeout = "20ms" } }
    )
    assert.is_string(wait.till("the handler", function() return failure end).kind)
  end)

  it("starts again with traffic", function(t)
    local client = t:serve(Echo, { limits = { idle_timeout = 400 } })
    for _ = 1, 25 do
      tw.await_sleep(20)
      assert.equal("alive", client:ask "alive")
    end
  end)

  it("comes from the class, unless the listener says otherwise", function(t)
    local Hasty =
      protocols.class { event_step = Echo.event_step, limits = { idle_timeout = "10ms" } }
    local patient = t:serve(Hasty, { limits = { idle_timeout = false } })
    assert.equal("", t:serve(Hasty):read_all())
    tw.await_sleep(20)
    assert.equal("alive", patient:ask "alive")
  end)
end)

describe("the line deadline", function()
  it("is not extended by trickling", function(t)
    local client, listener =
      t:serve(Echo, { limits = { line_timeout = "50ms", linger_timeout = "10ms" } })
    local healthy = t:bystander(listener)
    assert.is_true(client:trickle(("x"):rep(1000), 5) < 1000)
    healthy:check()
  end)

  it("is not extended by a handler that gives up on a read and tries again", function(t)
    local client = t:serve(function(conn)
      repeat
        local finished = pcall(tw.with_timeout, 10, conn.read_line, conn)
      until finished or conn:is_closed()
    end, { limits = { line_timeout = "50ms", linger_timeout = "10ms" } })
    assert.is_true(client:trickle(("x"):rep(1000), 5) < 1000)
  end)

  it("spares a line that was finished while nobody was reading", function(t)
    local conn, far = t:pair { limits = { line_timeout = 200 } }
    far:write "spl"
    conn:peek()
    loop.raised(tw.with_timeout, 1, conn.read_line, conn)
    far:write "it\nnex"
    tw.await_sleep(250)
    assert.equal("split", conn:read_line())
    tw.fiber(far.write, far, "t\n")
    assert.equal("next", conn:read_line())
  end)

  it("also limits a line that is being skipped", function(t)
    local limits = { line_timeout = "50ms", linger_timeout = "10ms" }
    local client = t:serve(
      protocols.class { event_step = function(self) self:read_line(3) end },
      { limits = limits }
    )
    assert.is_true(client:trickle(("x"):rep(1000), 5) < 1000)
  end)

  it("ends with the line that was skipped", function(t)
    local conn, far = t:pair { limits = { line_timeout = 200 } }
    far:write "much too long"
    assert.equal("too_long", loop.code(conn:read_line(3)))
    far:write "\n"
    tw.await_sleep(250)
    assert.is_false(conn:is_closed())
  end)

  it("does not run between lines", function(t)
    local client = t:serve(Echo, { limits = { line_timeout = 200 } })
    client:write "spl"
    tw.await_sleep(2)
    assert.equal("split", client:ask "it")
    tw.await_sleep(250)
    assert.equal("alive", client:ask "alive")
  end)

  it("starts again with each line, though a part of one is always waiting", function(t)
    local client = t:serve(Echo, { limits = { line_timeout = 400 } })
    client:write "a"
    for _ = 1, 25 do
      tw.await_sleep(20)
      client:write "b\na"
      assert.equal("ab", client:read_line())
    end
  end)
end)

describe("the first-read deadline", function()
  it("closes a client that says nothing, and spares one that has spoken", function(t)
    local speaker, listener = t:serve(Echo, { limits = { first_timeout = 200 } })
    assert.equal("first", speaker:ask "first")
    assert.equal("", t:connect(listener):read_all())
    assert.equal("second", speaker:ask "second")
  end)
end)

describe("the send deadline", function()
  for name, finish in pairs { ["waits to flush"] = "flush", ["has closed"] = "close" } do
    it("frees the spool of a client that stops reading, when the handler " .. name, function(t)
      local client = t:serve(function(conn)
        conn:write(BIG)
        conn[finish](conn)
      end, { limits = { send_timeout = "50ms" } })
      local healthy = t:bystander()
      client:read(1)
      healthy:check()
      await_connections(1)
      t:expect_log "dropped: the peer stopped reading"
      assert.equal(0, tw.stats().spool_bytes)
      assert.is_true(#client:read_all() < #BIG - 1)
    end)
  end

  it("spares a client that reads slowly, as does the idle deadline", function(t)
    local limits = { send_timeout = 400, idle_timeout = 400 }
    local client = t:serve(function(conn) conn:write(BIG) end, { limits = limits })
    local step = 16 * bytes.KiB
    for _ = 1, 100 do
      client:read(step)
      tw.await_sleep(8)
    end
    bytes.assert_equal(BIG:sub(100 * step + 1), client:read_all())
  end)

  it("is not extended by further writes", function(t)
    local client = t:serve(function(conn)
      conn:write(BIG)
      while conn:write "more" do
        tw.await_sleep(5)
      end
    end, { limits = { send_timeout = "50ms" } })
    client:read(1)
    await_connections(0)
  end)
end)

describe("the linger deadline", function()
  it("ends a closed connection whose client keeps sending", function(t)
    local client = t:serve(function() end, { limits = { linger_timeout = "50ms" } })
    assert.is_true(client:trickle(("x"):rep(1000), 5) < 1000)
  end)
end)

describe("limits", function()
  local function flood(conn) conn:write(BIG) end

  for name, case in pairs {
    idle_timeout = { ms = 600000 },
    first_timeout = { ms = 1000, limits = { first_timeout = 1000 } },
    line_timeout = { ms = 60000, input = "unfinished" },
    handshake_timeout = { ms = 15000, tls = certs.server() },
    linger_timeout = { ms = 5000, handler = function() end },
    send_timeout = { ms = 60000, late = 30000, handler = flood }, -- looked at four times in that
  } do
    virtual("end a connection at its " .. name .. ", and not before", function(t)
      local listener = t:listen(case.handler or Echo, { limits = case.limits, tls = case.tls })
      t:connect(listener):write(case.input or "")
      tw.await_sleep(case.ms - 1)
      assert.equal(1, tw.stats().connections)
      tw.await_sleep(2 + (case.late or 0))
      assert.equal(0, tw.stats().connections)
    end)
  end

  it("are safe by default", function(t)
    local limits = t:pair().limits
    assert.same(
      { 600000, 60000, 60000 },
      { limits.idle_timeout, limits.line_timeout, limits.send_timeout }
    )
    assert.same({ 15000, 5000 }, { limits.handshake_timeout, limits.linger_timeout })
    assert.same({ 64 * bytes.KiB, 64 * bytes.MiB }, { limits.memory_buffer, limits.max_spool })
    assert.is_false(limits.max_per_address)
  end)

  it("are refused, by name, if unknown or malformed", function()
    for name, value in pairs {
      idle_timeout = "soon",
      max_line = "30s",
      max_spool = -1,
      idle_timout = 5,
    } do
      local failure = loop.raised(tw.listen, "127.0.0.1:0", Echo, { limits = { [name] = value } })
      assert.matches(name, failure)
    end
  end)
end)
