--- WebSocket beside Bun and Node's ws.
local contenders = require "benchmarks.contenders"
local corpus = require "benchmarks.corpus"
local files = require "benchmarks.files"
local load = require "benchmarks.load"
local process = require "benchmarks.process"

local WARM_UP_SECONDS = 1 -- for the JavaScript compilers
local SHORT = '{"station":"Old Quay","height":4.25,"trend":"rising","at":1700000000}'
local MASK = "\x37\xfa\x21\x3d"
local FINAL, TEXT, BINARY = 0x80, 1, 2

local function header(first, length, masked)
  if length < 126 then return string.char(first, masked | length) end
  if length < 65536 then return (">BBI2"):pack(first, masked | 126, length) end
  return (">BBI8"):pack(first, masked | 127, length)
end

local function client_frames(opcode, message, size)
  local function mask(at, char) return string.char(char:byte() ~ MASK:byte((at - 1) % 4 + 1)) end
  local frames = {}
  for at = 1, #message, size do
    local piece = message:sub(at, at + size - 1)
    local first = (at == 1 and opcode or 0) | (at + size > #message and FINAL or 0)
    frames[#frames + 1] = header(first, #piece, 0x80) .. MASK .. piece:gsub("()(.)", mask)
  end
  return table.concat(frames)
end

---Starts the clients, and returns once they have shaken hands.
local function open(server, work, seconds)
  local message, opcode = work.message or SHORT, work.opcode or TEXT
  work.request = work.request or client_frames(opcode, message, work.fragment or #message)
  work.websocket, work.reply = true, header(FINAL | opcode, #message, 0) .. message
  local clients = load.start_loadgen(work.mode or "repeat", server.port, work, seconds)
  process.wait_until(function() return clients.output ~= "" or clients:has_ended() end, load.GRACE)
  return clients
end

local function timed(sample)
  local function warm_up(server) sample(server, WARM_UP_SECONDS) end
  return { unit = "us", sample = sample, warm_up = warm_up }
end

---Server CPU for each message that a client gets.
local function cpu(work)
  return timed(function(server, seconds)
    local clients <close> = open(server, work, seconds)
    local before = server:cpu_seconds()
    local traffic = load.figures(clients:finish(seconds + load.GRACE))
    return {
      cost = (server:cpu_seconds() - before) * 1e6 / traffic.requests,
      rate = traffic.requests / traffic.seconds,
      p99_us = traffic.p99_us,
    }
  end)
end

local function idle_memory(connections)
  local function sample(server, _, count)
    local before = server:resident_bytes()
    local clients <close> = open(server, { connections = count or connections }, 0)
    local growth = server:resident_bytes() - before
    clients:finish(load.GRACE)
    return { cost = growth / connections }
  end
  local function warm_up(server) sample(server, 0, 1) end
  return { unit = "bytes", once = true, sample = sample, warm_up = warm_up }
end

local function node(script) return { "env", "NODE_PATH=/usr/share/nodejs", "node", script } end

local OUR_CLIENT = { "build/tidewheel", "run", files.SERVERS .. "/tidewheel_websocket_client.lua" }

local function with(command, ...)
  return table.move({ ... }, 1, select("#", ...), #command + 1, { table.unpack(command) })
end

---For what the load generator does not speak. A server with a `client` is there to time that.
local function by_client(scheme, message)
  return timed(function(server, seconds)
    local url, before = ("%s://127.0.0.1:%d"):format(scheme, server.port), server:cpu_seconds()
    local command = with(server.client or OUR_CLIENT, url, files.scratch("text", message), seconds)
    local traffic = load.figures(process.run(command, seconds + load.GRACE))
    local used = server.client and traffic.cpu_seconds or server:cpu_seconds() - before
    return { cost = used * 1e6 / traffic.requests, rate = traffic.requests / seconds }
  end)
end

local function tidewheel(app, tls)
  local settings = 'protocol = "http", app = dofile("@/tidewheel_websocket.lua").'
  return contenders.tidewheel(settings .. app, tls)
end

---@param ours? string # Tidewheel's app, if it has another name than the peers'
local function servers(app, tls, ours)
  local folder = tls and files.SCRATCH or nil
  local function command(port)
    return with(node(files.SERVERS .. "/node_websocket.js"), port, app, folder)
  end
  return {
    tidewheel(ours or app, tls),
    contenders.bun("bun_websocket.js", app, folder),
    contenders.server("Node ws", command),
  }
end

local function client(name, command)
  local function start()
    local server = tidewheel("echo").start()
    server.client = command
    return server
  end
  return { name = name, start = start }
end

---@return bench.Case
local function case(name, title, measure, sides, ratio)
  return {
    name = "websocket." .. name,
    title = "WebSocket " .. title,
    contenders = sides or servers "echo",
    measure = measure,
    ratios = { Bun = ratio or 1, ["Node ws"] = 1 },
  }
end

local MAIL = corpus.message(1) .. corpus.message(7) .. corpus.message(13) .. corpus.message(19)
local RUSSIAN = MAIL:gsub("%l", function(letter) return utf8.char(letter:byte() + 0x3CF) end)
local LARGE = ("0123456789abcdef"):rep(1 << 16)
local STEPPED = servers("echo", false, "stepped")

local idle_stepped =
  case("idle_stepped", "stepped, each of 10,000 idle connections", idle_memory(10000), STEPPED)
idle_stepped.ratios, idle_stepped.at_most = nil, 700

-- stylua: ignore
return {
  case("echo", "echo, one at a time", cpu {}, nil, 1.1),
  case("echo_stepped", "echo, by a stepped handler", cpu {}, STEPPED, 1.1),
  case("fan_out", "fan-out, for each of 1,000 clients",
    cpu { mode = "fan_out", connections = 1000 }, servers "fan_out", 1.1),
  case("large", "echo of 1 MiB", cpu { message = LARGE, opcode = BINARY, connections = 16 }),
  case("fragments", "echo of Cyrillic text, in frames of 1 KiB",
    cpu { message = RUSSIAN, fragment = 1024, connections = 32 }),
  case("compressed", "echo of four mails, compressed", by_client("ws", MAIL)),
  case("tls", "echo over TLS", by_client("wss", SHORT), servers("echo", true)),
  case("client", "client, for each echo", by_client("ws", SHORT), {
    client("Tidewheel", OUR_CLIENT),
    client("Node ws", node(files.SERVERS .. "/node_websocket_client.js")),
  }),
  case("idle", "server, each of 10,000 idle connections", idle_memory(10000)),
  idle_stepped,
}
