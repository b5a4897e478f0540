local bytes = require "spec.support.bytes"
local certs = require "spec.support.certs"
local loop = require "spec.support.loop"
local protocols = require "spec.support.protocols"
local tw = require "tidewheel"

local it, code = loop.wrap(it), loop.code

---Connects with `client` to an echo server with `server`, both TLS options.
local function dial(t, server, client)
  local conn, message, failure =
    tw.connect(t:listen(protocols.Echo, { tls = server }).address, { tls = client })
  return conn and t:own(conn), message, failure
end

local function assert_echoes(conn, message)
  assert(conn, message)
  conn:write "hello\n"
  assert.equal("hello", conn:read_line())
end

describe("a TLS client", function()
  it("verifies the chain, and the address that it dialled", function(t)
    assert_echoes(dial(t, certs.server(), { ca = certs.ca() }))
    assert.equal("tls", code(dial(t, certs.issue "a.test", { ca = certs.ca() })))
  end)

  it("trusts only the system's authorities by default", function(t)
    local conn, message, failure = dial(t, certs.server(), true)
    assert.equal("tls", code(conn, message, failure))
    assert.matches("issuer", message)
    assert.equal("tls", code(dial(t, certs.server(), { ca = certs.ca "other-ca" })))
  end)

  it("sends and verifies the host name that it is given", function(t)
    local server = certs.server { hosts = { ["a.test"] = certs.issue "a.test" } }
    assert_echoes(dial(t, server, { ca = certs.ca(), host = "a.test" }))
    local conn, message, failure = dial(t, server, { ca = certs.ca(), host = "wrong.test" })
    assert.equal("tls", code(conn, message, failure))
    assert.matches("mismatch", message)
  end)

  it("takes a name with its final dot, and none with a leading one", function(t)
    local server = certs.server { hosts = { ["a.test"] = certs.issue "a.test" } }
    assert_echoes(dial(t, server, { ca = certs.ca(), host = "a.test." }))
    assert.matches("tls.host", loop.raised(dial, t, server, { ca = certs.ca(), host = ".test" }))
  end)

  it("skips verification only when told to, and only that once", function(t)
    assert_echoes(dial(t, certs.issue "a.test", { verify = false }))
    assert.equal("tls", code(dial(t, certs.issue "a.test", {})))
  end)

  it("does not skip the name when it has none to check", function(t)
    local address = "unix:" .. t:folder().path .. "/socket"
    t:own(tw.listen(address, protocols.Echo, { tls = certs.issue "a.test" }))
    local ok, conn = pcall(tw.connect, address, { tls = { ca = certs.ca() } })
    assert.is_falsy(ok and conn)
  end)

  it("offers protocols and a certificate", function(t)
    local server = certs.server { ca = certs.ca(), alpn = { "b" } }
    local conn =
      dial(t, server, certs.issue("client.test", { ca = certs.ca(), alpn = { "a", "b" } }))
    assert_echoes(conn)
    assert.equal("b", conn:tls_info().alpn)
    assert.matches("localhost", conn:tls_info().peer_subject)
  end)

  it("does not take the server's refusal of it for a clean end", function(t)
    local conn, message, failure = dial(t, certs.server { ca = certs.ca() }, { ca = certs.ca() })
    -- Under TLS 1.3 the alert comes after the client's side of the handshake.
    if conn then
      conn, message, failure = conn:read_line()
    end
    assert.equal("tls", code(conn, message, failure))
    assert.matches("certificate", message)
  end)

  it("resumes its session with the same server, but not under another name", function(t)
    local listener = t:listen(protocols.Echo, { tls = certs.server() })
    local function connect(host)
      return tw.connect(listener.address, { tls = { ca = certs.ca(), host = host } })
    end
    for _, resumed in ipairs { false, true } do
      local conn <close> = connect "localhost"
      assert_echoes(conn)
      assert.equal(resumed, conn:tls_info().resumed)
    end
    assert.equal("tls", code(connect "wrong.test"))
  end)

  it("fails on a server that speaks no TLS, and times out on a silent one", function(t)
    local plain = t:listen(function(conn) conn:write "220 plain text here\r\n" end)
    assert.equal("tls", code(tw.connect(plain.address, { tls = true })))
    local silent = t:listen(function(conn)
      repeat
      until not conn:read_some()
    end)
    assert.equal("timeout", code(tw.connect(silent.address, { tls = true, timeout = "20ms" })))
    assert.equal(
      "timeout",
      loop.raised(tw.with_timeout, 20, tw.connect, silent.address, { tls = true }).kind
    )
  end)

  it("upgrades in place against another implementation, and carries both ways at once", function(t)
    local conn, far = t:pair()
    local pair, data = certs.server(), bytes.noise(bytes.STALL)
    assert.is_nil(conn:tls_info())
    tw.fiber(function()
      assert(far:start_tls { mode = "server", certificate = pair.cert, key = pair.key })
      far:write(data)
    end)
    assert.is_true(conn:start_tls { ca = certs.ca() })
    conn:write(data)
    bytes.assert_equal(data, conn:read(#data))
    bytes.assert_equal(data, far:read(#data))
  end)
end)
