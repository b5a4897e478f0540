--- The metrics to which the master adds. Workers declare them too, and the figures are summed.
local instruments = require "tidewheel.metrics.instruments"
local log = require "tidewheel.log"

local reload_failed = instruments.declare(
  "gauge",
  "tidewheel_last_reload_failed",
  "1 while the last reload is one that failed."
)
local expiry = instruments.declare(
  "gauge",
  "tidewheel_certificate_expiry_timestamp_seconds",
  "When a certificate that is served runs out.",
  { labels = { "file" } }
)

-- Every process counts its own. The master's include those of a crash and of a failed reload.
instruments.declare("counter", "tidewheel_log_messages_total", "Logged messages.", {
  labels = { "level" },
  collect = function(metric)
    for level, count in pairs(log.counts) do
      metric:with(level).value = count
    end
  end,
})

---@param master tw.Master
---@return tw.Tally
local function master_metrics(master)
  reload_failed.value = master.reload_error and 1 or 0
  for _, series in pairs(expiry.series) do
    series.value = nil -- a file that the configuration has dropped is not shown
  end
  for path, time in pairs(master.current and master.current.settings.expiries or {}) do
    expiry:with(path).value = time or 0 -- so that an alert on expiry covers a pending one
  end
  return require("tidewheel.metrics.exposition").samples()
end

return master_metrics
