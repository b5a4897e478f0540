--- The app that accepts WebSockets (RFC 6455 section 4.2).
local class_for = require "tidewheel.websocket.protocol"
local crypto = require "tidewheel.crypto"
local handshake = require "tidewheel.websocket.handshake"
local origins = require "tidewheel.http.message.origins"
local reply = require "tidewheel.http.server.reply"
local request = require "tidewheel.http.server.request"
local rules = require "tidewheel.http.apps.rules"
local schema = require "tidewheel.schema"
local tw = require "tidewheel"
local wire = require "tidewheel.core.websocket"

local KEY_SIZE = 16

---@class tw.WebSocketServerOptions: tw.WebSocketOptions
---@field origins? string[]|"*" # whose pages may connect, besides the server's own

local ORIGINS = require("tidewheel.http.middleware.rules").ORIGINS
local SETTINGS = schema.record { fields = schema.merge(rules.WEBSOCKET, { origins = ORIGINS }) }

---@param req tw.Request
local function is_welcome(req, allowed)
  local named = request.header(req, "origin")
  if not named or allowed == "*" then return true end
  return origins.is_listed(named, allowed) or origins.is_own(named, req)
end

local function demand_upgrade(message)
  local status, headers, body = reply.status(426, message)
  headers.upgrade, headers["sec-websocket-version"] = "websocket", handshake.VERSION
  return status, headers, body
end

---@param req tw.Request
local function choose_protocol(req, ours)
  local offered = ours and handshake.items(request.header(req, "sec-websocket-protocol"))
  for _, name in ipairs(ours or {}) do
    if offered[name] then return name end
  end
end

---@param req tw.Request
local function accept(req, settings, class)
  if
    req.method ~= "GET"
    or request.version(req) ~= "1.1"
    or not handshake.upgrades(req, request.header)
  then
    return demand_upgrade "this address is a WebSocket"
  elseif request.header(req, "sec-websocket-version") ~= handshake.VERSION then
    return demand_upgrade "this version of WebSocket is not spoken"
  end
  local key = request.header(req, "sec-websocket-key") or ""
  if #(crypto.from_base64(key) or "") ~= KEY_SIZE then
    return reply.status(400, "bad WebSocket key")
  end
  if not is_welcome(req, settings.origins) then
    return reply.status(403, "pages from this origin may not connect")
  end

  local extension, window_bits
  if settings.compress and handshake.CAN_COMPRESS then
    extension, window_bits =
      handshake.answer_deflate(request.header(req, "sec-websocket-extensions"))
  end
  local conn = req["tw.conn"]
  local ws = wire.socket(conn, settings.max_message, true, window_bits)
  ws.protocol = choose_protocol(req, settings.protocols)
  conn["tw.websocket"], conn["tw.request"] = ws, req
  local headers = {
    connection = "Upgrade",
    upgrade = "websocket",
    ["sec-websocket-accept"] = handshake.accept(key),
    ["sec-websocket-protocol"] = ws.protocol,
    ["sec-websocket-extensions"] = extension,
  }
  return 101, headers, class
end

---Makes an app whose requests become WebSockets.
---@param handler tw.WebSocketHandler
---@param options? tw.WebSocketServerOptions
---@return tw.App
local function websocket_app(handler, options)
  local steps = type(handler) == "table" and (handler.init or handler.event_step)
  if not steps and not tw.is_callable(handler) then
    error("a WebSocket's handler must be a function, or a table with init or event_step", 2)
  end
  local settings = schema.check(SETTINGS, options or {})
  local class = class_for(settings.max_spool, handler)
  class["tw.settings"] = settings
  return function(req) return accept(req, settings, class) end
end

return websocket_app
