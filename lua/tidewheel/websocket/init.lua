--- WebSocket (RFC 6455), with compression (RFC 7692).
local WebSocket = require "tidewheel.websocket.socket"

local websocket = {
  app = require "tidewheel.websocket.server",
  broadcast = WebSocket.broadcast,
}

---Opens a WebSocket.
---@async
---@param url string # "ws://..." or "wss://..."
---@param options? tw.WebSocketClientOptions
---@return tw.WebSocket? ws
---@return string? message
---@return string? code
---@return tw.Response? refusal # with the code "denied"
function websocket.connect(url, options) return require "tidewheel.websocket.client"(url, options) end

return websocket
