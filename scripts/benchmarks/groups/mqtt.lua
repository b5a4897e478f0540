--- The example broker, as it is published, beside mosquitto. A cost is for one delivery.
local contenders = require "benchmarks.contenders"
local files = require "benchmarks.files"
local load = require "benchmarks.load"
local process = require "benchmarks.process"
local uv = require "luv"

local IDLE_CLIENTS = 10000

local BROKERS = {
  contenders.tidewheel(("protocol = %q"):format(uv.cwd() .. "/conf/mqtt/protocol.lua")),
  -- Its default leaves Nagle's algorithm on, which costs it less CPU than set_tcp_nodelay does.
  contenders.server("mosquitto", function(port)
    local settings = "listener %d 127.0.0.1\nallow_anonymous true\nlog_type error\n"
    return { "mosquitto", "-c", files.scratch("mosquitto.conf", settings:format(port)) }
  end),
}

local function run(server, topics, subscribers, depth, seconds)
  local clients <close> =
    load.start("build/mqttload", server.port, topics, subscribers, depth, seconds)
  return load.figures(clients:finish(seconds + load.GRACE))
end

---The clients' arrivals and departures are part of the cost.
local function case(name, title, topics, subscribers, depth)
  local measure = { unit = "us" }
  function measure.warm_up(server) run(server, topics, subscribers, depth, 0.2) end
  function measure.sample(server, seconds)
    local before = server:cpu_seconds()
    local traffic = run(server, topics, subscribers, depth, seconds)
    return {
      cost = (server:cpu_seconds() - before) * 1e6 / traffic.requests,
      rate = traffic.requests / traffic.seconds,
      p99_us = traffic.p99_us,
    }
  end
  return {
    name = "mqtt." .. name,
    title = "MQTT at QoS 0, 64 bytes: " .. title,
    contenders = BROKERS,
    measure = measure,
    ratios = { mosquitto = 2 },
  }
end

local IDLE = { unit = "bytes", once = true }
function IDLE.warm_up(server) run(server, 1, 1, 1, 0) end
function IDLE.sample(server)
  local before = server:resident_bytes()
  local clients <close> = load.start("build/mqttload", server.port, IDLE_CLIENTS, 1, 0, 0)
  process.wait_until(function() return clients.output ~= "" or clients:has_ended() end, load.GRACE)
  local growth = server:resident_bytes() - before
  clients:finish(load.GRACE)
  return { cost = growth / IDLE_CLIENTS }
end

---@type bench.Case[]
return {
  case("pairs", "one to one, 64 pairs, one at a time", 64, 1, 1),
  case("pairs_16", "one to one, 64 pairs, by 16", 64, 1, 16),
  case("fan_out", "one to 1,000, one at a time", 1, 1000, 1),
  case("fan_out_16", "one to 1,000, by 16", 1, 1000, 16),
  {
    name = "mqtt.idle",
    title = "MQTT: each of 10,000 idle clients, with a topic of its own and a keep-alive",
    contenders = BROKERS,
    measure = IDLE,
    ratios = { mosquitto = 1 },
  },
}
