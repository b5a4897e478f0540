--- How every HTTP version shows up in the logs and the metrics.
local metrics = require "tidewheel.metrics"
local tw = require "tidewheel"
local wire = require "tidewheel.core.http"

local access = {}

---Whether any HTTP listener has an access log, which is cheaper to ask than a connection.
access.is_logged = false

metrics.counter("tidewheel_http_responses_total", "HTTP responses.", {
  labels = { "status" },
  collect = function(metric)
    for status, count in pairs(wire.take_counts()) do
      metric:with(status):add(count)
    end
  end,
})

---A request as the error log names it.
---@param req tw.Request
---@return string
function access.describe(req)
  local client, method, target = req["tw.forwarded_for"], req["tw.head"]:match "^(%S+) (%S+)"
  return method .. " " .. wire.mask(target) .. (client and " for " .. client or "")
end

---Logs what was refused before it became a request.
---@param conn tw.Protocol
---@param status integer
---@param sent? integer
---@param length? any
function access.refusal(conn, status, sent, length)
  local file = conn["tw.access_log"]
  if file then file:write(conn, nil, status, sent and length or 0, tw.now()) end
end

return access
