--- The ways in which a server is measured.
local load = require "benchmarks.load"
local process = require "benchmarks.process"

---@class bench.Sample
---@field cost number
---@field rate? number # a second
---@field database_ns? number # the CPU of a database on the load's core, for a request
---@field p50_us? number
---@field p99_us? number
---@field p999_us? number
---@field max_us? number
---@field recovery_us? number

---@class bench.Measure
---@field unit "us"|"bytes"|"requests"|"percent" # of a sample's cost; less is better
---@field once? boolean # needs a fresh server and hardly varies, so it gets one round
---@field warm_up fun(server: table)
---@field sample fun(server: table, seconds: integer): bench.Sample

local measures = {}

local WARM_UP_SECONDS = 0.2
local SETTLE_SECONDS = 0.3

---Touches the code and the data that a workload needs, without growing the heap for its clients.
local function one_exchange(server, work)
  load.loadgen(server.port, setmetatable({ connections = 1 }, { __index = work }), 0)
end

---Server CPU per request under `generator`, one of the functions in load.lua. The warm-up runs the
---same workload and checks each reply, which wrk and h2load do only by status and length.
---@param work bench.Workload
---@return bench.Measure
function measures.cpu(generator, work)
  return {
    unit = "us",
    warm_up = function(server) load.loadgen(server.port, work, WARM_UP_SECONDS) end,
    sample = function(server, seconds)
      local before = server:cpu_seconds()
      local traffic = generator(server.port, work, seconds)
      assert(traffic.requests > 0, "no request was answered")
      return {
        cost = (server:cpu_seconds() - before) * 1e6 / traffic.requests,
        rate = traffic.requests / traffic.seconds,
        p99_us = traffic.p99_us,
      }
    end,
  }
end

---Starts the clients, and returns them once they have paused and the server has come to rest.
local function paused_clients(mode, server, work)
  local clients = load.start_loadgen(mode, server.port, work)
  process.wait_until(function() return clients.output ~= "" or clients:has_ended() end, load.GRACE)
  for _ = 1, load.GRACE / SETTLE_SECONDS do
    local before = server:cpu_seconds()
    process.sleep(SETTLE_SECONDS)
    if server:cpu_seconds() - before < SETTLE_SECONDS / 100 then break end
  end
  return clients
end

measures.paused_clients = paused_clients

---Growth of resident memory for each connection that is held after one request. A second request
---on each then shows that none was dropped.
---@param work bench.Workload
---@return bench.Measure
function measures.idle_memory(work)
  return {
    unit = "bytes",
    once = true,
    warm_up = function(server) one_exchange(server, work) end,
    sample = function(server)
      local before = server:resident_bytes()
      local clients <close> = paused_clients("hold", server, work)
      local growth = server:resident_bytes() - before
      clients:finish(load.GRACE)
      return { cost = growth / work.connections }
    end,
  }
end

---The most that resident memory grows while clients leave their replies unread, and then read.
---@param work bench.Workload
---@return bench.Measure
function measures.stalled_memory(work)
  return {
    unit = "bytes",
    once = true,
    warm_up = function(server) one_exchange(server, work) end,
    sample = function(server)
      local before, peak = server:resident_bytes(), 0
      local clients <close> = paused_clients("stall", server, work)
      repeat
        peak = math.max(peak, server:resident_bytes())
        clients:close_input()
        process.sleep(0.02)
      until clients:has_ended()
      clients:finish(0)
      return { cost = peak - before }
    end,
  }
end

return measures
