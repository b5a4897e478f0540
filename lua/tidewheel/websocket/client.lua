--- Opening a WebSocket (RFC 6455 section 4.1).
local class_for = require "tidewheel.websocket.protocol"
local client = require "tidewheel.http.client"
local crypto = require "tidewheel.crypto"
local handshake = require "tidewheel.websocket.handshake"
local rules = require "tidewheel.http.apps.rules"
local schema = require "tidewheel.schema"
local wire = require "tidewheel.core.websocket"

---@class tw.WebSocketClientOptions: tw.WebSocketOptions
---@field headers? tw.Headers
---@field tls? tw.TlsOptions
---@field address? string # to connect to, in place of the URL's host
---@field timeout? number|string|false # for the handshake

local PASSED_ON =
  { headers = schema.any(), tls = schema.any(), address = schema.any(), timeout = schema.any() }
local SETTINGS = schema.record { fields = schema.merge(rules.WEBSOCKET, PASSED_ON) }

---@type table<integer, tw.Protocol>
local classes = {} -- by max_spool

local function request_for(settings, key)
  local protocols = settings.protocols and table.concat(settings.protocols, ", ")
  local request = { upgrade = "websocket", redirects = 0 }
  for name in pairs(PASSED_ON) do
    request[name] = settings[name]
  end
  request.headers = schema.merge(settings.headers, {
    ["sec-websocket-key"] = key,
    ["sec-websocket-version"] = handshake.VERSION,
    ["sec-websocket-protocol"] = protocols ~= "" and protocols,
    ["sec-websocket-extensions"] = settings.compress and handshake.DEFLATE_OFFER,
  })
  return request
end

---@param response tw.Response
---@return string? fault
---@return integer? window_bits
local function examine(response, settings, key)
  if not handshake.upgrades(response, response.header) then
    return "it switched to another protocol"
  end
  if response:header "sec-websocket-accept" ~= handshake.accept(key) then
    return "it did not accept our key"
  end
  local protocol = response:header "sec-websocket-protocol"
  if protocol and not handshake.items(table.concat(settings.protocols or {}, ","))[protocol] then
    return "it chose a subprotocol that was not offered"
  end
  local extension = response:header "sec-websocket-extensions"
  local window_bits = extension and settings.compress and handshake.confirm_deflate(extension)
  if extension and not window_bits then return "it chose an extension that was not offered" end
  return nil, window_bits
end

---@async
---@param address string
---@param options? tw.WebSocketClientOptions
---@return tw.WebSocket? ws
---@return string? message
---@return string? code
---@return tw.Response? refusal
local function connect(address, options)
  if type(address) ~= "string" then error("bad argument #1 to 'connect' (a URL expected)", 2) end
  local settings = schema.check(SETTINGS, options or {})
  settings.compress = settings.compress and handshake.CAN_COMPRESS
  local key = crypto.base64(crypto.random(16))
  local response, problem, code =
    client.get((address:gsub("^[Ww][Ss]([Ss]?:)", "http%1")), request_for(settings, key))
  if not response then return nil, problem, code end
  local conn = response.conn
  if not conn then
    return nil,
      ("the server refused a WebSocket with %d"):format(response.status),
      "denied",
      response
  end

  local fault, window_bits = examine(response, settings, key)
  if fault or conn:is_closed() then
    conn:abort()
    if not fault then return nil, "the server reset the WebSocket", "reset" end
    return nil, "the server's WebSocket handshake is wrong: " .. fault, "bad_reply"
  end
  local ws = wire.socket(conn, settings.max_message, false, window_bits)
  ws.response, ws.protocol = response, response:header "sec-websocket-protocol"
  classes[settings.max_spool] = classes[settings.max_spool] or class_for(settings.max_spool)
  conn["tw.websocket"], conn["tw.settings"] = ws, settings
  conn:become(classes[settings.max_spool])
  return ws
end

return connect
