--- WebSocket frames by hand, over a peer.
local http = require "spec.support.http"

local websocket = { TEXT = 0x81, BINARY = 0x82, CLOSE = 0x88, PING = 0x89, PONG = 0x8a }

-- The example in RFC 6455 section 1.3.
websocket.KEY, websocket.ACCEPT = "dGhlIHNhbXBsZSBub25jZQ==", "s3pPLMBiTxaQ9kYGzzhZRbK+xOo="

local MASK = { 0x37, 0xfa, 0x21, 0x3d }

---The text of a handshake. The rest are further field lines.
function websocket.request(target, ...)
  return http.head(
    "GET " .. target,
    "Connection: keep-alive, Upgrade",
    "Upgrade: WebSocket",
    "Sec-WebSocket-Version: 13",
    "Sec-WebSocket-Key: " .. websocket.KEY,
    ...
  )
end

local function header(first, length, masked)
  if length < 126 then return string.char(first, masked | length) end
  if length < 65536 then return (">BBI2"):pack(first, masked | 126, length) end
  return (">BBI8"):pack(first, masked | 127, length)
end

---A client's frame. `first` is its first byte; `length` may claim more than the payload has.
function websocket.frame(first, payload, length)
  local at = -1
  local masked = payload:gsub(".", function(char)
    at = at + 1
    return string.char(char:byte() ~ MASK[at % 4 + 1])
  end)
  return header(first, length or #payload, 0x80) .. string.char(table.unpack(MASK)) .. masked
end

---A server's frame.
function websocket.unmasked(first, payload) return header(first, #payload, 0) .. payload end

function websocket.close(code, reason)
  return websocket.frame(websocket.CLOSE, (">I2"):pack(code) .. (reason or ""))
end

---Reads a server's frame: its first byte and its payload.
function websocket.read(client)
  local first, length = client:read(2):byte(1, 2)
  assert(length < 128, "a server has masked a frame")
  if length >= 126 then
    local size = length == 126 and 2 or 8
    length = (">I" .. size):unpack(client:read(size))
  end
  return first, client:read(length)
end

---Reads a close frame: its code and its reason.
function websocket.read_close(client)
  local first, payload = websocket.read(client)
  assert(first == websocket.CLOSE, ("expected a close frame, got %x"):format(first))
  return payload ~= "" and (">I2"):unpack(payload) or nil, payload:sub(3)
end

---Shakes hands over `client`, and returns it and the response.
function websocket.open(client, target, ...)
  client:write(websocket.request(target or "/", ...))
  local response = http.read_head(client)
  assert(response.status == 101, "refused with " .. response.status)
  return client, response
end

---A healthy client of an echo. It has no timer of its own, so that it suits a virtual clock.
function websocket.bystander(t, listener, target)
  return t:bystander(listener, function(client)
    client.opened = client.opened or websocket.open(client, target)
    client:write(websocket.frame(websocket.TEXT, "still there?"))
    assert(select(2, websocket.read(client)) == "still there?", "no echo")
  end, { pause = false })
end

function websocket.echo(ws)
  for data, kind in ws:messages() do
    ws:send(data, kind)
  end
end

return websocket
