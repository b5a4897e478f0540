local http = require "spec.support.http"
local sweep = require "spec.faults.sweep"
local web = require "spec.faults.web"
local websocket = require "spec.support.websocket"
local zlib = require "zlib"

-- What a failed cleanup leaves is found at the next look for quiet sockets.
local APP = [[
return require("tidewheel.http").websocket(function(ws)
  for data, kind in ws:messages() do ws:send(data, kind) end
end, { ping_interval = 4000 })
]]

---"Too big to process" and "internal error" are both true of a server without memory.
local FAILURES = { [1009] = true, [1011] = true }

local TEXT, COMPRESSED = ("text "):rep(400), 0x40
local FRAGMENTS = websocket.frame(0x01, TEXT:sub(1, 1000)) .. websocket.frame(0x80, TEXT:sub(1001))
local DEFLATED =
  websocket.frame(websocket.TEXT | COMPRESSED, zlib.deflate(6, -15)(TEXT, "sync"):sub(1, -5))

local function expect_frame(client, kind, expected)
  local first, payload = websocket.read(client)
  assert(first ~= websocket.CLOSE or not FAILURES[(">I2"):unpack(payload)])
  if first & COMPRESSED ~= 0 then payload = zlib.inflate(-15)(payload .. "\0\0\255\255") end
  sweep.expect(string.char(kind) .. expected, string.char(first & ~COMPRESSED) .. payload)
end

local function converse(client)
  client:write(websocket.request("/", "Sec-WebSocket-Extensions: permessage-deflate"))
  local response = http.read_head(client)
  assert(response.status < 500)
  sweep.expect(websocket.ACCEPT, response.headers["sec-websocket-accept"] or "")
  for _, message in ipairs { FRAGMENTS, DEFLATED } do
    client:write(message)
    expect_frame(client, websocket.TEXT, TEXT)
  end
  client:write(websocket.frame(websocket.PING, "ping"))
  expect_frame(client, websocket.PONG, "ping")
  client:write(websocket.close(1000))
  expect_frame(client, websocket.CLOSE, (">I2"):pack(1000))
end

describe(
  "WebSocket:",
  function()
    sweep.specs(it, "a conversation", {
      server = web.SERVER,
      files = { ["app.lua"] = APP },
      exchange = converse,
      calls = { "recv", "send" },
    })
  end
)
