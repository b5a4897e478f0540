--- What the prompt costs: when it is merely possible, and when it lists many connections or fibers.
local commands = require "benchmarks.commands"
local contenders = require "benchmarks.contenders"
local files = require "benchmarks.files"
local load = require "benchmarks.load"
local measures = require "benchmarks.measures"
local process = require "benchmarks.process"

local CONNECTIONS, FIBERS = 10000, 100000
local APP = 'protocol = "http", app = "@/tidewheel_http.lua"'
local SOCKET = commands.CONTROL
local UNREACHED = files.scratch("unreached.lua", "return function()\n  return 1\nend")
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

local controlled = commands.server(APP)

local function repl(...) return process.run({ "build/tidewheel", "repl", SOCKET, ... }, load.GRACE) end

local function hold_connections(server)
  server:adopt(measures.paused_clients("hold", server, hello(1, CONNECTIONS)))
end

local function start_fibers()
  local sleeper = "function() tw.await_sleep(1e6 + math.random(1e6)) end"
  repl("-e", ("for _ = 1, %d do tw.fiber(%s) end"):format(FIBERS, sleeper))
end

---The whole command by the wall clock, its own start included. `mark` is in it once for each row.
---@return bench.Measure
local function listing(mark, rows, ...)
  local arguments = { ... }
  local function sample()
    local cost, output =
      commands.time { "build/tidewheel", "repl", SOCKET, table.unpack(arguments) }
    assert(select(2, output:gsub(mark, "")) == rows, "rows are missing")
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

---@return bench.Measure
local function longest_hold(warm_up, ...)
  local arguments = { "--json", "-e", OBSERVER }
  for _, line in ipairs { ... } do
    table.insert(arguments, "--eval=" .. line)
  end
  table.insert(arguments, '--eval=watching = false print("longest", longest)')
  local function sample()
    return { cost = repl(table.unpack(arguments)):match "longest%s+([%d.]+)" * 1000 }
  end
  return { unit = "us", warm_up = warm_up, sample = sample }
end

local function fiber_listing(name)
  local measure = listing(
    "await_sleep",
    name == "origins" and 1 or 50,
    "-e",
    ":" .. name .. ' where at == "prompt:1"'
  )
  measure.warm_up = start_fibers
  local title = (":%s with 100,000 fibers, by the wall clock"):format(name)
  return { name = "repl." .. name, title = title, contenders = { controlled }, measure = measure }
end

---Pipelining is the worst case: the kernel's share, which no hook slows, is then the smallest.
local function with_breakpoint(name, title, depth)
  local function start()
    local server = controlled.start()
    local line = (":break %s:2"):format(UNREACHED)
    local prompt = load.start("build/tidewheel", "repl", SOCKET, "-e", line, "-e", ":wait")
    process.wait_until(function() return prompt.output:find "HITS" end, load.GRACE)
    return server:adopt(prompt)
  end
  return {
    name = "repl." .. name,
    title = title .. ", with a breakpoint that it never reaches",
    contenders = {
      { name = "Tidewheel", start = start },
      { name = "without one", start = contenders.tidewheel(APP).start },
    },
    ratios = { ["without one"] = 0.8 },
    measure = measures.cpu(load.loadgen, hello(depth)),
  }
end

---@type bench.Case[]
return {
  with_breakpoint("breakpoint", "HTTP hello", 1),
  with_breakpoint("breakpoint_pipelined", "HTTP hello, pipelined by 16", 16),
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
    title = "Listing 10,000 connections as JSON, by the wall clock",
    contenders = { controlled },
    measure = listing('"peer"', CONNECTIONS, "--json", "-e", ":connections"),
    at_most = 100000,
  },
  {
    name = "repl.hold",
    title = "The longest that listing 10,000 connections holds the loop",
    contenders = { controlled },
    measure = longest_hold(hold_connections, ":connections by idle"),
    at_most = 10000,
  },
  fiber_listing "fibers",
  fiber_listing "timers",
  fiber_listing "origins",
  {
    name = "repl.hold_fibers",
    title = "The longest that listing 100,000 fibers and timers holds the loop",
    contenders = { controlled },
    measure = longest_hold(start_fibers, ":fibers limit 50", ":timers limit 50"),
  },
}
