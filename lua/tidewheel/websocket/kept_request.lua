--- `ws.request` lasts as long as its socket, and would be a third of what an idle one costs. So if
--- the request holds nothing that its head does not give, only the head is kept until it is needed.
local WebSocket = require "tidewheel.websocket.socket"
local request = require "tidewheel.http.server.request"

local kept_request = {}

---@return tw.Request
local function from_head(head, conn)
  local req = { method = "GET", ["tw.head"] = head, ["tw.conn"] = conn, ["tw.escaped"] = false }
  return setmetatable(req, request.METATABLE)
end

---Call it once all middleware has returned, since that may add to the request on its way out too.
---@param ws tw.WebSocket
---@param req tw.Request
function kept_request.keep(ws, req)
  local twin = from_head(req["tw.head"], ws["tw.conn"])
  for key, value in pairs(req) do
    if twin[key] ~= value then
      ws.request = req
      return
    end
  end
  ws["tw.head"] = req["tw.head"]
end

---The socket calls this when `request` is read and is not set.
---@param ws tw.WebSocket
---@return tw.Request?
WebSocket["tw.make_request"] = function(ws)
  local req = ws["tw.head"] and from_head(ws["tw.head"], ws["tw.conn"])
  ws.request = req
  return req
end

return kept_request
