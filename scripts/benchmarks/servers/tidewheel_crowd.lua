--- tidewheel_crowd.lua KIND PORT COUNT: clients that each get an answer, stay a second, and leave.
local tw = require "tidewheel"

local kind, port, count = ...
local AT_A_TIME = 50

local function get(path, fields)
  return ("GET %s HTTP/1.1\r\nHost: localhost\r\n%s\r\n"):format(path, fields or "")
end

local UPGRADE = "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
  .. "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n"

local KINDS = {
  websocket = { request = get("/socket", UPGRADE), answer = " 101 " },
  events = { request = get "/events", answer = "hello" },
  tls = { request = get "/", answer = "hello", tls = { verify = false } },
  http2 = {
    request = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0" -- and SETTINGS; then HEADERS
      .. "\0\0\14\1\5\0\0\0\1\x82\x87\x84\1\9localhost",
    answer = "hello",
    tls = { verify = false, alpn = { "h2" } },
  },
}

local work, clients = KINDS[kind], {}

---@async
local function arrive()
  local conn, heard = assert(tw.connect("127.0.0.1:" .. port, { tls = work.tls })), ""
  conn:write(work.request)
  repeat
    heard = heard .. assert(conn:read_some())
  until heard:find(work.answer, 1, true)
  clients[#clients + 1] = conn
end

tw.run(function()
  for _ = 1, count // AT_A_TIME do
    tw.nursery(function(nursery)
      for _ = 1, AT_A_TIME do
        nursery:spawn(arrive)
      end
    end)
  end
  tw.await_sleep(1000)
  for _, conn in ipairs(clients) do
    conn:close()
  end
end)
