local bystander = require "spec.support.bystander"
local certs = require "spec.support.certs"
local daemon = require "spec.support.daemon"
local files = require "spec.support.files"
local http = require "spec.support.http"
local loop = require "spec.support.loop"
local peer = require "spec.support.peer"
local process = require "spec.support.process"
local tw = require "tidewheel"

local it = loop.wrap(it)

local function secure(more)
  return (
    daemon.WEB:gsub("}$", (", tls = { cert = 'cert', key = 'key', %s } }"):format(more or ""))
  )
end

local function keys_of(host)
  local pair = certs.issue(host)
  return { cert = files.read(pair.cert), key = files.read(pair.key) }
end

local function start(t, top, ...)
  local contents = keys_of "old.example.org"
  contents["config.lua"], contents.ca = daemon.config(top, ...), files.read(certs.ca())
  contents.other_ca = files.read(certs.ca "other-ca")
  return daemon.start(t, "", contents)
end

local function name_of(client) return client.socket:getpeercertificate():subject()[1].value end

local function name_at(listener)
  local client <close> = assert(peer.connect(listener.address))
  assert(client:start_tls())
  assert(http.get(client, "/").status == 200)
  return name_of(client)
end

describe("certificates", function()
  it("rotate under load: new handshakes get the new one, and open connections go on", function(t)
    local server =
      start(t, "workers = 2,", secure(), (secure():gsub('"http", app = "app.lua"', "'echo.lua'")))
    t:baseline(server)
    local open, rotated = t:bystander(server[4], nil, { tls = true }), false
    local load = tw.fiber(function()
      repeat
        name_at(server[3])
      until rotated
    end)
    for name, text in pairs(keys_of "new.example.org") do
      server:write(name, text)
    end
    assert.equal("old.example.org", name_at(server[3]))
    server:reload()
    rotated = true
    load:await()
    assert.equal("new.example.org", name_at(server[3]))
    open:check()
  end)

  it("stay as they were if the key does not match, for STARTTLS and a new worker too", function(t)
    local upgrading = [[{ listen = "127.0.0.1:0", starttls = { cert = "cert", key = "key" },
      protocol = function(conn) conn:start_tls(conn.options.starttls) end }]]
    local server = start(t, "", secure(), upgrading)
    t:baseline(server)
    local healthy = t:bystander(server[3], bystander.http(), { tls = true })
    server:write("key", keys_of("new.example.org").key)
    local result = server:run "reload"
    assert.equal(1, result.status)
    assert.matches("key: it does not match the certificate", result.stderr)
    server:expect_log "reload failed"
    healthy:check()
    healthy:stop()

    for round = 1, 2 do
      if round == 2 then server:crash(server:workers(1)[1]) end
      assert.equal("old.example.org", name_at(server[3]))
      assert.equal("old.example.org", name_of(t:connect(server[4], true)))
    end
  end)
end)

for _, version in ipairs { "-tls1_2", "-tls1_3" } do
  describe("a session ticket with " .. version, function()
    ---Whether the session was resumed, and the process that answered, if any did.
    local function visit(listener, ...)
      local output = process.run({
        stdin = http.head("GET /pid", "Connection: close"),
        table.unpack {
          "openssl",
          "s_client",
          version,
          "-ign_eof",
          "-connect",
          listener.address,
          ...,
        },
      }).stdout
      return output:find "\nReused, " ~= nil, tonumber(output:match "\r\n\r\n(%d+)")
    end

    it("is good with another worker, after a reload, and after an upgrade", function(t)
      local server, ticket = start(t, "workers = 2,", secure()), t:file ""
      local _, issuer = visit(server[3], "-sess_out", ticket)
      repeat
        local resumed, pid = visit(server[3], "-sess_in", ticket)
        assert.is_true(resumed)
      until pid ~= issuer
      server:reload()
      assert.is_true((visit(server[3], "-sess_in", ticket)))
      server:upgrade(t)
      server:stop()
      assert.is_true((visit(server[3], "-sess_in", ticket)))
    end)

    it("is no good once the certificate has changed, or with another server", function(t)
      local server, ticket = start(t, "", secure()), t:file ""
      visit(server[3], "-sess_out", ticket)
      assert.is_false((visit(start(t, "", secure())[3], "-sess_in", ticket)))
      for name, text in pairs(keys_of "new.example.org") do
        server:write(name, text)
      end
      server:reload()
      assert.is_false((visit(server[3], "-sess_in", ticket)))
    end)

    it("never gets a client past another listener's rules", function(t)
      local optional = secure "ca = 'ca', verify = 'optional'"
      local server = start(t, "", secure(), optional, secure "ca = 'ca'", secure "ca = 'other_ca'")
      local strict, foreign, ticket = server[5], server[6], t:file ""
      for lax = 3, 4 do
        assert.is_number(select(2, visit(server[lax], "-sess_out", ticket)))
        assert.same({ false }, { visit(strict, "-sess_in", ticket) })
      end

      local member = certs.issue "member.example.org"
      visit(strict, "-cert", member.cert, "-key", member.key, "-sess_out", ticket)
      assert.is_true((visit(strict, "-sess_in", ticket)))
      assert.same({ false }, { visit(foreign, "-sess_in", ticket) })
      server:write("ca", files.read(certs.ca "other-ca"))
      server:reload()
      assert.same({ false }, { visit(strict, "-sess_in", ticket) })
    end)

    it("outlasts two rotations of the keys, and not a third", function(t)
      local keys, tickets =
        require "tidewheel.core.tickets", require "tidewheel.internal.daemon.master.tickets"
      local function rotate()
        tickets.rotate()
        keys.use(table.unpack(tickets.keys))
      end
      rotate()
      local _, listener = http.serve(t, function() return 204 end, { tls = certs.server() })
      local ticket = t:file ""
      visit(listener, "-sess_out", ticket)
      for rotations = 1, 3 do
        rotate()
        assert.equal(rotations < 3, (visit(listener, "-sess_in", ticket)))
      end
    end)
  end)
end
