--- The example store, as it is published, beside Redis. redis-benchmark makes the load.
local calls = require "benchmarks.calls"
local contenders = require "benchmarks.contenders"
local load = require "benchmarks.load"
local uv = require "luv"

local KEYS, VALUE_BYTES = 10000, 64

local STORES = {
  contenders.tidewheel(("protocol = %q"):format(uv.cwd() .. "/conf/kv/protocol.lua")),
  calls.REDIS,
}

---Sends `count` SETs and then as many GETs. Returns the mean rate, and the worse p99.
local function run(server, count, depth)
  local options = ("-c 50 -t set,get --csv -p %d -n %d -P %d -r %d -d %d"):format(
    server.port,
    count,
    depth,
    KEYS,
    VALUE_BYTES
  )
  local words = {}
  for word in options:gmatch "%S+" do
    words[#words + 1] = word
  end
  local client <close> = load.start("redis-benchmark", table.unpack(words))
  local seconds, p99_us, tests = 0, 0, 0
  for rate, p99 in
    client:finish(load.GRACE):gmatch '"[SG]ET","([%d.]+)",[^\n]*,"([%d.]+)","[%d.]+"\n'
  do
    seconds, p99_us, tests = seconds + count / rate, math.max(p99_us, 1000 * p99), tests + 1
  end
  if tests ~= 2 then client:fail "did not finish both tests" end
  return 2 * count / seconds, p99_us
end

local function case(name, title, depth, per_second)
  local measure = { unit = "us" }
  function measure.warm_up(server) run(server, 4 * KEYS, 16) end
  function measure.sample(server, seconds)
    local count, before = per_second * seconds // 2, server:cpu_seconds()
    local rate, p99_us = run(server, count, depth)
    return {
      cost = (server:cpu_seconds() - before) * 1e6 / (2 * count),
      rate = rate,
      p99_us = p99_us,
    }
  end
  return {
    name = "kv." .. name,
    title = title,
    ratios = { ["redis-server"] = 1 },
    contenders = STORES,
    measure = measure,
  }
end

return {
  case("single", "Redis's protocol: SET and GET of 64 bytes, one at a time", 1, 80000),
  case("pipelined", "Redis's protocol: SET and GET of 64 bytes, pipelined by 16", 16, 800000),
}
