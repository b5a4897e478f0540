--- How every HTTP version shows up in the logs and the metrics.
local metrics = require "tidewheel.metrics"
local tw = require "tidewheel"
local wire = require "tidewheel.core.http"

local access = {}

---Whether any HTTP listener has an access log or routes, which is cheaper to ask than a connection.
access.is_timed = false

local log_request, now, rawget = wire.log_request, tw.now, rawget

local seconds = metrics.histogram(
  "tidewheel_http_request_seconds",
  "Time until a route's reply was queued.",
  { labels = { "host", "route" } }
)

---The route of a configuration that a request has taken.
---@class tw.Place
---@field host string
---@field route string
---@field log? tw.LogFile|false # in place of the listener's
---@field seconds? tw.Histogram # once it has had a request

---@param host string
---@param route string
---@param log? tw.LogFile|false
---@return tw.Place
function access.place(host, route, log)
  access.is_timed = true
  return { host = host, route = route, log = log }
end

---Logs and counts a request that has ended. Without `sent`, its client has left.
---@param req tw.Request
---@param started number
---@param sent? integer # the reply's flags
function access.record(req, started, status, length, sent)
  local conn, place = req["tw.conn"], rawget(req, "tw.place")
  local log = place and place.log
  if log == nil then log = conn["tw.access_log"] end
  if log then log_request(log, conn, req["tw.head"], status, length, started, req, sent) end
  if not place then return end
  if not place.seconds then place.seconds = seconds:with(place.host, place.route) end
  place.seconds:observe((now() - started) / 1000)
end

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
