-- TLS under a handler: record boundaries, upgrades and endings.
local bytes = require "spec.support.bytes"
local certs = require "spec.support.certs"
local loop = require "spec.support.loop"
local protocols = require "spec.support.protocols"
local tw = require "tidewheel"
local wait = require "spec.support.wait"

local it, Echo, BIG = loop.wrap(it), protocols.Echo, bytes.noise(bytes.STALL)

local function forward(t, from, to)
  local fiber = tw.fiber(function()
    repeat
      local data = from:read_some()
    until not (data and to:write(data))
  end)
  t:defer(function() fiber:cancel() end)
  return fiber
end

---Shakes hands through `wire`, then stops forwarding what the client sends. Returns the client
---and the tap from which the spec takes its ciphertext, to pass on to `wire` as it likes.
local function intercept(t, wire, preamble)
  local client, tap = t:peers()
  local handshake = tw.fiber(client.start_tls, client)
  wire:write(preamble or "", tap:read_some())
  if preamble then assert.equal("go ahead", wire:read_line()) end
  forward(t, wire, tap)
  assert(handshake:await())
  wire:write(tap:read_some())
  return client, tap
end

local function tapped(t, protocol)
  local listener = t:listen(protocol, { tls = certs.server() })
  local wire = t:connect(listener)
  local client, tap = intercept(t, wire)
  return client, tap, wire, listener
end

local function secure_bystander(t, listener) return t:bystander(listener, nil, { tls = true }) end

