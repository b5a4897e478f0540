-- The server, through real clients.
local certs = require "spec.support.certs"
local daemon = require "spec.support.daemon"
local frames = require "spec.support.websocket"
local http = require "tidewheel.http"
local loop = require "spec.support.loop"
local process = require "spec.support.process"
local tw = require "tidewheel"
local websocket = require "tidewheel.websocket"

local it, long = loop.wrap(it), loop.wrap(it, { long = true })

local PYTHON_CLIENT = [=[
import asyncio, os, sys, websockets
async def main():
    async with websockets.connect(sys.argv[1]) as ws:
        agreed = ws.extensions if hasattr(ws, "extensions") else ws.protocol.extensions
        print(*(extension.name for extension in agreed))
        for message in ["", "ebb \U0001F30A" * 9000, os.urandom(900000)]:
            await ws.send([message[:3], message[3:]])
            print(await ws.recv() == message)
        await (await ws.ping(b"there?"))
        await ws.send(bytes(2 << 20))
        await ws.wait_closed()
        print(ws.close_code)
asyncio.run(main())
]=]

-- Chromium's virtual time waits for a fetch, but not for a WebSocket.
local PAGE = [=[<!doctype html><body><script>
const linger = () => document.body.dataset.done || fetch("/pause").then(linger)
linger()
const outcome = (url) => new Promise((resolve) => {
  const ws = new WebSocket(url), text = "ebb \u{1F30A}".repeat(9000)
  let echoed = false
  ws.onopen = () => ws.send(text)
  ws.onmessage = (event) => { echoed = event.data === text; ws.close(4000) }
  ws.onclose = (event) => resolve([echoed, event.code, ws.extensions.split(";")[0]].join())
})
Promise.all([outcome(`wss://${location.host}/echo`), outcome(location.hash.slice(1))])
  .then((all) => { document.body.textContent = document.body.dataset.done = all.join(" ") })
</script>]=]

local ECHO_ROUTE = [[app:websocket("/ws", function(ws)
  for data in ws:messages() do ws:send(data) end
end)]]

local function serve(t, app, options) return t:own(http.listen("127.0.0.1:0", app, options)).address end

---Keeps a message in flight. Returns why it can receive no more, and the close code.
local function talk_until_closed(ws)
  local _ws <close> = ws
  for count = 1, math.huge do
    ws:send(tostring(count))
    local echo, _, code = ws:receive()
    if not echo then return code, ws.close_code end
    assert.equal(tostring(count), echo)
  end
end

describe("a WebSocket server", function()
  it("talks to Python's websockets", function(t)
    local url = "ws://" .. serve(t, http.websocket(frames.echo))
    local printed = process.output { "/usr/bin/python3", "-c", PYTHON_CLIENT, url }
    assert.equal("permessage-deflate\nTrue\nTrue\nTrue\n1009\n", printed)
  end)

  it("talks to its own page in Chromium, and refuses another site's", function(t)
    local app = http.router():websocket("/echo", frames.echo)
    app:get("/", function() return 200, { ["content-type"] = "text/html" }, PAGE end)
    app:get("/pause", function()
      tw.await_sleep(100)
      return 200, { ["cache-control"] = "no-store" }, ""
    end)
    local own, other =
      serve(t, app, { tls = certs.server() }), serve(t, app, { tls = certs.server() })
    local url = ("https://%s/#wss://%s/echo"):format(own, other)
    local page = process.chromium(url, "--ignore-certificate-errors")
    assert.matches("true,4000,permessage-deflate false,1006,", page, nil, true)
  end)

  long("says 1001 at each of 100 reloads under load, and at a stop", function(t)
    local server = daemon.start(t, "", { ["app.lua"] = daemon.app("one", ECHO_ROUTE) })
    for round = 1, 101 do
      local talkers = {}
      for i = 1, 4 do
        local ws = assert(websocket.connect("ws://" .. server[1].address .. "/ws"))
        ws:send "before"
        assert.equal("before", (ws:receive()))
        talkers[i] = tw.fiber(talk_until_closed, ws)
      end
      assert.equal(0, server:run(round <= 100 and "reload" or "stop").status)
      for _, talker in ipairs(talkers) do
        assert.same({ "closed", 1001 }, { talker:await() })
      end
    end
  end)
end)
