local certs = require "spec.support.certs"
local loop = require "spec.support.loop"
local ports = require "spec.support.ports"
local redis = require "spec.support.redis"
local support = require "spec.compat.support"
local tw = require "tidewheel"
local wait = require "spec.support.wait"

local plain_it, it = it, loop.wrap(it)

describe("with the ngx adapter", function()
  local undo, ngx
  lazy_setup(function()
    undo = support.install "tidewheel.compat.ngx"
    ngx = require "tidewheel.compat.ngx"
  end)
  lazy_teardown(function() undo() end)

  describe("lua-nginx-redis", function()
    local server
    lazy_setup(function() server = redis.start() end)
    lazy_teardown(function() server:close() end)

    local function client(t)
      local db = t:own(require("nginx.redis"):new())
      assert(db:connect(server.address:match "(.*):(.*)"))
      return db
    end

    it("pipelines, and gives ngx.null for a missing key", function(t)
      local db, long = client(t), ("tide\r\n"):rep(100000)
      db:init_pipeline()
      db:set("long", long)
      db:get "long"
      db:get "missing"
      assert.same({ "OK", long, ngx.null }, db:commit_pipeline())
    end)

    it("goes on listening after a timeout, while another fiber publishes", function(t)
      local listener = client(t)
      assert(listener:subscribe "news")
      listener:set_timeout(1)
      assert.same({ nil, "timeout" }, { listener:read_reply() })
      listener:set_timeout(0)
      local heard = loop.parked(listener.read_reply, listener)
      assert.equal(1, client(t):publish("news", "flood"))
      assert.same({ "message", "news", "flood" }, heard:await())
    end)

    it("reuses a pooled connection, but none that was cancelled", function(t)
      local first = client(t)
      local id = first:client "id"
      assert.equal(1, first:set_keepalive())
      local second = client(t)
      assert.same({ 1, id }, { second:get_reused_times(), (second:client "id") })
      assert.equal("timeout", loop.raised(tw.with_timeout, 5, second.blpop, second, "k", 0).kind)
      second:set_keepalive()
      assert.equal(0, client(t):get_reused_times())
    end)
  end)

  describe("lua-nginx-memcached", function()
    local port, server
    lazy_setup(function()
      port = ports.free()
      local user = require("spec.support.process").output({ "id", "-un" }):match "%S+"
      server = support.start(port, { "memcached", "-u", user, "-l", "127.0.0.1", "-p", port })
    end)
    lazy_teardown(function() server:close() end)

    it("stores under a key that needs escaping", function(t)
      local cache = t:own(require("nginx.memcached"):new())
      assert(cache:connect("127.0.0.1", port))
      assert(cache:set("high water+é", "a\r\nb", 0, 7))
      assert.same({ ["high water+é"] = { "a\r\nb", "7" } }, cache:get { "high water+é", "other" })
      assert(cache:set("count", 41))
      assert.equal("42", cache:incr("count", 1))
    end)
  end)

  describe("lua-nginx-dns", function()
    local port, server
    lazy_setup(function()
      port = ports.free()
      server = support.start(port, {
        "/usr/sbin/dnsmasq",
        "--no-daemon",
        "--conf-file=/dev/null",
        "--no-resolv",
        "--no-hosts",
        "--bind-interfaces",
        "--listen-address=127.0.0.1",
        "--port=" .. port,
        "--host-record=tide.test,192.0.2.7,2001:db8::7",
      })
    end)
    lazy_teardown(function() server:close() end)

    it("asks over UDP and TCP", function()
      local resolver = require "nginx.dns.resolver"
      local dns = assert(resolver:new { nameservers = { { "127.0.0.1", port } } })
      assert.equal("192.0.2.7", assert(dns:query "tide.test")[1].address)
      local address = assert(dns:tcp_query("tide.test", { qtype = dns.TYPE_AAAA }))[1].address
      assert.equal("2001:db8::7", resolver.compress_ipv6_addr(address))
      assert.equal("tide.test", assert(dns:reverse_query "192.0.2.7")[1].ptrdname)
      dns.socks[1]:close()
    end)
  end)

  describe("a cosocket", function()
    local function connect(t, listener, options)
      return t:own(ngx.socket.connect("127.0.0.1", listener.port, options))
    end

    it("reads up to a mark, whole or in pieces, wherever the input is split", function(t)
      local input = "one--ab-two--abthree--abrest"
      for cut = 1, #input - 1 do
        local client = connect(
          t,
          t:listen(function(conn)
            conn:write(input:sub(1, cut))
            conn:flush()
            tw.await_sleep(1)
            conn:write(input:sub(cut + 1))
          end)
        )
        assert.equal("one--ab", client:receiveuntil("--ab", { inclusive = true })())
        local read = client:receiveuntil "--ab"
        assert.equal("-two", read())
        assert.same({ "thr", "ee" }, { read(3), read(3), (read(3)) })
        assert.same({ nil, "closed", "rest" }, { read() })
        assert.same({ nil, "closed" }, { client:send "x" })
      end
    end)

    it("sends nested lists, and reads what has come", function(t)
      local client = connect(t, t:listen(function(conn) conn:write(conn:read_line()) end))
      assert.equal(5, client:send { "a", { 1, { "bc" } }, "\n" })
      assert.equal("a1", client:receiveany(2))
      assert.equal("bc", client:receive "*a")
    end)

    it("is not pooled with unread input, or past the pool's size", function(t)
      local listener = t:listen(support.prompted "a\nb\n")
      local client = connect(t, listener)
      client:send "\n"
      client:receive()
      assert.equal("unread data in buffer", select(2, client:setkeepalive()))

      local first, second = connect(t, listener), connect(t, listener)
      first:setkeepalive(0, 1)
      second:setkeepalive(0, 1)
      assert.equal(0, connect(t, listener, { pool = "other" }):getreusedtimes())
      assert.equal(1, connect(t, listener):getreusedtimes())
      client = connect(t, listener)
      assert.equal(0, client:getreusedtimes())
    end)

    it("is closed once it has been in the pool for its time", function(t)
      local left = tw.event()
      local listener = t:listen(function(conn)
        conn:defer(function() left:send() end)
        conn:read_line()
      end)
      connect(t, listener):setkeepalive(1)
      left:wait()
      assert.equal(0, connect(t, listener):getreusedtimes())
    end)

    it("does not reuse a connection that the server has closed", function(t)
      local listener = t:listen(function(conn) conn:read_line() end)
      local client = connect(t, listener)
      client:send "\n"
      client:setkeepalive()
      wait.till("a new connection", function()
        client = connect(t, listener)
        return client:getreusedtimes() == 0 or not client:setkeepalive()
      end)
    end)

    it("verifies TLS, also for a connection from the pool", function(t)
      local listener = t:listen(support.prompted "hello\n", { tls = certs.server() })
      assert.matches("certificate", select(2, connect(t, listener):sslhandshake(nil, nil, true)))
      ngx.socket.trusted_certificate = certs.ca()
      local client = connect(t, listener)
      assert(client:sslhandshake(nil, "localhost", true))
      client:send "\n"
      assert.equal("hello", client:receive())

      client = connect(t, listener)
      assert(client:sslhandshake())
      client:setkeepalive()
      local _, problem = connect(t, listener):sslhandshake(nil, "localhost", true)
      assert.matches("not verified", problem)
    end)
  end)

  plain_it("has regular expressions", function()
    local re = ngx.re
    assert.same(
      { [0] = "B1", "B", false, "1", n = "1" },
      re.match("aB1", [[(b)(x)?(?<n>\d)]], "ijo")
    )
    assert.same({ 3, 3 }, { re.find("ab1", [[b(\d)]], "", nil, 1) })
    assert.same({ "a[1}$0]b2", 1 }, { re.sub("a1b2", [[(\d)]], "[$1}$$0]") })
    assert.same({ "-é-b-", 3 }, { re.gsub("éb", "x*", "-", "u") })
    assert.same({ "A1B", 2 }, { re.gsub("a1b", "[a-z]", function(m) return m[0]:upper() end) })
    local context, each = { pos = 2 }, re.gmatch("1,2", [[\d]])
    assert.same({ "2", 4 }, { re.match("1,2", [[\d]], "", context)[0], context.pos })
    assert.same({ "1", "2" }, { each()[0], each()[0], (each()) })
    assert.matches("failed", select(2, re.match("", "(")))
  end)

  plain_it("has the helpers for text", function()
    assert.equal("a%20b%2F~(*)", ngx.escape_uri "a b/~(*)")
    assert.equal("a b+%zz", ngx.unescape_uri "a+b%2B%zz")
    local args = { a = { "1", "&" }, flag = true }
    assert.same(args, ngx.decode_args(ngx.encode_args(args)))
    assert.same({ "YQ", "a" }, { ngx.encode_base64("a", true), ngx.decode_base64 "YQ" })
    assert.equal("900150983cd24fb0d6963f7d28e17f72", ngx.md5 "abc")
    assert.equal(0xcbf43926, ngx.crc32_short "123456789")
    assert.equal([['a\'\n\\']], ngx.quote_sql_str "a'\n\\")
    local sha1 = require("resty.sha1"):new()
    assert(sha1:update "a" and sha1:update "bc")
    assert.equal(ngx.sha1_bin "abc", sha1:final())
    local before, now, after = os.time(), ngx.now(), os.time()
    assert.is_true(before <= now and now < after + 1)
  end)

  plain_it(
    "has the constants that libraries compare with",
    function()
      assert.same(
        { 0, -1, 200, 507 },
        { ngx.OK, ngx.ERROR, ngx.HTTP_OK, ngx.HTTP_INSUFFICIENT_STORAGE }
      )
    end
  )

  plain_it("says what to use for what it lacks", function()
    assert.matches("ngx.timer.at is not .* tw.fiber", loop.raised(ngx.timer.at, 0, print))
    assert.matches("tidewheel.shared", loop.raised(function() return ngx.shared.cache end))
    assert.matches("return a reply", loop.raised(ngx.say, "hello"))
  end)
end)
