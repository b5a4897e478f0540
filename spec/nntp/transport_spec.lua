local bystander = require "spec.support.bystander"
local certs = require "spec.support.certs"
local it = require("spec.support.loop").wrap(it)
local support = require "spec.nntp.support"

local serve = support.serve
certs.server()

describe("NNTP over TLS", function()
  it("greets after the handshake on its own port", function(t)
    local client = serve(t, { tls = certs.server(), starttls = certs.server() })
    assert.matches("^201 ", client.greeting)
    assert.is_nil(client:capabilities().STARTTLS)
    client:expect("STARTTLS", "502", "GROUP demo.two", "211")
  end)

  it("starts afresh, without a greeting, after STARTTLS", function(t)
    local client, _, listener = serve(t, support.with_logins { starttls = certs.server() })
    local healthy = support.bystander(t, listener)
    assert.is_true(client:capabilities().STARTTLS)
    client:expect("GROUP demo.two", "211", "AUTHINFO USER editor", "381")
    client:start_tls()
    healthy:check()
    client:expect("STAT", "412", "AUTHINFO PASS secret", "482", "STARTTLS", "502")
    assert.is_nil(client:capabilities().STARTTLS)
  end)

  it("never runs plaintext that follows STARTTLS", function(t)
    local site, asked = support.site(t), {}
    local store = support.altered(site, {
      group = function(_, name)
        asked[name] = true
        return site.store:group(name)
      end,
    })
    local client, _, listener = serve(t, { store = store, starttls = certs.server() })
    local healthy = support.bystander(t, listener)
    client:expect("STARTTLS\r\nGROUP demo.one", "382")
    healthy:check()
    assert.is_nil(client.peer:start_tls())
    assert.same({ ["demo.two"] = true }, asked)
  end)

  it("cannot start after a login", function(t)
    local client = serve(t, support.with_logins { starttls = certs.server() })
    assert.equal("281", client:log_in "editor")
    assert.is_nil(client:capabilities().STARTTLS)
    client:expect("STARTTLS", "502")
  end)

  it(
    "stays in clear with 580 when the key has gone",
    function(t)
      serve(t, { starttls = { cert = t:file "no key" } }):expect("STARTTLS", "580", "DATE", "111")
    end
  )
end)

describe("NNTP with COMPRESS", function()
  for name, tls in pairs { ["in clear"] = false, ["inside TLS"] = true } do
    it("answers every command that one write hides, " .. name, function(t)
      local client, _, listener = serve(t, { tls = tls and certs.server() or nil })
      local healthy = t:bystander(listener, bystander.nntp, { tls = tls })
      client:compress()
      client:write(("DATE\r\n"):rep(8000))
      healthy:check()
      for _ = 1, 8000 do
        assert.matches("^111 ", client:read_line())
      end
      assert.equal("Text.\r\n", client:block("BODY " .. support.id "a", "222"))
    end)
  end

  it("rules out what must come before it", function(t)
    local client = serve(t, support.with_logins { starttls = certs.server() })
    client:expect("COMPRESS GZIP", "503", "COMPRESS", "501")
    assert.is_true(client:capabilities()["COMPRESS DEFLATE"])
    client:compress()
    local offered = client:capabilities()
    assert.is_nil(offered["COMPRESS DEFLATE"] or offered.STARTTLS or offered["AUTHINFO USER SASL"])
    for line in ("COMPRESS DEFLATE,STARTTLS,AUTHINFO USER x,MODE READER"):gmatch "[^,]+" do
      client:expect(line, "502")
    end
    serve(t, { compress = false }):expect("COMPRESS DEFLATE", "503")
  end)

  it("keeps clients' streams apart, however their input is cut", function(t)
    local first, _, listener = serve(t)
    local second = support.connect(t, listener)
    first:compress()
    second:compress()
    for _ = 1, 3 do
      first.peer:trickle(first.deflate("GROUP demo.two\r\n", "sync"), 0)
      second:expect("GROUP demo.one", "211 0 1 0 demo.one")
      assert.equal("211 3 1 3 demo.two", first:read_line())
    end
  end)

  it("carries a large article both ways", function(t)
    local client = serve(t, { posting = true })
    local lines = {}
    for n = 1, 30000 do
      lines[n] = ("%x\r\n"):format(n * 0x9E3779B97F4A7C15)
    end
    client:compress()
    assert.matches("^240", client:post(support.article("big", nil, table.concat(lines))))
    assert.is_true(table.concat(lines) == client:block("BODY " .. support.id "big", "222"))
  end)

  it("closes on corrupt input", function(t)
    local client = serve(t)
    client:compress()
    client.peer:write "\7\7\7\7DATE\r\n"
    client:assert_closed()
  end)

  it("stops a bomb at the limit, in little memory, and serves others meanwhile", function(t)
    for _, opening in ipairs { "", "POST\r\n" } do
      local limits = { max_article = "64KiB", max_article_skip = "4MiB" }
      local client, _, listener = serve(t, { posting = true, limits = limits })
      local healthy = t:bystander(listener, bystander.nntp)
      client:compress()
      local bomb = client.deflate(opening .. ("x"):rep(20 << 20), "sync")
      local held = require "spec.support.peak"(t)
      client.peer:write(bomb)
      healthy:check()
      client.peer:read_all()
      assert.is_true(held() < 256 << 10)
    end
  end)
end)
