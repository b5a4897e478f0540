local bytes = require "spec.support.bytes"
local certs = require "spec.support.certs"
local frames = require "spec.support.websocket"
local handshake = require "tidewheel.websocket.handshake"
local http = require "tidewheel.http"
local loop = require "spec.support.loop"
local process = require "spec.support.process"
local tw = require "tidewheel"
local wait = require "spec.support.wait"
local websocket = require "tidewheel.websocket"

local it = loop.wrap(it)

local function serve(t, app, options) return t:own(http.listen("127.0.0.1:0", app, options)).address end

---A server that accepts with `changes` to its headers, and then sends `output`.
local function scripted(t, changes, output)
  return "ws://"
    .. serve(t, function(req)
      local headers = { connection = "upgrade", upgrade = "websocket" }
      headers["sec-websocket-accept"] = handshake.accept(req:header "sec-websocket-key")
      for name, value in pairs(changes) do
        headers[name] = value
      end
      return 101, headers, function(conn) return conn:write(output or "") and conn:read_some() end
    end)
end

local PYTHON_SERVER = [=[
import asyncio, websockets
async def echo(ws, *_):
    agreed = ws.extensions if hasattr(ws, "extensions") else ws.protocol.extensions
    await ws.send(",".join(extension.name for extension in agreed))
    await (await ws.ping())
    async for message in ws:
        await ws.send([message[:1], message[1:]])
async def main():
    async with websockets.serve(echo, "127.0.0.1", 0, subprotocols=["v1"]) as server:
        print(list(server.sockets)[0].getsockname()[1], flush=True)
        await asyncio.Future()
asyncio.run(main())
]=]

describe("the WebSocket client", function()
  it("talks to Python's websockets", function(t)
    local python = t:own(process.start { "/usr/bin/python3", "-c", PYTHON_SERVER })
    local port = wait.till("its port", function() return python:stdout():match "(%d+)\n" end)
    local ws <close> =
      assert(websocket.connect("ws://127.0.0.1:" .. port, { protocols = { "v2", "v1" } }))
    assert.same({ "v1", "permessage-deflate", "text" }, { ws.protocol, ws:receive() })
    for data, kind in pairs { [("🌊 ebb "):rep(9000)] = "text", [bytes.noise(70000)] = "binary" } do
      ws:send(data, kind)
      assert.same({ data, kind }, { ws:receive() })
    end
    ws:close(4000)
    assert.same({ "closed", 4000 }, { loop.code(ws:receive()), ws.close_code })
  end)

  it("verifies a wss server, and sends its headers", function(t)
    local app = http.websocket(function(ws) ws:send(ws.request:header "authorization") end)
    local url = "wss://" .. serve(t, app, { tls = certs.server() })
    assert.equal("tls", loop.code(websocket.connect(url)))
    local options = { tls = { ca = certs.ca() }, headers = { Authorization = "Bearer moon" } }
    local ws <close> = assert(websocket.connect(url, options))
    assert.equal("Bearer moon", (ws:receive()))
  end)

  it("sends in one fiber while it receives in another, far past the cap", function(t)
    local url = "ws://" .. serve(t, http.websocket(frames.echo, { max_spool = "100KiB" }))
    local ws <close> = assert(websocket.connect(url, { max_spool = "100KiB" }))
    local payload = bytes.noise(100000)
    tw.fiber(function()
      for i = 1, 200 do
        assert(ws:send(i .. payload, "binary"))
      end
    end)
    for i = 1, 200 do
      assert.is_true(ws:receive() == i .. payload)
    end
  end)

  it("gives a refusal's response", function(t)
    local url = "ws://" .. serve(t, function() return http.status(401, "who?") end)
    local _, message, code, response = websocket.connect(url)
    assert.matches("401", message)
    assert.same({ "denied", "who?\n" }, { code, response.body })
  end)

  it("refuses an answer that does not fit what it asked", function(t)
    for _, changes in ipairs {
      { ["sec-websocket-accept"] = frames.ACCEPT },
      { upgrade = "other" },
      { ["sec-websocket-protocol"] = "unasked" },
      { ["sec-websocket-extensions"] = "x-unasked" },
      { ["sec-websocket-extensions"] = "permessage-deflate" },
    } do
      assert.equal("bad_reply", loop.code(websocket.connect(scripted(t, changes))))
    end
  end)

  it("agrees to a smaller window, if the server names its size", function(t)
    local function connect(parameter)
      local answer = handshake.DEFLATE .. "; " .. parameter
      return websocket.connect(scripted(t, { ["sec-websocket-extensions"] = answer }))
    end
    local ws <close> = assert(connect "client_max_window_bits=9")
    assert.equal(9, ws["tw.window_bits"])
    assert.equal("bad_reply", loop.code(connect "client_max_window_bits"))
  end)

  it("reads what came with the handshake, and fails a masked frame", function(t)
    local output = frames.unmasked(frames.TEXT, "early") .. frames.frame(frames.TEXT, "masked")
    local ws <close> = assert(websocket.connect(scripted(t, {}, output)))
    assert.equal("early", (ws:receive()))
    assert.same({ "closed", 1002 }, { loop.code(ws:receive()), ws.close_code })
  end)
end)