describe("input under TLS", function()
  it("is all answered when one record holds 2,000 lines", function(t)
    local client, listener = t:serve(Echo, { tls = certs.server() })
    local healthy, lines = secure_bystander(t, listener), ("DATE\r\n"):rep(2000)
    client:write(lines)
    healthy:check()
    bytes.assert_equal(lines, client:read(#lines))
  end)

  it("is all answered when one segment holds many records", function(t)
    local client, tap, wire, listener = tapped(t, Echo)
    local healthy = secure_bystander(t, listener)
    for _ = 1, 200 do
      client:write "record\r\n"
    end
    wire:write(tap:read_some())
    healthy:check()
    assert.equal(("record\r\n"):rep(200), client:read(1600))
  end)

  it("waits for the rest of half a record, without spinning", function(t)
    local client, tap, wire, listener = tapped(t, Echo)
    local healthy = secure_bystander(t, listener)
    client:write "split\r\n"
    local record = tap:read_some()
    wire:write(record:sub(1, 12))
    wait.assert_idle()
    healthy:check()
    wire:trickle(record:sub(13), 0.1)
    assert.equal("split", client:read_line())
  end)

  it("ends with 'eof' after close_notify, and 'truncated' without", function(t)
    local endings = {}
    local function record_ending(conn)
      assert.equal("data", conn:read_line())
      table.insert(endings, loop.code(conn:read_some()))
    end
    for i, notify in ipairs { true, false } do
      local client, tap, wire = tapped(t, record_ending)
      client:write "data\n"
      if notify then client:close() end
      wire:write(tap:read_some())
      wire:shutdown()
      wait.till("the handler", function() return endings[i] end)
    end
    assert.same({ "eof", "truncated" }, endings)
  end)

  it("never reaches the handler once tampered with", function(t)
    local client, tap, wire = tapped(t, Echo)
    client:write "genuine\r\n"
    local record = tap:read_some()
    wire:write(record:sub(1, -2), string.char(record:byte(-1) ~ 1))
    assert.is_nil(client:read_line())
  end)

  it("holds no buffer of ours while idle", function(t)
    local listener = t:listen(Echo, { tls = certs.server() })
    for _ = 1, 20 do
      assert.equal("once", t:connect(listener, true):ask "once")
    end
    assert.equal(0, tw.stats().buffer_bytes)
  end)
end)

describe("output under TLS", function()
  it("is exact when it blocks, moves to disk and follows a file", function(t)
    local path = t:file(BIG)
    local client = t:serve(function(conn)
      conn:write(BIG)
      conn:write_file(path, 1, bytes.MiB)
      conn:write "end"
    end, { tls = certs.server() })
    local healthy = t:bystander()
    wait.till("the spool", function() return tw.stats().spool_bytes > 0 end)
    healthy:check()
    assert.is_true(tw.stats().buffer_bytes <= 256 * bytes.KiB)
    bytes.assert_equal(BIG .. BIG:sub(2, bytes.MiB + 1) .. "end", client:read_all())
  end)

  it("includes a greeting from init", function(t)
    local Greeter = protocols.class {
      init = function(self) self:write "hello\r\n" end,
      event_step = Echo.event_step,
    }
    assert.equal("hello", t:serve(Greeter, { tls = certs.server() }):read_line())
  end)
end)

describe("a handshake", function()
  it("that trickles is cut off at its deadline", function(t)
    local limits = { handshake_timeout = "50ms", linger_timeout = "10ms" }
    local wire = t:connect(t:listen(Echo, { tls = certs.server(), limits = limits }))
    local healthy = t:bystander()
    assert.is_true(wire:trickle("\22\3\1\4\0\1\0\3\252\3\3" .. ("x"):rep(989), 5) < 1000)
    healthy:check()
  end)

  it("that is plain text or abandoned runs no handler and logs no error", function(t)
    local ran = false
    local listener = t:listen(function() ran = true end, { tls = certs.server() })
    t:connect(listener):close()
    local plain = t:connect(listener)
    plain:write "GET / HTTP/1.1\r\n\r\n"
    plain:read_all()
    assert.is_false(ran)
  end)
end)

describe("STARTTLS", function()
  local function upgrading(seen)
    local options = certs.server()
    return protocols.lines(function(conn, line)
      table.insert(seen, line)
      if line ~= "STARTTLS" then
        return conn:write(conn:tls_info() and "secure\r\n" or "plain\r\n")
      end
      conn:write "go ahead\r\n"
      if not conn:start_tls(options) then conn:close() end
    end)
  end

  it("sends the reply in the clear and the rest encrypted", function(t)
    local client = t:serve(upgrading {})
    assert.equal("plain", client:ask "STATE")
    assert.equal("go ahead", client:ask "STARTTLS")
    assert(client:start_tls())
    assert.equal("secure", client:ask "STATE")
  end)

  it("never runs plain text that was pipelined after it", function(t)
    local seen = {}
    local client, listener = t:serve(upgrading(seen))
    local healthy = t:bystander(listener, function(other) assert(other:ask "STATE" == "plain") end)
    assert.equal("go ahead", client:ask "STARTTLS\r\nGROUP demo.one")
    if client:start_tls() then client:ask "STATE" end
    healthy:check()
    assert.not_matches("GROUP", table.concat(seen))
  end)

  it("passes a hello that came with the command to the handshake", function(t)
    local healthy, wire = t:bystander(), t:serve(upgrading {})
    local client, tap = intercept(t, wire, "STARTTLS\r\n")
    healthy:check()
    forward(t, tap, wire)
    assert.equal("secure", client:ask "STATE")
  end)

  it("leaves output that was still queued in the clear", function(t)
    local conn, far = t:pair()
    conn:write(BIG)
    local upgrade = tw.fiber(conn.start_tls, conn, certs.server { mode = "server" })
    bytes.assert_equal(BIG, far:read(#BIG))
    assert(far:start_tls())
    assert.is_true(upgrade:await())
  end)

  it("sends nothing in the clear after it failed", function(t)
    local conn, far = t:pair()
    far:write "this is no handshake\r\n"
    assert.equal("tls", loop.code(conn:start_tls(certs.server { mode = "server" })))
    conn:write "secret"
    conn:close()
    assert.not_matches("secret", far:read_all())
  end)

  it("is an error on a connection that is already secure", function(t)
    local client = t:serve(
      function(conn) conn:write(tostring(pcall(conn.start_tls, conn, certs.server()))) end,
      { tls = certs.server() }
    )
    assert.equal("false", client:read_all())
  end)
end)
