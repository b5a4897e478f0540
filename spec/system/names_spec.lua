local certs = require "spec.support.certs"
local lookup = require "tidewheel.core.lookup"
local loop = require "spec.support.loop"
local socket = require "socket"
local tw = require "tidewheel"

local plain_it, it, code = it, loop.wrap(it), loop.code

local function greet(conn) conn:write "hello\n" end

---Stands in for the name service, so that no spec depends on one.
local function answer_with(t, answer)
  local real = lookup.hosts
  t:defer(function() lookup.hosts = real end)
  lookup.hosts = type(answer) == "function" and answer or function() return answer end
end

describe("tw.resolve", function()
  it("gives what other programs get, each address once", function()
    local expected = {}
    for i, entry in ipairs(socket.dns.getaddrinfo "localhost") do
      expected[i] = expected[1] ~= entry.addr and entry.addr or nil
    end
    assert.same(expected, tw.resolve "localhost")
    assert.same({ "::1" }, tw.resolve "0:0::1")
  end)

  it(
    "fails on the empty name, which needs no server to refuse",
    function() assert.same({ nil, "cannot resolve : no such host", "not_found" }, { tw.resolve "" }) end
  )
end)

describe("a name in an address", function()
  it("serves tw.listen and tw.connect", function(t)
    local listener = t:own(tw.listen("localhost:0", greet))
    assert.equal("127.0.0.1:" .. listener.port, listener.address)
    assert.equal("hello", t:own(tw.connect("localhost:" .. listener.port)):read_line())
  end)

  plain_it("serves tw.listen before tw.run", function()
    local listener = assert(tw.listen("localhost:0", greet))
    assert.matches("^127%.0%.0%.1:", listener.address)
    tw.run(listener.close, listener)
  end)

  it("is tried at each of its addresses in turn", function(t)
    local listener = t:listen(greet)
    answer_with(t, { "::1", "127.0.0.2", "127.0.0.1" })
    local conn = t:own(tw.connect("localhost:" .. listener.port))
    assert.equal(listener.address, conn:peer())
    listener:close()
    local message = ("cannot connect to localhost:%d: connection refused"):format(listener.port)
    assert.same({ nil, message, "refused" }, { tw.connect("localhost:" .. listener.port) })
  end)

  it("leaves time for the next address when one is silent", function(t)
    local listener = t:listen(greet, { tls = certs.server() })
    t:own(socket.bind("127.0.0.2", listener.port))
    answer_with(t, { "127.0.0.2", "127.0.0.1" })
    local options = { tls = { verify = false }, timeout = 2000 }
    assert.equal("hello", t:own(tw.connect("localhost:" .. listener.port, options)):read_line())
  end)

  it("passes on a failed lookup, and times a slow one out", function(t)
    answer_with(t, function() return nil, "cannot resolve", "not_found" end)
    assert.equal("not_found", code(tw.connect "localhost:1"))
    assert.equal("not_found", code(tw.listen("localhost:0", greet)))
    answer_with(t, function() tw.await_sleep(1e6) end)
    assert.equal("timeout", code(tw.connect("localhost:1", { timeout = "5ms" })))
  end)

  it("is what TLS sends and verifies, at once or on an upgrade", function(t)
    local listener = t:listen(
      function(conn) conn:write(conn:tls_info().server_name, "\n") end,
      { tls = certs.server() }
    )
    local port, trust = ":" .. listener.port, { ca = certs.ca() }
    assert.equal("localhost", t:own(tw.connect("localhost" .. port, { tls = trust })):read_line())
    local upgraded = t:own(tw.connect("localhost" .. port))
    assert(upgraded:start_tls(trust))
    assert.equal("localhost", upgraded:read_line())

    answer_with(t, { "127.0.0.1" })
    assert.equal("tls", code(tw.connect("wrong.test" .. port, { tls = trust })))
    assert.equal("tls", code(t:own(tw.connect("wrong.test" .. port)):start_tls(trust)))
  end)
end)
