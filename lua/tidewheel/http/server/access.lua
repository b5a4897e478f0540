--- How every HTTP version names a request, and a refusal, in the logs.
local core = require "tidewheel.core"
local files = require "tidewheel.core.log"

local access = {}

---A request as the error log names it.
---@param req tw.Request
---@return string
function access.describe(req)
  local client, method, target = req["tw.forwarded_for"], req["tw.head"]:match "^(%S+) (%S+)"
  return method .. " " .. files.mask(target) .. (client and " for " .. client or "")
end

---Logs what was refused before it became a request.
---@param conn tw.Protocol
---@param status integer
---@param sent? integer
---@param length? any
function access.refusal(conn, status, sent, length)
  local file = conn["tw.access_log"]
  if file then file:write(conn, nil, status, sent and length or 0, core.now()) end
end

return access
