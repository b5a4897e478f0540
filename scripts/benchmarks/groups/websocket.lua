--- WebSocket beside Node's ws.
local contenders = require "benchmarks.contenders"
local files = require "benchmarks.files"
local load = require "benchmarks.load"
local process = require "benchmarks.process"

local WARM_UP_SECONDS = 1 -- for Node's compiler
local TEXT = '{"station":"Old Quay","height":4.25,"trend":"rising","at":1700000000}'
local MASK = "\x37\xfa\x21\x3d"

local function masked(text)
  return (
    text:gsub(
      "()(.)",
      function(at, char) return string.char(char:byte() ~ MASK:byte((at - 1) % 4 + 1)) end
    )
  )
end

---Server CPU for each message that a client gets. The handshakes come before the count begins.
---@return bench.Measure
local function cpu(mode, connections)
  local work = {
    websocket = true,
    connections = connections,
    request = string.char(0x81, 0x80 | #TEXT) .. MASK .. masked(TEXT),
    reply = string.char(0x81, #TEXT) .. TEXT,
  }
  local function sample(server, seconds)
    local clients <close> = load.start_loadgen(mode, server.port, work, seconds)
    process.wait_until(
      function() return clients.output ~= "" or clients:has_ended() end,
      load.GRACE
    )
    local before = server:cpu_seconds()
    local traffic = load.figures(clients:finish(seconds + load.GRACE))
    return {
      cost = (server:cpu_seconds() - before) * 1e6 / traffic.requests,
      rate = traffic.requests / traffic.seconds,
      p99_us = traffic.p99_us,
    }
  end
  return {
    unit = "us",
    sample = sample,
    warm_up = function(server) sample(server, WARM_UP_SECONDS) end,
  }
end

---@return bench.Case
local function case(name, title, measure)
  local function node(port)
    local script = files.SERVERS .. "/node_websocket.js"
    return { "env", "NODE_PATH=/usr/share/nodejs", "node", script, tostring(port), name }
  end
  return {
    name = "websocket." .. name,
    title = title,
    contenders = {
      contenders.tidewheel('protocol = "http", app = dofile("@/tidewheel_websocket.lua").' .. name),
      contenders.server("Node ws", node),
    },
    measure = measure,
    ratios = { ["Node ws"] = 2 },
  }
end

return {
  case("echo", "WebSocket echo, one at a time", cpu "repeat"),
  case("fan_out", "WebSocket fan-out, for each of 1,000 clients", cpu("fan_out", 1000)),
}
