-- What real clients see of a TLS listener.
local bytes = require "spec.support.bytes"
local certs = require "spec.support.certs"
local http = require "spec.support.http"
local loop = require "spec.support.loop"
local process = require "spec.support.process"
local tw = require "tidewheel"

local it = loop.wrap(it)

---Listens, and returns a function that connects s_client with the given flags. That function
---returns the `tls_info` that the handler saw (nil if it never ran) and s_client's output.
local function probe(t, tls)
  local info
  local listener = t:listen(function(conn)
    info = conn:tls_info()
    conn:write "served\n"
  end, { tls = tls })
  return function(...)
    info = nil
    local result = process.run {
      "openssl",
      "s_client",
      "-connect",
      listener.address,
      "-ign_eof",
      "-CAfile",
      certs.ca(),
      ...,
    }
    assert.equal(info ~= nil, result.stdout:find "served\n" ~= nil)
    return info, result.stdout .. result.stderr
  end
end

local function identity(host, ca_name)
  local pair = certs.issue(host, nil, ca_name)
  return "-cert", pair.cert, "-key", pair.key
end

describe("a TLS listener", function()
  it("speaks TLS 1.3 and 1.2, and ends with close_notify", function(t)
    local connect = probe(t, certs.server())
    for flag, version in pairs { ["-tls1_3"] = "TLSv1.3", ["-tls1_2"] = "TLSv1.2" } do
      local info, output = connect(flag, "-verify_return_error")
      assert.equal(version, info.version)
      assert.matches("Cipher is " .. info.cipher, output, 1, true)
      assert.matches("\nclosed\n", output)
      assert.is_false(info.resumed)
    end
  end)

  it("refuses TLS 1.1", function(t)
    local info, output = probe(t, certs.server())("-tls1_1", "-cipher", "ALL:@SECLEVEL=0")
    assert.is_nil(info)
    assert.matches("alert protocol version", output)
  end)

  it("keeps to min_version, which does not spread to a listener with the same files", function(t)
    local strict, lax = probe(t, certs.server { min_version = "1.3" }), probe(t, certs.server())
    assert.matches("alert protocol version", select(2, strict "-tls1_2"))
    assert.equal("TLSv1.3", strict().version)
    assert.equal("TLSv1.2", lax("-tls1_2").version)
  end)

  it("picks the certificate by name, in any letter case, with one-label wildcards", function(t)
    local hosts = { ["a.test"] = certs.issue "a.test", ["*.b.test"] = certs.issue "*.b.test" }
    local connect = probe(t, certs.server { hosts = hosts })
    for name, subject in pairs {
      ["a.test"] = "a.test",
      ["A.Test"] = "a.test",
      ["x.b.test"] = "*.b.test",
      ["b.test"] = "localhost",
      ["x.y.b.test"] = "localhost",
    } do
      local info, output = connect("-servername", name)
      assert.equal(name:lower(), info.server_name:lower())
      assert.equal(subject, output:match "\nsubject=CN ?= ?(%S+)")
    end
    assert.is_nil(connect("-noservername").server_name)
  end)

  it("picks its own first choice of the protocols that the client offers", function(t)
    local connect = probe(
      t,
      certs.server { alpn = { "first", "second" }, hosts = { ["a.test"] = certs.issue "a.test" } }
    )
    assert.equal("first", connect("-alpn", "other,second,first").alpn)
    assert.equal("second", connect("-alpn", "second", "-servername", "a.test").alpn)
    assert.is_nil(connect().alpn)
    assert.is_nil((connect("-alpn", "other"))) -- RFC 7301 section 3.2
  end)

  it("requires a client certificate from its authority, under every name", function(t)
    local connect =
      probe(t, certs.server { ca = certs.ca(), hosts = { ["a.test"] = certs.issue "a.test" } })
    for _, name in ipairs { "localhost", "a.test" } do
      assert.matches(
        "client.test",
        connect("-servername", name, identity "client.test").peer_subject
      )
      assert.is_nil((connect("-servername", name)))
      assert.is_nil((connect("-servername", name, identity("client.test", "other-ca"))))
    end
  end)

  it("only asks for a client certificate when that is optional", function(t)
    local connect = probe(t, certs.server { ca = certs.ca(), verify = "optional" })
    assert.is_nil(connect().peer_subject)
    assert.matches("client.test", connect(identity "client.test").peer_subject)
    local impostor = connect(identity("client.test", "other-ca"))
    assert.is_nil(impostor and impostor.peer_subject)
  end)

  for _, version in ipairs { "-tls1_3", "-tls1_2" } do
    it("resumes a session, with its client's identity, under " .. version, function(t)
      local connect, session = probe(t, certs.server { ca = certs.ca() }), t:file ""
      assert.is_false(connect(version, "-sess_out", session, identity "client.test").resumed)
      local info = connect(version, "-sess_in", session)
      assert.is_true(info.resumed)
      assert.matches("client.test", info.peer_subject)
    end)
  end

  it("renews a ticket, unless it stands for a client's certificate", function(t)
    local connect, session =
      probe(t, certs.server { ca = certs.ca(), verify = "optional" }), t:file ""
    for renews, flags in pairs { [true] = {}, [false] = { identity "client.test" } } do
      connect("-sess_out", session, table.unpack(flags))
      local info, output = connect("-sess_in", session)
      assert.is_true(info.resumed)
      assert.equal(renews, output:find "New Session Ticket arrived" ~= nil)
    end
  end)

  it("does not let a session from an open listener into one that wants certificates", function(t)
    local session = t:file ""
    assert.is_table((probe(t, certs.server())("-sess_out", session)))
    assert.is_nil((probe(t, certs.server { ca = certs.ca() })("-sess_in", session)))
  end)

  it("names the file when a certificate or key cannot be used", function(t)
    local good, junk = certs.server(), t:file "not PEM"
    for culprit, tls in pairs {
      [good.cert .. ".missing"] = { cert = good.cert .. ".missing", key = good.key },
      [junk] = { cert = good.cert, key = junk },
      [certs.issue("a.test").key] = { cert = good.cert, key = certs.issue("a.test").key },
    } do
      local ok, listener, message = pcall(tw.listen, "127.0.0.1:0", print, { tls = tls })
      assert.matches(culprit, ok and message or listener, 1, true)
    end
  end)

  it("says so when a key is too small", function(t)
    local path = t:file ""
    local request = 'openssl req -x509 -nodes -newkey rsa:512 -subj /CN=a -out "$0" -keyout "$0"'
    process.output { "sh", "-c", request, path }
    local _, message = tw.listen("127.0.0.1:0", print, { tls = { cert = path } })
    assert.matches("key too small", message)
  end)

  it("keeps to a system policy that asks for more than TLS 1.2", function(t)
    local config = [[return { servers = {
      { listen = "127.0.0.1:0", protocol = function() end, tls = { cert = %q, key = %q } } } }]]
    local server = t:server(
      { ["config.lua"] = config:format(certs.server().cert, certs.server().key) },
      { env = { OPENSSL_CONF = certs.policy "MinProtocol = TLSv1.3" } }
    )
    assert.is_nil((t:connect(server[1]):start_tls { protocol = "tlsv1_2" }))
    assert.is_true(t:connect(server[1]):start_tls())
  end)
end)

describe("curl over TLS", function()
  it("verifies the server, offers HTTP/2 in vain, and moves a large body both ways", function(t)
    local body = bytes.noise(bytes.MiB)
    local _, listener = http.serve(
      t,
      function(req) return 200, {}, req.scheme .. req:body() end,
      { tls = certs.server() }
    )
    local url = "https://" .. listener.address
    local result = process.curl("--cacert", certs.ca(), "--data-binary", "@" .. t:file(body), url)
    assert.equal("", result.stderr)
    bytes.assert_equal("https" .. body, result.stdout)
    assert.equal(60, process.curl("--cacert", certs.ca "other-ca", url).status)
  end)
end)
