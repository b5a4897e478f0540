local loop = require "spec.support.loop"
local socket = require "socket"
local tw = require "tidewheel"
local wait = require "spec.support.wait"

local it, code, raised = loop.wrap(it), loop.code, loop.raised
local ANY = "127.0.0.1:0"

local function echo(self, data, peer) self:send(data, peer) end

local function client_of(t, server) return t:own(tw.udp(ANY, nil, { peer = server.address })) end

describe("tw.udp", function()
  it("answers another library's socket", function(t)
    local server, client = t:own(tw.udp(ANY, echo)), t:own(socket.udp())
    assert(client:sendto("ping", "127.0.0.1", server.port))
    assert.equal(1, tw.await_read(client))
    assert.equal("ping", client:receive())
    wait.assert_idle()
  end)

  it("keeps datagrams whole, from empty to the largest", function(t)
    local server = t:own(tw.udp(ANY, echo))
    local client = client_of(t, server)
    for _, size in ipairs { 0, 1, 65507 } do
      assert(client:send(("x"):rep(size)))
      assert.same({ ("x"):rep(size), server.address }, { client:receive() })
    end
    assert.equal("too_long", code(client:send(("x"):rep(65508))))
  end)

  it("tells its peers apart, and takes names", function(t)
    local server = t:own(tw.udp "localhost:0")
    local first, second = t:own(tw.udp(ANY)), t:own(tw.udp(ANY))
    assert(first:send("1", "localhost:" .. server.port))
    assert(second:send("2", server.address))
    assert.same({ "1", first.address }, { server:receive() })
    assert.same({ "2", second.address }, { server:receive() })
    assert(server:send("to the earlier one", first.address))
    assert.equal("to the earlier one", (first:receive()))
  end)

  it("serves a class in order, though its steps wait or fail", function(t)
    local Counter = {}
    function Counter:init() self.count = 0 end
    function Counter:event_step(data, peer)
      if data == "bad" then error "a bad datagram" end
      tw.await_sleep(1)
      self.count = self.count + 1
      self:send(self.count .. data, peer)
    end
    local client = client_of(t, t:own(tw.udp(ANY, Counter)))
    for _, data in ipairs { "a", "bad", "b" } do
      client:send(data)
    end
    assert.same({ "1a", "2b" }, { client:receive(), (client:receive()) })
    t:expect_log "a bad datagram"
  end)

  it("steps without a datagram after a requeue", function(t)
    local steps = tw.channel(1)
    t:own(tw.udp(ANY, function(_, data) steps:put { data } end)):requeue()
    assert.same({}, steps:get())
  end)

  it("lets timers fire during a flood", function(t)
    local server = t:own(tw.udp(ANY, echo))
    server:send("round and round", server.address)
    local passive = t:own(tw.udp(ANY))
    local failure = raised(tw.with_timeout, 20, function()
      while passive:send("again", passive.address) do
        passive:receive()
      end
    end)
    assert.equal("timeout", failure.kind)
  end)

  it("reports that its peer is not there", function(t)
    local server = assert(tw.udp(ANY))
    local client = client_of(t, server)
    server:close()
    client:send "anyone?"
    assert.equal("refused", code(client:receive()))
  end)

  it("loses nothing to a timeout, and wakes its reader on close", function(t)
    local server = t:own(tw.udp(ANY))
    assert.equal("receive", raised(tw.with_timeout, 5, server.receive, server).wait)
    assert.same({ -1, "timeout" }, { tw.await_read(server, 1) })
    server:send("late", server.address)
    assert.equal("late", (server:receive()))
    tw.fiber(server.close, server)
    assert.equal("closed", code(server:receive()))
    assert.equal("closed", code(server:send("x", server.address)))
  end)

  it("refuses a taken port and malformed addresses", function(t)
    local server = t:own(tw.udp(ANY))
    assert.equal("in_use", code(tw.udp(server.address)))
    assert.equal("bad_address", code(tw.udp "127.0.0.1"))
    assert.equal("bad_address", code(server:send("x", "127.0.0.1:99999")))
    assert.equal("bad_address", code(server:send "x"))
  end)
end)
