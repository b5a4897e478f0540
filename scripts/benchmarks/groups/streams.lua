--- A connection's methods, in the clear and over TLS. The cost is that of both ends, on one core.
local contenders = require "benchmarks.contenders"
local files = require "benchmarks.files"
local load = require "benchmarks.load"

local WORKLOADS = "scripts/benchmarks/streams/workloads.lua"
local SHARE = 0.2 -- of a round: these settle quickly, and there are many
local SMALL, LARGE = 100, 1 << 20

local function contender(name, transport)
  local function start()
    contenders.need_certificate()
    return setmetatable({ transport = transport }, { __close = function() end })
  end
  return { name = name, start = start }
end

local PLAIN, TLS = contender("Tidewheel", "plain"), contender("over TLS", "tls")
local cases = {}

local function add(name, title, workload, size, ...)
  local function sample(side, seconds)
    local arguments = { WORKLOADS, workload, size, side.transport, files.SCRATCH, seconds * SHARE }
    local child <close> = load.start("build/tidewheel", "run", table.unpack(arguments))
    local cost, rate = child:finish(load.GRACE):match "^(%S+)\t(%S+)"
    return { cost = assert(tonumber(cost)), rate = tonumber(rate) }
  end

  cases[#cases + 1] = {
    name = "streams." .. name,
    title = title,
    contenders = { PLAIN, ... },
    measure = { unit = "us", warm_up = function() end, sample = sample },
  }
end

for method in ("write write_file write_steps read read_line read_block start_deflate"):gmatch "%S+" do
  add(method, "Ask for 100 bytes, with " .. method, method, SMALL, TLS)
  add(method .. "_large", "Ask for 1 MiB, with " .. method, method, LARGE, TLS)
end
add("connect", "Connect, be greeted and close", "connect", SMALL, TLS)
add("connect_limits", "Connect with limits, be greeted and close", "connect_limits", SMALL)
add("start_tls", "Connect, resume a session with start_tls, and close", "start_tls", SMALL)

return cases
