local broadcast = require("tidewheel.websocket").broadcast
local http = require "tidewheel.http"
local loop = require "spec.support.loop"
local tw = require "tidewheel"
local websocket = require "spec.support.websocket"

local it = loop.wrap(it, { virtual = true })
local frame, read, read_close = websocket.frame, websocket.read, websocket.read_close
local TEXT, PING, PONG = websocket.TEXT, websocket.PING, websocket.PONG

local function serve(t, handler, options)
  local server = t:serve_app(http.websocket(handler, options))
  return function(target) return (websocket.open(server:connect(), target)) end
end

describe("a WebSocket's handler", function()
  it("closes it with 1000 by returning, or as it says", function(t)
    local open = serve(t, function(ws)
      ws:send(ws.request.path)
      if ws.request.path == "/own" then ws:close(4001, "enough") end
    end)
    for path, farewell in pairs { ["/"] = { 1000, "" }, ["/own"] = { 4001, "enough" } } do
      local client = open(path)
      assert.same({ TEXT, path }, { read(client) })
      assert.same(farewell, { read_close(client) })
    end
  end)

  it("closes it with 1011 by failing, and only the log says why", function(t)
    for _, handler in ipairs {
      function() error "a secret" end,
      { init = function() error "a secret" end },
    } do
      assert.same({ 1011, "" }, { read_close(serve(t, handler)()) })
    end
    assert.matches("life_spec.lua", t:expect_log "a secret")
  end)

  it("goes on past its loop however the peer leaves", function(t)
    local endings = tw.channel(3)
    local open = serve(t, function(ws)
      websocket.echo(ws)
      tw.await_sleep(10)
      endings:put {
        ws.close_code,
        loop.code(ws:send "late"),
        ws.close_code ~= 1006 and ws.close_reason,
      }
    end)
    open():write(websocket.close(4000, "bye"))
    assert.same({ 4000, "closed", "bye" }, endings:get())
    open():close()
    assert.same({ 1006, "closed", false }, endings:get())
    open():abort()
    assert.same({ 1006, "closed", false }, endings:get())
  end)

  it("gets every message, though it is slow and the peer has gone", function(t)
    local seen = tw.future()
    local client = serve(t, function(ws)
      local messages = {}
      tw.await_sleep(100000)
      for data in ws:messages() do
        messages[#messages + 1] = data
        tw.await_sleep(100000)
      end
      seen:resolve { messages, ws.close_code }
    end, { close_timeout = false })()
    client:write(frame(TEXT, "a"), frame(TEXT, "b"), frame(TEXT, "c"), websocket.close(1000))
    client:shutdown()
    assert.same({ { "a", "b", "c" }, 1000 }, seen:await())
  end)

  it("gets the messages that came before a reset", function(t)
    local lost, seen = tw.future(), tw.future()
    local client = serve(t, function(ws)
      ws:defer(function() lost:resolve() end)
      lost:await()
      local messages = {}
      for data in ws:messages() do
        messages[#messages + 1] = data
      end
      seen:resolve { messages, ws.close_code }
    end)()
    client:write(frame(TEXT, "a"), frame(TEXT, "b"), websocket.close(4000))
    client:flush()
    client:abort()
    assert.same({ { "a", "b" }, 4000 }, seen:await())
  end)

  it(
    "need not receive for pings and closes to be answered, and is cancelled in the end",
    function(t)
      local cancelled = tw.future()
      local client = serve(t, function()
        local _exit <close> = loop.on_exit(function() cancelled:resolve(tw.now()) end)
        tw.await_sleep(1e9)
      end)()
      client:write(frame(PING, "there?"), websocket.close(1001))
      assert.same({ PONG, "there?" }, { read(client) })
      assert.same({ 1001, 0 }, { read_close(client), tw.now() })
      assert.equal(10000, cancelled:await())
    end
  )

  it("loses nothing to a timeout in mid-message", function(t)
    local client = serve(t, function(ws)
      ws:send(loop.raised(tw.with_timeout, 50, ws.receive, ws).kind)
      websocket.echo(ws)
    end)()
    local message = frame(TEXT, "in two parts")
    client:write(message:sub(1, 9))
    assert.same({ TEXT, "timeout" }, { read(client) })
    client:write(message:sub(10))
    assert.same({ TEXT, "in two parts" }, { read(client) })
  end)

  it("is told of its mistakes", function(t)
    local client = serve(t, function(ws)
      assert.matches("must be UTF%-8", loop.raised(ws.send, ws, "\xff"))
      assert.matches("must be a string", loop.raised(ws.send, ws, {}))
      assert.matches("kind must be", loop.raised(ws.send, ws, "", "json"))
      assert.matches("not a close code", loop.raised(ws.close, ws, 1006))
      assert.matches("123 bytes", loop.raised(ws.close, ws, 1000, ("x"):rep(124)))
      assert.matches("125 bytes", loop.raised(ws.ping, ws, ("x"):rep(126)))
      ws:ping(("x"):rep(125))
      ws:close(1000, ("x"):rep(123))
    end)()
    assert.same({ PING, ("x"):rep(125) }, { read(client) })
    assert.same({ 1000, ("x"):rep(123) }, { read_close(client) })
  end)

  it("holds no fiber between messages if it is stepped", function(t)
    local left = tw.future()
    local open = serve(t, {
      init = function(ws)
        ws:defer(function() left:resolve(ws.close_code) end)
      end,
    }, { ping_interval = false })
    local fibers, client = tw.stats().fibers, open()
    client:write(frame(TEXT, "ignored"), frame(PING, ""))
    assert.equal(PONG, (read(client)))
    assert.equal(fibers, tw.stats().fibers)
    client:write(websocket.close(4002))
    assert.equal(4002, left:await())
  end)
end)

describe("a WebSocket's peer", function()
  it("is pinged after 30 s of silence, for as long as it answers", function(t)
    local client = serve(t, websocket.echo)()
    for _ = 1, 30 do
      local heard = tw.now()
      assert.equal(PING, (read(client)))
      assert.is_true(tw.now() - heard >= 30000 and tw.now() - heard <= 37500)
      client:write(frame(PONG, ""))
    end
    assert.equal(PING, (read(client)))
    local asked = tw.now()
    assert.is_nil((client:read_some()))
    assert.equal(30000, tw.now() - asked)
  end)

  it("is found to have gone, though behind a message that is never taken", function(t)
    local left = tw.future()
    local client = serve(t, function(ws)
      local _exit <close> = loop.on_exit(function() left:resolve(ws.close_code) end)
      tw.await_sleep(1e9)
    end)()
    client:write(frame(TEXT, "unwanted"))
    for _ = 1, 5 do
      assert.equal(PING, (read(client)))
    end
    client:close()
    assert.equal(1006, tw.with_timeout(120000, left.await, left))
  end)

  it("is pinged on time when it has longer to answer than the interval", function(t)
    local client = serve(t, websocket.echo, { ping_interval = "1s", ping_timeout = "10s" })()
    for second = 1, 3 do
      assert.same({ PING, second * 1000 }, { (read(client)), tw.now() })
      client:write(frame(PONG, ""))
    end
    assert.equal(PING, (read(client)))
    assert.same({ nil, 14000 }, { (client:read_some()), tw.now() })
  end)

  it("is pinged though its own ping came just before a message that is never taken", function(t)
    local client = serve(t, function() tw.await_sleep "40s" end)()
    client:write(frame(PING, ""), frame(TEXT, "unwanted"))
    assert.equal(PONG, (read(client)))
    assert.equal(PING, (read(client)))
    assert.equal(1000, (read_close(client)))
  end)

  it("is given 10 s to answer a close", function(t)
    local client = serve(t, function() end)()
    assert.equal(1000, (read_close(client)))
    assert.same({ "eof", 10000 }, { loop.code(client:read_some()), tw.now() })
  end)

  local SENDERS = {
    broadcast = function(members, data) broadcast(members, data, "binary") end,
    send = function(members, data)
      for member in pairs(members) do
        member:send(data, "binary")
      end
    end,
  }
  for name, publish in pairs(SENDERS) do
    it("is dropped at its cap by " .. name .. ", and delays nobody", function(t)
      local members, payload, most = {}, ("x"):rep(256 << 10), 0
      local open = serve(t, function(ws)
        members[ws] = true
        for _ in ws:messages() do
          publish(members, payload)
        end
        members[ws] = nil
      end)
      local stalled, keen, publisher = open(), open(), open()
      for _ = 1, 40 do
        publisher:write(frame(TEXT, "go"))
        assert.is_true(select(2, read(keen)) == payload)
        assert.is_true(select(2, read(publisher)) == payload)
        most = math.max(most, tw.stats().spool_bytes)
      end
      assert.is_true(most > 3 << 20 and most <= (4 << 20) + #payload, most)
      t:expect_log "too far behind"
      assert.same({ 0, 0 }, { tw.now(), tw.stats().spool_bytes })
      assert.is_nil((stalled:read(40 * #payload)))
    end)
  end

  it("holds up its own handler instead, and gets everything", function(t)
    local payload, sent = ("x"):rep(100000), 0
    local client = serve(t, function(ws)
      while sent < 100 and ws:send(payload) do
        sent = sent + 1
      end
    end, { max_spool = "1MiB" })()
    tw.await_sleep(20000)
    assert.is_true(sent < 100)
    for _ = 1, 100 do
      assert.is_true(select(2, read(client)) == payload)
    end
    assert.equal(1000, (read_close(client)))
  end)
end)
