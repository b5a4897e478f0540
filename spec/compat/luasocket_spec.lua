-- Most servers here run in the client's own loop, so a call that blocked would never be answered.
local certs = require "spec.support.certs"
local http = require "tidewheel.http"
local loop = require "spec.support.loop"
local ltn12 = require "ltn12"
local ports = require "spec.support.ports"
local redis = require "spec.support.redis"
local socket = require "socket"
local support = require "spec.compat.support"
local tw = require "tidewheel"
local wait = require "spec.support.wait"

local plain_it, it = it, loop.wrap(it)

describe("with the LuaSocket adapter", function()
  local undo
  lazy_setup(function() undo = support.install "tidewheel.compat.luasocket" end)
  lazy_teardown(function() undo() end)

  local function connect(t, handler, options)
    return t:own(socket.connect("127.0.0.1", t:listen(handler, options).port))
  end

  local function site(t, options)
    local function app(req)
      if req.path == "/moved" then return http.redirect "/there" end
      return 200, {}, req.path .. " " .. req:body()
    end
    return t:own(http.listen("127.0.0.1:0", app, options)).port
  end

  describe("socket.http", function()
    local request = require("socket.http").request

    it("posts a long body, and follows a redirect", function(t)
      local url, body = "http://localhost:" .. site(t), ("tide"):rep(100000)
      assert.equal("/a " .. body, (request(url .. "/a", body)))
      assert.equal("/there ", (request(url .. "/moved")))
    end)

    it("says that a connection was refused", function(t)
      local listener = t:listen(function() end)
      listener:close()
      assert.same({ nil, "connection refused" }, { request("http://" .. listener.address) })
    end)

    it("is cancelled, and leaves no connection", function(t)
      local asked, left = tw.future(), tw.future()
      local listener = t:listen(function(conn)
        conn:defer(function() left:resolve() end)
        asked:resolve()
        repeat
        until not conn:read_line()
      end)
      local fiber = tw.fiber(request, "http://" .. listener.address)
      asked:await()
      fiber:cancel()
      assert.equal("cancelled", loop.raised(fiber.await, fiber).kind)
      left:await()
    end)
  end)

  describe("ssl.https", function()
    local function get(t, identity, params)
      local pieces = {}
      params.url = ("https://localhost:%d/a"):format(site(t, { tls = identity }))
      params.sink = ltn12.sink.table(pieces)
      local ok, problem = require("ssl.https").request(params)
      return ok and table.concat(pieces) or problem
    end

    it("verifies only when it is asked to", function(t)
      assert.equal("/a ", get(t, certs.server(), {}))
      assert.equal("/a ", get(t, certs.server(), { verify = "peer", cafile = certs.ca() }))
      local other = { verify = { "peer" }, cafile = certs.ca "other" }
      assert.matches("certificate", get(t, certs.server(), other))
      local trusting = { verify = "peer", cafile = certs.ca() }
      assert.matches("mismatch", get(t, certs.issue "elsewhere.test", trusting))
    end)

    it("presents a client certificate", function(t)
      local client = certs.issue "client.test"
      local params = { certificate = client.cert, key = client.key }
      assert.equal("/a ", get(t, certs.server { ca = certs.ca() }, params))
    end)

    it("sends nothing in clear when a library leaves out the handshake", function(t)
      local ssl = require "ssl"
      local plain = connect(t, support.prompted "secret\n", { tls = certs.server() })
      local secure = t:own(ssl.wrap(plain, ssl.newcontext { mode = "client", protocol = "any" }))
      plain:close()
      secure:send "\n"
      assert.equal("secret", secure:receive())
    end)
  end)

  describe("socket.smtp", function()
    local port, server
    lazy_setup(function()
      port = ports.free()
      local argv = { "/usr/bin/python3", "-um", "aiosmtpd", "-nl", "127.0.0.1:" .. port }
      server = support.start(port, argv)
    end)
    lazy_teardown(function() server:close() end)

    it("delivers a message while other fibers run", function()
      local smtp = require "socket.smtp"
      local source = smtp.message { headers = { subject = "Tides" }, body = "high\r\n.\r\nlow" }
      local mail = { from = "<a@x.test>", rcpt = "<b@x.test>", source = source, port = port }
      mail.server = "127.0.0.1"
      assert.equal(1, loop.parked(smtp.send, mail):await())
      assert.matches("Subject: Tides.*high\n%.\nlow", server:stdout())
    end)
  end)

  describe("lua-redis", function()
    local server
    lazy_setup(function() server = redis.start "unixsocket redis.sock\n" end)
    lazy_teardown(function() server:close() end)

    local function client(t, where)
      local connected = require("redis").connect(where or "tcp://" .. server.address)
      t:own(connected.network.socket)
      return connected
    end

    it("waits for what another fiber pushes over a Unix socket", function(t)
      local first, second =
        client(t), client(t, { scheme = "unix", path = server.folder.path .. "/redis.sock" })
      local popped = loop.parked(first.blpop, first, "jobs", 0)
      second:rpush("jobs", "a\r\nb")
      assert.same({ "jobs", "a\r\nb" }, popped:await())
    end)

    it("never gives the reply to a cancelled command to the next one", function(t)
      local db = client(t)
      assert.equal("timeout", loop.raised(tw.with_timeout, 5, db.blpop, db, "late", 0).kind)
      client(t):rpush("late", "stale")
      assert.matches("closed", loop.raised(db.get, db, "other"))
    end)

    it("refuses a client that two fibers use at once", function(t)
      local db = client(t)
      local first = loop.parked(pcall, db.blpop, db, "never", 0)
      assert.matches("two fibers are using one socket", loop.raised(db.ping, db))
      assert.is_false((first:await()))
    end)
  end)

  describe("a socket", function()
    it("reads lines, counts and the rest", function(t)
      local client = connect(t, function(conn) conn:write "a\rb\r\n12345rest" end)
      assert.equal("ab", client:receive())
      assert.equal("", client:receive(0))
      assert.equal("..123", client:receive(5, ".."))
      assert.equal("45rest", client:receive "*a")
      assert.same({ nil, "closed", "" }, { client:receive "*a" })
      assert.matches("a count", loop.raised(client.receive, client, "*x"))
    end)

    it("gives what it has at a timeout, and goes on", function(t)
      local client = connect(t, support.prompted("hal", "f\n"))
      assert.equal(3, client:send("ab\ncd", 3, -3))
      assert.equal(client, socket.select({ client })[1])
      client:settimeout(0)
      assert.same({ nil, "timeout", "hal" }, { client:receive() })
      assert.equal("timeout", select(3, socket.select({ client }, nil, 0.001)))
      client:settimeout(nil)
      client:send "\n"
      assert.equal("half", client:receive("*l", "hal"))
    end)

    it("sends nothing of what timed out", function(t)
      local go, total = tw.future(), tw.future()
      local client = connect(t, function(conn)
        go:await()
        local count = 0
        for piece in function() return conn:read_some() end do
          count = count + #piece
        end
        total:resolve(count)
      end)
      local block, sent = ("x"):rep(1 << 20), 0
      client:settimeout(0.01, "t")
      while client:send(block) do
        sent = sent + #block
      end
      client:shutdown "send"
      go:resolve()
      assert.equal(sent, total:await())
    end)

    it("knows its family", function(t)
      local client <close> = assert(socket.connect("127.0.0.1", t:listen(support.prompted()).port))
      assert.equal("inet4", client:getfamily())
    end)

    it("is closed by the collector", function(t)
      local left = false
      local listener = t:listen(function(conn) left = not conn:read_line() end)
      tw.fiber(function() assert(socket.connect("127.0.0.1", listener.port)) end):await()
      wait.till("the close", function() return collectgarbage() and left end)
    end)

    it("exchanges datagrams", function(t)
      local server, client = t:own(socket.udp()), t:own(socket.udp())
      assert(server:setsockname("127.0.0.1", 0))
      assert(client:setpeername(server:getsockname()))
      local reply = loop.parked(client.receive, client)
      assert.equal(4, client:send "ping")
      server:sendto(server:receivefrom(2))
      assert.equal("pi", reply:await())
    end)

    it("says what to use for what it lacks", function()
      assert.matches("serve with tw.listen", loop.raised(socket.bind, "127.0.0.1", 0))
      local wrap = require("ssl").wrap
      local params = { mode = "client", verify = "peer", capath = "/srv/authorities" }
      assert.matches("name it in cafile", loop.raised(wrap, socket.tcp(), params))
    end)
  end)

  it("sleeps and looks names up on the loop", function()
    assert.equal("timeout", loop.raised(tw.with_timeout, 1, socket.sleep, 60).kind)
    assert.equal("127.0.0.1", (socket.dns.toip "localhost"))
  end)

  plain_it("leaves LuaSocket as it is outside a fiber", function()
    local original = socket.tcp()
    assert.equal("userdata", type(original))
    original:close()
  end)
end)
