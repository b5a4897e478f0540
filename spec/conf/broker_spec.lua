local certs = require "spec.support.certs"
local files = require "spec.support.files"
local http = require "tidewheel.http"
local loop = require "spec.support.loop"
local process = require "spec.support.process"
local testing = require "tidewheel.testing"
local tw = require "tidewheel"
local upstream = require "spec.support.upstream"
local wait = require "spec.support.wait"
local websocket = require "tidewheel.websocket"

local Broker = dofile "conf/broker/protocol.lua"
local tokens, web = dofile "conf/broker/tokens.lua", dofile "conf/broker/web.lua"

-- Chromium's virtual time waits for a fetch, but not for a WebSocket.
local LINGER = [[<script>
const linger = () => document.querySelector("li") || fetch("/").then((r) => r.text()).then(linger)
linger()
</script>]]

local function token_service(req) return http.json { active = req:form().token == "moon" } end

local function ask(client, ...)
  client:write(...)
  client:write "\r\n"
  return client:read_line()
end

local function publish(client, topic, payload)
  assert.equal("OK", ask(client, "PUB ", topic, " ", #payload, "\r\n", payload))
end

local function subscriber(server, topic)
  local client = server:connect()
  assert.equal("OK", ask(client, "SUB ", topic))
  return client
end

local function next_message(client)
  local topic, length = client:read_line():match "^MSG (%S+) (%d+)$"
  return { topic, client:read(tonumber(length) + 2):sub(1, -3) }
end

local function with_broker(fn, options)
  testing.run(function(t) fn(t:serve(Broker, options), t) end, { virtual = true })
end

describe("the broker", function()
  it("carries a binary payload, wherever the input is cut", function()
    local input = "SUB tide\r\nPUB tide 4\r\n\0\r\n\255\r\nUNSUB tide\r\npub tide 0\r\n\r\n"
    assert.equal(
      "OK\r\nMSG tide 4\r\n\0\r\n\255\r\nOK\r\nOK\r\nOK\r\n",
      testing.replay(Broker, input)
    )
  end)

  it("fans out to the subscribers of a topic, and to no others", function()
    with_broker(function(server)
      local first, second = subscriber(server, "tide"), subscriber(server, "tide")
      local other, publisher = subscriber(server, "wind"), server:connect()
      publish(publisher, "tide", "high")
      publish(publisher, "wind", "west")
      assert.same({ "tide", "high" }, next_message(first))
      assert.same({ "tide", "high" }, next_message(second))
      assert.same({ "wind", "west" }, next_message(other))
    end)
  end)

  it("refuses bad commands, and hangs up where it would lose its place", function()
    with_broker(function(server)
      for input, reply in pairs {
        ["HELP\r\nSUB a\r\n"] = "ERR unknown command\r\nOK\r\n",
        ["SUB a b\r\nUNSUB a\r\n"] = "ERR usage: SUB topic\r\nERR not subscribed\r\n",
        ["SUB a\r\nSUB a\r\nSUB b\r\n"] = "OK\r\nOK\r\nERR too many topics\r\n",
        ["STARTTLS\r\n"] = "ERR TLS is not on offer\r\n",
        ["PUB a -1\r\nSUB a\r\n"] = "ERR usage: PUB topic length\r\n",
        ["PUB a 99999999999999999999\r\nSUB a\r\n"] = "ERR payload too large\r\n",
        ["PUB a 1\r\nxy\r\nSUB a\r\n"] = "ERR payload does not match its length\r\n",
        ["PUB a 9\r\nshort"] = "ERR payload does not match its length\r\n",
        [("x"):rep(300) .. "\r\nSUB a\r\n"] = "ERR line too long\r\n",
      } do
        assert.equal(reply, server:exchange(input))
      end
    end, { limits = { max_topics = 1 } })
  end)

  it("drops a publisher that trickles its payload", function()
    with_broker(function(server)
      local client = server:connect()
      client:write "PUB tide 100\r\n"
      client:spawn(function()
        while client:write "x" do
          tw.await_sleep(900)
        end
      end)
      assert.is_nil((client:read_line()))
      assert.equal(10000, tw.now())
    end)
  end)

  it("drops a subscriber that stops reading, while the others stay current", function()
    with_broker(function(server)
      local stalled, keen = subscriber(server, "tide"), subscriber(server, "tide")
      local publisher, payload = server:connect(), ("x"):rep(256 << 10)
      for _ = 1, 40 do
        publish(publisher, "tide", payload)
        assert.is_true(next_message(keen)[2] == payload)
      end
      assert.same({ 0, 0 }, { tw.now(), tw.stats().spool_bytes })
      assert.is_nil((stalled:read(40 * #payload)))
    end)
  end)

  it("sends heartbeats, which keep a quiet subscriber connected", function()
    with_broker(function(server)
      local client = subscriber(server, "tide")
      for beat = 1, 30 do
        assert.same({ "PING", beat * 30000 }, { client:read_line(), tw.now() })
      end
    end)
  end)

  it("forgets a topic when its last subscriber leaves", function()
    local Watched, topics = tw.protocol("watched", Broker), nil
    function Watched:init() topics = self.subscribers end
    testing.with_client(Watched, function(client)
      ask(client, "SUB tide")
      assert.equal("tide", (next(topics)))
      client:close()
      tw.await_sleep(1)
      assert.is_nil(next(topics))
    end, { virtual = true })
  end)

  it("upgrades to TLS in place, before any subscription", function()
    with_broker(function(server)
      assert.matches("before SUB", ask(subscriber(server, "wind"), "STARTTLS"))
      local client = server:connect()
      assert.equal("OK", ask(client, "STARTTLS"))
      assert(client:start_tls { verify = false, host = "localhost" })
      assert.equal("OK", ask(client, "SUB tide"))
      publish(server:connect(), "tide", "secret")
      assert.same({ "tide", "secret" }, next_message(client))
    end, { starttls = certs.server() })
  end)

  it("reports a typo with its file and line, and ends only that connection", function()
    local source =
      files.read("conf/broker/protocol.lua"):gsub("conn.topic_count %- 1", "conn.count - 1")
    testing.run(function(t)
      local server = t:serve(load(source, "@typo.lua")())
      local unlucky, other = subscriber(server, "tide"), server:connect()
      assert.is_nil((ask(unlucky, "UNSUB tide")))
      assert.matches("stack traceback", t:expect_log "typo.lua:%d+: .*field 'count'")
      publish(other, "wind", "west")
    end)
  end)

  it("asks a service over HTTPS about tokens, which it takes only under TLS", function()
    loop.run(function(t)
      local url = upstream.app(t, token_service, { tls = certs.server() })
      local function answers(check_token, ...)
        local client = t:serve(Broker, { check_token = check_token, starttls = certs.server() })
        assert.matches("^ERR STARTTLS", client:ask "AUTH moon")
        assert.equal("OK", client:ask "STARTTLS")
        assert(client:start_tls())
        client:write(table.concat({ ... }, "\r\n"), "\r\n")
        return { client:read_line(), client:read_line() }
      end
      local trusting = tokens(url, { ca = certs.ca() })
      assert.same({ "OK", "OK" }, answers(trusting, "AUTH moon", "SUB tide"))
      assert.same({ "ERR bad token" }, answers(trusting, "AUTH sun", "SUB tide"))
      assert.same({ "ERR bad token" }, answers(trusting, "AUTH \255", "SUB tide"))
      assert.same({ "ERR AUTH must come first" }, answers(trusting, "PUB tide 0", ""))
      local unchecked = { "ERR tokens cannot be checked now", "ERR AUTH must come first" }
      assert.same(unchecked, answers(tokens(url), "AUTH moon", "SUB tide"))
    end)
  end)

  it("wants a token for its feed too, and forgets a browser that leaves", function()
    loop.run(function(t)
      local subscribers = {}
      local url = upstream.app(t, web(subscribers, tokens(upstream.app(t, token_service))))
      local function follow(token)
        local ws = t:own(websocket.connect(url .. "/feed/tide"))
        ws:send(token)
        return ws:receive() or ws.close_code, ws
      end
      assert.equal(1008, (follow "sun"))
      assert.is_nil(next(subscribers))
      local greeting, ws = follow "moon"
      assert.same({ "OK", "tide" }, { greeting, (next(subscribers)) })
      ws:close()
      wait.till("the topic to go", function() return not next(subscribers) end)
    end)
  end)

  it("is served from its configuration, and shows a topic in Chromium as text", function()
    loop.run(function(t)
      local site = { ["config.lua"] = files.read("conf/broker.lua"):gsub(":422%d", ":0") }
      for _, name in ipairs { "protocol.lua", "web.lua", "feed.html" } do
        site["broker/" .. name] = files.read("conf/broker/" .. name)
      end
      site["broker/feed.html"] = site["broker/feed.html"] .. LINGER
      local server = t:server(site)
      local client, page = t:connect(server[1]), nil
      local publisher = tw.fiber(function()
        while not page do
          publish(client, "tide", "<b>high</b>")
          tw.await_sleep(20)
        end
      end)
      page = process.chromium("http://" .. server[2].address .. "/#tide")
      publisher:await()
      assert.matches("<li>&lt;b&gt;high&lt;/b&gt;</li>", page)
    end)
  end)
end)
