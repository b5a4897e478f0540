--- How NNTP shows up in the metrics.
local metrics = require "tidewheel.metrics"
local tw = require "tidewheel"

local now, sub = tw.now, string.sub

local counts = {} -- by code, since the metrics last took them

metrics.counter("tidewheel_nntp_responses_total", "NNTP responses.", {
  labels = { "code" },
  collect = function(metric)
    for code, count in pairs(counts) do
      metric:with(code):add(count)
    end
    counts = {}
  end,
})

local seconds = metrics.histogram(
  "tidewheel_nntp_command_seconds",
  "Time until a command's answer was queued.",
  { labels = { "command" } }
)

local by_command = {}

local nntp_metrics = {}

---@param status string # a status line
function nntp_metrics.answered(status)
  local code = sub(status, 1, 3)
  counts[code] = (counts[code] or 0) + 1
end

---@param name string # from the table of commands, so that a client cannot add series
---@param started number
function nntp_metrics.finished(name, started)
  if not by_command[name] then by_command[name] = seconds:with(name) end
  by_command[name]:observe((now() - started) / 1000)
end

return nntp_metrics
