local certs = require "spec.support.certs"
local daemon = require "spec.support.daemon"
local files = require "spec.support.files"
local http = require "spec.support.http"
local loop = require "spec.support.loop"
local support = require "spec.repl.support"
local tw = require "tidewheel"
local websocket = require "spec.support.websocket"

local it = loop.wrap(it)

describe("a tap", function()
  it("shows one connection's traffic after decryption, escaped, until it closes", function(t)
    local keys = certs.server()
    local entry = '{ listen = "127.0.0.1:0", protocol = "echo.lua", tls = { cert = %q, key = %q } }'
    local server = daemon.start(
      t,
      nil,
      { ["config.lua"] = daemon.config(nil, entry:format(keys.cert, keys.key)) }
    )
    local client, prompt = t:connect(server[3], true), support.prompt(t, server)
    prompt:run ":tap 1"
    assert.equal("unseen", t:connect(server[2]):ask "unseen")
    client:ask "tide\27]0;x\7"
    prompt:expect "1 < tide\\x1b%]0;x\\x07\\r\\n\n.-1 > tide\\x1b"
    client:close()
    prompt:expect "1 closed"
    assert.is_nil(prompt.raw:find "unseen" or prompt.raw:find "\27%]")
  end)

  it("shows the frames that a handler reads and writes as values", function(t)
    local entry = '{ listen = "127.0.0.1:0", protocol = "kv.lua" }'
    local server = daemon.start(t, nil, {
      ["config.lua"] = daemon.config(nil, entry),
      ["kv.lua"] = require("spec.support.files").read "conf/kv/protocol.lua",
    })
    local client, prompt = t:connect(server[3]), support.prompt(t, server)
    prompt:run ":tap 1"
    client:write "*2\r\n$4\r\nINCR\r\n$1\r\n\27\r\n*1\r\n$4\r\nPING\r\n"
    prompt:expect '1 < { "INCR", "\\x1b" }\n1 < { "PING" }\n.-1 > 1\n.-1 > "PONG"'
    client:write "*1\r\n$4\r\nPI"
    prompt:expect "1 < PI\n"
    client:write "NG\r\n"
    prompt:expect '1 < { "PING" }'
  end)

  it("shows HTTP in clear, files too, and ends when it is told to", function(t)
    local route =
      'app:get("/file", function() return 200, {}, require("tidewheel.http").file "big" end)'
    local big = ("first\n"):rep(10000)
    local server = daemon.start(t, nil, { ["app.lua"] = daemon.app("one", route), big = big })
    local client, prompt = t:connect(server[1]), support.prompt(t, server)
    prompt:run ":tap 1"
    assert.equal(big, http.get(client, "/file").body)
    prompt:expect "1 < GET /file HTTP/1.1\\r\\n.*1 > HTTP/1.1 200 OK.*1 > first\\n.*bytes are shown"
    prompt:run ":untap"
    http.get(client, "/pid")
    prompt:run "tw.await_sleep(60)"
    assert.is_nil(prompt.raw:find "/pid")
  end)

  it("shows a WebSocket's messages in clear, and its handler in the lists", function(t)
    local route = [[app:websocket("/ws", function(ws)
      for data in ws:messages() do
        ws:send(data:rep(600))
      end
    end, { compress = true })]]
    local server = daemon.start(t, nil, { ["app.lua"] = daemon.app("one", route) })
    local offer = "Sec-WebSocket-Extensions: permessage-deflate"
    local client = websocket.open(t:connect(server[1]), "/ws", offer)
    local prompt = support.prompt(t, server)
    prompt:run ":tap 1"
    prompt:run ":break app.lua:6"
    client:write(websocket.frame(websocket.PING, "") .. websocket.frame(websocket.TEXT, "ebb\27"))
    prompt:expect '1 < ping ""\n1 < text "ebb\\x1b"'
    local row = support.value(server, ':connections where wait == "breakpoint"')[1]
    assert.equal(
      row.fiber,
      support.value(server, ':fibers where wait == "stopped" and connection')[1].id
    )
    prompt:enter ":continue"
    prompt:expect '1 > text "ebb\\x1bebb.*%(2400 bytes%)'
    client:write "\129"
    prompt:expect "1 < \\x81"
  end)

  it("reads a WebSocket's frame of 16 KiB, and shows a longer one as bytes", function(t)
    local route = [[app:websocket("/ws", function(ws)
      for size in ws:messages() do
        ws:send(("x"):rep(tonumber(size)))
      end
    end)]]
    local server = daemon.start(t, nil, { ["app.lua"] = daemon.app("one", route) })
    local client = websocket.open(t:connect(server[1]), "/ws")
    local prompt, header = support.prompt(t, server), 4
    prompt:run ":tap 1"
    client:write(websocket.frame(websocket.TEXT, tostring(16384 - header)))
    prompt:expect '1 > text "x+"%.%.%. %(16380 bytes%)'
    client:write(websocket.frame(websocket.TEXT, tostring(16385 - header)))
    prompt:expect "1 > \\x81~.-%(400 of 16385 bytes are shown%)"
  end)

  it("shows a WebSocket's frame of 16 KiB as a message, and a longer one as bytes", function(t)
    local route = [[app:websocket("/ws", function(ws)
      for size in ws:messages() do ws:send(("x"):rep(size - 4)) end
    end)]]
    local server = daemon.start(t, nil, { ["app.lua"] = daemon.app("one", route) })
    local client, prompt = websocket.open(t:connect(server[1]), "/ws"), support.prompt(t, server)
    prompt:run ":tap 1"
    client:write(websocket.frame(websocket.TEXT, "16384"))
    prompt:expect '1 > text "xxx.*%(16380 bytes%)'
    client:write(websocket.frame(websocket.TEXT, "16385"))
    prompt:expect "1 > \\x81.* of 16385 bytes are shown"
  end)

  it("drops what a slow prompt cannot take, says so, and holds nothing up", function(t)
    local server = daemon.start(t)
    local client, prompt = t:connect(server[2]), support.prompt(t, server)
    prompt:run ":tap 1"
    prompt.paused = true
    local line = ("x"):rep(400)
    for _ = 1, 3000 do
      assert.equal(line, client:ask(line))
    end
    prompt.paused = false
    prompt:expect "the tap dropped %d+ bytes"
  end)
end)

