--- What the prompt costs: when it is merely possible, and when it lists many connections.
local contenders = require "benchmarks.contenders"
local files = require "benchmarks.files"
local load = require "benchmarks.load"
local measures = require "benchmarks.measures"
local process = require "benchmarks.process"
local uv = require "luv"

local CONNECTIONS = 10000
local APP = 'protocol = "http", app = "@/tidewheel_http.lua"'
local SOCKET = files.SCRATCH .. "/repl.sock"
local HELLO = "GET /hello HTTP/1.1\r\nHost: localhost\r\n\r\n"

local function hello(depth, connections)
  return {
    request = HELLO,
    reply = "Hello, World!",
    http = true,
    depth = depth,
    connections = connections,
  }
end

local controlled = contenders.server("Tidewheel", function(port)
  local config = 'return { control = "repl.sock", servers = { { listen = "127.0.0.1:%d", %s } } }'
  config = config:format(port, APP:gsub("@", { ["@"] = files.SERVERS }))
  return { "build/tidewheel", "serve", files.scratch("repl.lua", config) }
end)

local function repl(...) return process.run({ "build/tidewheel", "repl", SOCKET, ... }, load.GRACE) end

local function hold_connections(server)
  server.clients = load.start_loadgen("hold", server.port, hello(1, CONNECTIONS))
  process.wait_until(function() return server.clients.output ~= "" end, load.GRACE)
  local stop = server.stop
  function server.stop(...)
    server.clients:stop()
    return stop(...)
  end
end

---The whole command by the wall clock, its own start included. `mark` is in it once for each row.
---@return bench.Measure
local function listing(mark, rows, ...)
  local arguments = { ... }
  local function sample()
    local began = uv.hrtime()
    local command = { "build/tidewheel", "repl", SOCKET, table.unpack(arguments) }
    local client <close> = process.spawn(process.LOAD_CORE, command)
    while not client:has_ended() do
      uv.run "once"
    end
    local cost = (uv.hrtime() - began) / 1000
    assert(select(2, client:finish(0):gsub(mark, "")) == rows, "rows are missing")
    return { cost = cost }
  end
  return { unit = "us", warm_up = hold_connections, sample = sample }
end

---A fiber that asks for every turn sees the longest that anything else keeps the loop.
local OBSERVER = [[
longest, watching = 0, true
tw.fiber(function()
  while watching do
    local before = tw.now()
    tw.yield()
    longest = math.max(longest, tw.now() - before)
  end
end)]]

local function longest_hold()
  local report = 'watching = false print("longest", longest)'
  local output = repl("--json", "-e", OBSERVER, "-e", ":connections by idle", "-e", report)
  return { cost = output:match "longest%s+([%d.]+)" * 1000 }
end

---@type bench.Case[]
return {
  {
    name = "repl.unused",
    title = "HTTP hello, pipelined by 16, with a control socket",
    contenders = { controlled, { name = "without one", start = contenders.tidewheel(APP).start } },
    measure = measures.cpu(load.loadgen, hello(16)),
  },
  {
    name = "repl.list",
    title = "The idlest 50 of 10,000 connections, by the wall clock",
    contenders = { controlled },
    measure = listing(" http ", 50, "-e", ":connections by idle"),
    at_most = 100000,
  },
  {
    name = "repl.list_json",
    title = "All 10,000 as JSON",
    contenders = { controlled },
    measure = listing('"peer"', CONNECTIONS, "--json", "-e", ":connections"),
    at_most = 100000,
  },
  {
    name = "repl.hold",
    title = "The longest that sorting and sending them holds the loop",
    contenders = { controlled },
    measure = { unit = "us", warm_up = hold_connections, sample = longest_hold },
    at_most = 10000,
  },
}
