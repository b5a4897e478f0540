--- Tail latency at a fixed rate, beside idle and slow clients, with the collector at work.
local contenders = require "benchmarks.contenders"
local files = require "benchmarks.files"
local load = require "benchmarks.load"
local measures = require "benchmarks.measures"
local process = require "benchmarks.process"

local RATE, IDLE, SLOW = 10000, 10000, 1000
local ROUND_FACTOR, FEWEST_CYCLES = 5, 3
local APP = 'protocol = "http", app = "@/tidewheel_latency.lua", limits = { idle_timeout = "1h" }'

local CATALOGUE = files.scratch("catalogue.lua", files.read(files.SERVERS .. "/catalogue.lua"))

local function get(target, reply, connections, tls)
  local request = ("GET %s HTTP/1.1\r\nHost: localhost\r\n\r\n"):format(target)
  return { http = true, request = request, reply = reply, connections = connections, tls = tls }
end

---@return bench.Measure
local function tail(tls)
  local paced

  local function cycles(server)
    local url = ("%s://127.0.0.1:%d/cycles"):format(tls and "https" or "http", server.port)
    return tonumber(process.run({ "curl", "-qfsSk", "--http1.1", "--noproxy", "*", url }, 10))
  end

  local function warm_up(server)
    local catalogue = dofile(CATALOGUE)
    local target, page = "/pages/42?currency=EUR", catalogue.page(42, "EUR"):gsub("%d", "\1")
    server:adopt(measures.paused_clients("hold", server, get(target, page, IDLE, tls)))
    paced = get(target, page, load.CONNECTIONS, tls)
    paced.pace = { rate = RATE, slow = get("/manual", catalogue.MANUAL, SLOW) }
  end

  local function sample(server, seconds)
    local before = cycles(server)
    local seen = load.loadgen(server.port, paced, seconds * ROUND_FACTOR) --[[@as table]]
    assert(cycles(server) - before >= FEWEST_CYCLES, server.name .. " collected too seldom")
    assert(server:open_descriptors() > IDLE, "idle clients were dropped")
    assert(seen.slow_replies > 0, "no slow client got its reply")
    return { cost = seen.p99_us, p50_us = seen.p50_us, p999_us = seen.p999_us, max_us = seen.max_us }
  end

  return { unit = "us", warm_up = warm_up, sample = sample }
end

---@return bench.Case
local function case(name, title, tls)
  return {
    name = "latency." .. name,
    title = title,
    contenders = { contenders.tidewheel(APP, tls), contenders.nginx("nginx_latency.conf", tls) },
    measure = tail(tls),
    ratios = { nginx = 1 },
  }
end

return {
  case("plain", "p99 at 10,000 requests a second"),
  case("tls", "p99 at 10,000 requests a second, over TLS", true),
}
