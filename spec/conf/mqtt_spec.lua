local certs = require "spec.support.certs"
local files = require "spec.support.files"
local json = require "tidewheel.json"
local loop = require "spec.support.loop"
local ports = require "spec.support.ports"
local process = require "spec.support.process"
local redis = require "spec.support.redis"
local shared = require "tidewheel.shared"
local testing = require "tidewheel.testing"
local tw = require "tidewheel"
local wait = require "spec.support.wait"

local Mqtt = dofile "conf/mqtt/protocol.lua"

-- Packets are spelt out here, so that the broker's own frame is not its own judge.
local function packet(header, ...)
  local body, length = table.concat { ... }, ""
  local left = #body
  repeat
    length, left = length .. string.char(left & 127 | (left > 127 and 128 or 0)), left >> 7
  until left == 0
  return string.char(header) .. length .. body
end

local function text(string) return (">s2"):pack(string) end

local function hello(id, flags, keep_alive, ...)
  return packet(0x10, "\0\4MQTT\4", (">BI2"):pack(flags or 2, keep_alive or 0), text(id), ...)
end

local function message(topic, payload, header) return packet(header or 0x30, text(topic), payload) end

local WELCOME, PING, PONG = "\x20\2\0\0", "\xC0\0", "\xD0\0"

local function expect(client, bytes) assert.equal(bytes, (client:read(#bytes))) end

---The broker has dealt with all that the client sent, and has sent it nothing else.
local function settle(client)
  client:write(PING)
  expect(client, PONG)
end

local function join(client, id, ...)
  client:write(hello(id or "", ...))
  expect(client, WELCOME)
  return client
end

local function subscribe(client, filter, qos, granted)
  client:write(packet(0x82, "\0\1", text(filter), string.char(qos or 0)))
  expect(client, "\x90\3\0\1" .. string.char(granted or qos or 0))
  return client
end

local function with_broker(fn, options)
  testing.run(function(t)
    local server = t:serve(Mqtt, options)
    fn(function(...) return join(server:connect(), ...) end, server, t)
  end, { virtual = true })
end

describe("the MQTT broker", function()
  it("carries a binary payload, wherever the input is cut", function()
    local news = message("a/b", "\0\r\n\255")
    local input = hello "x" .. packet(0x82, "\0\7", text "a/+", "\0") .. news
    input = input .. packet(0xA2, "\0\8", text "a/+") .. news .. PING .. "\xE0\0"
    local output = WELCOME .. "\x90\3\0\7\0" .. news .. "\xB0\2\0\8" .. PONG
    assert.equal(output, testing.replay(Mqtt, input))
  end)

  it("matches live and retained messages by the rules of section 4.7", function()
    local topics = { "a", "a/", "a/b", "a/b/c", "ab", "/a", "/", "A", "$SYS/a", "a/$" }
    with_broker(function(connect)
      local publisher = connect()
      for filter, matches in pairs {
        ["#"] = "a a/ a/b a/b/c ab /a / A a/$",
        ["+"] = "a ab A",
        ["+/+"] = "a/ a/b /a / a/$",
        ["+/a"] = "/a",
        ["/+"] = "/a /",
        ["a"] = "a",
        ["a/#"] = "a a/ a/b a/b/c a/$",
        ["a/+"] = "a/ a/b a/$",
        ["a/+/#"] = "a/ a/b a/b/c a/$",
        ["+/b/+"] = "a/b/c",
        ["$SYS/#"] = "$SYS/a",
        ["$SYS/+"] = "$SYS/a",
      } do
        local live, wanted = subscribe(connect(), filter), {}
        settle(live)
        for _, topic in ipairs(topics) do
          publisher:write(message(topic, "x", 0x31))
        end
        for topic in matches:gmatch "%S+" do
          expect(live, message(topic, "x"))
          wanted[text(topic) .. "x"] = 0x31
        end
        settle(publisher)
        settle(live)
        local late, retained = subscribe(connect(), filter), {}
        for _ in pairs(wanted) do
          local header, length = late:read(2):byte(1, 2)
          retained[late:read(length)] = header
        end
        assert.same(wanted, retained)
        settle(late)
        live:close()
        late:close()
        for _, topic in ipairs(topics) do
          publisher:write(message(topic, "", 0x31))
        end
        settle(publisher)
      end
    end)
  end)

  it("delivers at the lower QoS, and forgets a retained message for an empty one", function()
    with_broker(function(connect)
      local low, high, publisher = subscribe(connect(), "t"), connect(), connect()
      subscribe(high, "t", 2, 1)
      publisher:write(message("t", "\0\9one", 0x3B), message("t", "two"))
      expect(publisher, "\x40\2\0\9")
      expect(low, message("t", "one") .. message("t", "two"))
      expect(high, message("t", "\0\1one", 0x32) .. message("t", "two"))
      expect(subscribe(high, "t", 1), message("t", "\0\2one", 0x33))
      publisher:write(message("t", "", 0x31))
      expect(low, message("t", ""))
      settle(subscribe(connect(), "t"))
    end)
  end)

  it("hangs up on whatever breaks the protocol", function()
    with_broker(function(_, server)
      for i, wrong in ipairs {
        hello "again",
        "\0\0",
        "\xF0\0",
        "\xC1\0",
        "\xC0\1x",
        "\x30\xFF\xFF\xFF\xFF\1",
        "\x30\xFF\xFF\xFF\x7F",
        WELCOME,
        message("", "x"),
        message("a/+", "x"),
        message("#", "x"),
        message("a\0", "x"),
        message("\xED\xA0\x80", "x"),
        message(("t"):rep(1001), "x"),
        message("t", "x", 0x38),
        message("t", "\0\0x", 0x32),
        message("t", "\0\1x", 0x34),
        message("t", "\0\1x", 0x36),
        packet(0x80, "\0\1", text "t", "\0"),
        packet(0x82, "\0\1"),
        packet(0x82, "\0\1", text "t"),
        packet(0x82, "\0\1", text "t", "\3"),
        packet(0xA2, "\0\1"),
        packet(0xA2, "\0\1", text "a#"),
      } do
        assert.equal(WELCOME, server:exchange(hello "x" .. wrong .. PING), i)
      end
      for _, filter in ipairs { "", "a#", "#/", "#/a", "##", "a+", "+a", "++", "a/\255" } do
        local wrong = packet(0x82, "\0\1", text(filter), "\0")
        assert.equal(WELCOME, server:exchange(hello "x" .. wrong .. PING), filter)
      end
    end)
  end)

  it("refuses a bad CONNECT, with a code where the standard has one", function()
    with_broker(function(_, server)
      for input, reply in pairs {
        [PING] = "",
        [hello("x", 3)] = "",
        [hello("x", 0x0A)] = "",
        [hello("x", 0x22)] = "",
        [hello("x", 0x42, 0, text "password")] = "",
        [hello("x", 0x1E, 0, text "t", text "")] = "",
        [hello("x", 0x06, 0, text "#", text "")] = "",
        [hello "\255"] = "",
        [hello("x"):gsub("MQTT", "HTTP")] = "",
        [hello("", 0)] = "\x20\2\0\2",
        [hello("x"):gsub("MQTT\4", "MQTT\5")] = "\x20\2\0\1",
        [hello("x", 0)] = WELCOME .. PONG,
      } do
        assert.equal(reply, server:exchange(input .. PING), input)
      end
    end)
  end)

  it(
    "publishes a will after half as long again as the keep-alive, but not on DISCONNECT",
    function()
      with_broker(function(connect)
        local watcher = subscribe(connect(), "gone")
        connect("polite", 6, 10, text "gone", text "polite"):write "\xE0\0"
        local quiet = connect("quiet", 6, 10, text "gone", text "quiet")
        subscribe(quiet, "chatter")
        tw.await_sleep "14s"
        settle(quiet)
        tw.await_sleep "14s"
        watcher:write(message("chatter", "what the broker sends is no sign of life"))
        expect(watcher, message("gone", "quiet"))
        assert.equal(29000, tw.now())
        tw.await_sleep "24h"
        settle(watcher)
      end)
    end
  )

  it("keeps only the last of the clients that share an identifier", function()
    with_broker(function(connect)
      local nameless, first, second = connect(), connect "twin", connect "twin"
      assert.is_nil((first:read(1)))
      connect()
      settle(second)
      settle(nameless)
    end)
  end)

  it("limits a client's filters, and drops one that stops reading", function()
    with_broker(function(connect)
      local stalled, keen = subscribe(connect(), "t"), subscribe(connect(), "t")
      subscribe(keen, "u", 0, 0x80)
      subscribe(keen, "t")
      subscribe(connect(), ("t"):rep(1001), 0, 0x80)
      local publisher, large = connect(), message("t", ("x"):rep(900000))
      for _ = 1, 8 do
        publisher:write(large)
        assert.is_true(keen:read(#large) == large)
      end
      assert.is_nil((stalled:read(8 * #large)))
    end, { limits = { max_filters = 1, max_spool = "2MiB" } })
  end)

  it("sends more retained messages than a client's spool holds", function()
    with_broker(function(connect)
      local publisher, large = connect(), ("x"):rep(500000)
      for i = 10, 19 do
        publisher:write(message("t/" .. i, large, 0x31))
      end
      settle(publisher)
      local late = subscribe(connect(), "t/+")
      tw.await_sleep "1s"
      assert(late:read(10 * #message("t/10", large)))
      settle(late)
    end, { limits = { max_spool = "1MiB" } })
  end)

  it("uses an identifier again only once it is acknowledged", function()
    with_broker(function(connect)
      local client, publisher = subscribe(connect(), "t", 1), connect()
      local news = message("t", "\0\1", 0x32)
      publisher:write(news:rep(0xFFFF))
      assert(publisher:read(4 * 0xFFFF))
      assert.equal(message("t", "\xFF\xFF", 0x32), client:read(#news * 0xFFFF):sub(-#news))
      client:write "\x40\2\0\1"
      settle(client)
      publisher:write(news)
      expect(client, news)
      publisher:write(news)
      assert.is_nil((client:read(1)))
    end)
  end)

  it("ends the sessions at QoS 1 when messages from other workers are lost", function()
    with_broker(function(connect, _, t)
      local low, high = subscribe(connect(), "t"), subscribe(connect(), "t", 1)
      for _ = 1, 10 do -- more than the workers' ring holds, with no turn for its reader
        shared.publish("elsewhere", ("x"):rep(1000000))
      end
      tw.await_sleep(1)
      shared.publish("mqtt", { header = 0x30, topic = "t", payload = "after" })
      expect(low, message("t", "after"))
      assert.is_nil((high:read(1)))
      t:expect_log "were lost"
    end)
  end)
end)

-- Chromium's virtual time waits for a fetch, but not for a WebSocket.
local LINGER = [[<script>
const linger = () => document.querySelector("li") || fetch("/").then((r) => r.text()).then(linger)
linger()
</script>]]

---conf/mqtt.lua on free ports, with `changes` to its text.
local function deploy(t, changes)
  local identity = certs.server()
  local config =
    files.read("conf/mqtt.lua"):gsub('1883"', ports.free() .. '"'):gsub(':8[08]83"', ':0"')
  config = config:gsub("workers = 2,", '%0 control = "control",')
  for old, new in pairs(changes or {}) do
    config = config:gsub(old, new)
  end
  return t:server {
    ["config.lua"] = config,
    ["demo/certificate.lua"] = ("return { cert = %q, key = %q }"):format(
      identity.cert,
      identity.key
    ),
    ["mqtt/protocol.lua"] = files.read "conf/mqtt/protocol.lua",
    ["mqtt/web.lua"] = files.read "conf/mqtt/web.lua",
    ["mqtt/feed.html"] = files.read "conf/mqtt/feed.html" .. LINGER,
    users = "ann:" .. process.output { "openssl", "passwd", "-6", "moon" },
  }
end

local function pub(listener, ...)
  return process.run { "mosquitto_pub", "-h", "127.0.0.1", "-p", listener.port, "-q", 1, ... }
end

---Starts mosquitto_sub, and waits until it is subscribed.
local function sub(t, listener, ...)
  local child = t:own(process.start {
    "stdbuf",
    "-oL",
    "mosquitto_sub",
    "-h",
    "127.0.0.1",
    "-p",
    listener.port,
    "-d",
    "-F",
    "> %t %q %r %p",
    ...,
  })
  wait.till("a subscription", function() return child:stdout():find "Subscribed" end)
  return child
end

local function heard(child)
  assert.equal(0, child:wait())
  local lines = {}
  for line in child:stdout():gmatch "\n> ([^\n]*)" do
    lines[#lines + 1] = line
  end
  return lines
end

---Returns once only new workers accept, so that later clients meet none of the earlier ones.
local function reload(server)
  local control = server.folder.path .. "/control"
  process.output { process.TIDEWHEEL, "reload", control }
  wait.till("the old workers to drain", function()
    local serving = 0
    for _, worker in
      ipairs(json.decode(process.output { process.TIDEWHEEL, "status", control, "--json" }).workers)
    do
      if worker.state == "serving" then serving = serving + 1 end
    end
    return serving == 2
  end)
end

describe("conf/mqtt.lua", function()
  local it = loop.wrap(it)

  local function spans_workers(t, server)
    assert.equal(0, pub(server[1], "-t", "tides/bar", "-m", "low", "-r").status)
    local old = sub(t, server[1], "-t", "tides/#", "-q", 1, "-C", 3)
    local first = join(t:connect(server[1]), "twin", 6, 0, text "tides/will", text "replaced")
    reload(server)
    assert.equal(0, pub(server[1], "-t", "tides/quay", "-m", "high").status)
    local second = join(t:connect(server[1]), "twin")
    assert.equal("", first:read_all())
    assert.same(
      { "tides/bar 1 1 low", "tides/quay 1 0 high", "tides/will 0 0 replaced" },
      heard(old)
    )
    assert.same({ "tides/bar 0 1 low" }, heard(sub(t, server[1], "-t", "+/bar", "-C", 1)))
    settle(second)
  end

  it(
    "delivers, retains and takes over identifiers across workers and a reload",
    function(t) spans_workers(t, deploy(t)) end
  )

  it("does the same through Redis", function(t)
    local store = t:own(redis.start())
    spans_workers(t, deploy(t, { ["workers = 2,"] = ('%%0 shared = "%s",'):format(store.url) }))
  end)

  it("checks passwords, over TLS too, and publishes a killed client's will", function(t)
    local server = deploy(t, { ["passwords = nil"] = 'passwords = "users"' })
    local function as_ann(...) return "--cafile", certs.ca(), "-u", "ann", "-P", "moon", ... end
    assert.matches("not authorised", pub(server[1], "-t", "t", "-n").stderr)
    assert.matches(
      "not authorised",
      pub(server[1], "-t", "t", "-n", "-u", "ann", "-P", "sun").stderr
    )
    local stranger = t:connect(server[1])
    stranger:write(hello("x", 0xC2, 0, text "ann", text "moon\0more"))
    assert.equal("\x20\2\0\5", stranger:read_all())
    local watcher = sub(t, server[2], as_ann("-t", "gone", "-q", 1, "-C", 1))
    sub(
      t,
      server[2],
      as_ann("-t", "t", "--will-topic", "gone", "--will-payload", "bye", "--will-qos", 2)
    ):close()
    assert.same({ "gone 1 0 bye" }, heard(watcher))
  end)

  it("shows a topic in Chromium, as text", function(t)
    local server, payload = deploy(t), "<b>high</b>" .. ("!"):rep(200)
    pub(server[1], "-t", "tides/quay", "-m", payload, "-r")
    local page = process.chromium("http://" .. server[3].address .. "/#tides/#")
    assert.matches("<li>tides/quay &lt;b&gt;high&lt;/b&gt;!+</li>", page)
  end)
end)
