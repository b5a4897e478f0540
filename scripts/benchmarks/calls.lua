--- Measures calls to a store. A request has the server make one of them so many times, from so many
--- fibers, and the reply is the milliseconds that they took. The engines run on the load's core.
local contenders = require "benchmarks.contenders"
local files = require "benchmarks.files"
local process = require "benchmarks.process"

local PATIENCE = 60

local calls = { APP = ('protocol = "http", app = "%s/tidewheel_calls.lua"'):format(files.SERVERS) }

calls.REDIS = contenders.server("redis-server", function(port)
  local settings = ('bind 127.0.0.1\nport %d\nsave ""\n'):format(port)
  return { "redis-server", files.scratch("redis.conf", settings) }
end, process.LOAD_CORE)

---@return number milliseconds
function calls.make(server, call, count, fibers)
  local url = "http://127.0.0.1:%d/?call=%s&count=%d&fibers=%d&port=%d"
  url = url:format(server.port, call, count, fibers, (server.companion or server).port)
  return assert(tonumber(process.run({ "curl", "-qfsS", "--noproxy", "*", url }, PATIENCE)))
end

---The client's CPU for one call.
---@return bench.Measure
function calls.cpu(call, count, fibers)
  local function sample(server)
    local before = server:cpu_seconds()
    local ms = calls.make(server, call, count, fibers)
    return { cost = (server:cpu_seconds() - before) * 1e6 / count, rate = count * 1000 / ms }
  end
  return { unit = "us", warm_up = sample, sample = sample }
end

return calls
