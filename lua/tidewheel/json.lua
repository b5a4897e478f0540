--- JSON (RFC 8259). Integers, floats, nulls and empty arrays survive a round trip.
local found, json = pcall(require, "tidewheel.core.json")
if not found then
  error("tidewheel.json needs yajl, which this build lacks (install libyajl-dev and rebuild)", 0)
end

return json --[[@as tw.Json]]