describe("following the log", function()
  it("shows levels that the log itself leaves out, until it is turned off", function(t)
    local route =
      'app:get("/note", function(req) require("tidewheel.log").debug(req.query.q) return 204 end)'
    local server = daemon.start(t, nil, { ["app.lua"] = daemon.app("one", route) })
    local prompt = support.prompt(t, server)
    prompt:run ":log debug"
    server:fetch "/note?q=ebb%1b"
    prompt:expect "debug ebb\\x1b"
    prompt:run ":log off"
    server:fetch "/note?q=flood"
    prompt:run "1"
    assert.is_nil(prompt.raw:find "flood" or server:log():find "ebb")
  end)

  it("counts what a slow prompt misses", function(t)
    local route = [[app:get("/flood", function()
      for _ = 1, 5000 do require("tidewheel.log").debug(("x"):rep(200)) end
      return 204
    end)]]
    local server = daemon.start(t, nil, { ["app.lua"] = daemon.app("one", route) })
    local prompt = support.prompt(t, server)
    prompt:run ":log debug"
    prompt.paused = true
    server:fetch "/flood"
    prompt.paused = false
    prompt:expect "%d+ messages were dropped"
  end)
end)

describe("a profile", function()
  it("names the function and the fiber that take the time, and saves folded stacks", function(t)
    local server = support.shop(t)
    local client, busy = t:connect(server[3]), true
    local load = tw.fiber(function()
      while busy do
        client:ask "burn"
      end
    end)
    local result = support.eval(server, ":profile 500ms", ":save " .. server:path "folded")
    busy = false
    load:await()
    assert.matches(
      "FUNCTION\n[^\n]* [^\n]*shop.lua:37\n.*STARTED\n[^\n]*shop.lua:8\n",
      result.stdout
    )
    local total, burnt = 0, 0
    for line in files.read(server:path "folded"):gmatch "[^\n]+" do
      local stack, ms = line:match "^(.+) (%d+)$"
      total, burnt = total + ms, burnt + (stack:find "^shop.lua:8;.*shop.lua:37$" and ms or 0)
    end
    assert.is_true(burnt > total / 2)
    assert.matches("has a unit", support.eval(server, ":profile 5").stderr)
  end)
end)
