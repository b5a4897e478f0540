--- The master and its workers: starting, and reloading under load, beside nginx with LuaJIT.
local commands = require "benchmarks.commands"
local contenders = require "benchmarks.contenders"
local files = require "benchmarks.files"
local load = require "benchmarks.load"
local measures = require "benchmarks.measures"
local process = require "benchmarks.process"
local uv = require "luv"

local RELOADS, RELOAD_PAUSE = 100, 0.05
local APP = 'protocol = "http", app = "@/tidewheel_http.lua"'
local REQUEST, REPLY = "GET /hello HTTP/1.0\r\n\r\n", "Hello, World!"

local function servers()
  return {
    contenders.tidewheel(APP),
    contenders.nginx "nginx.conf",
  }
end

---The whole reply, or nothing if the connection is refused.
local function ask(port)
  local socket, reply, done = uv.new_tcp(), "", false
  socket:connect("127.0.0.1", port, function(problem)
    done = problem ~= nil
    if done then return end
    socket:write(REQUEST)
    socket:read_start(function(_, data)
      reply, done = reply .. (data or ""), not data
    end)
  end)
  process.wait_until(function() return done end, 10)
  socket:close()
  return reply
end

---Wall-clock time from spawning the server to its first whole reply.
---@type bench.Measure
local START = {
  unit = "us",
  warm_up = function(server) server:stop() end,
  sample = function(stopped)
    local began = uv.hrtime()
    local server <close> = process.spawn(process.SERVER_CORE, stopped.command)
    while ask(stopped.port):sub(-#REPLY) ~= REPLY do
      if server:has_ended() then server:fail "did not start" end
      uv.sleep(1)
    end
    return { cost = (uv.hrtime() - began) / 1000 }
  end,
}

local function newest_worker(server)
  return files.read(("/proc/%d/task/%d/children"):format(server.pid, server.pid)):match "(%d+) $"
end

local function reload(server)
  local before = newest_worker(server)
  server.handle:kill "sighup"
  if not process.wait_until(function() return newest_worker(server) ~= before end, 10) then
    server:fail "did not reload"
  end
  process.sleep(RELOAD_PAUSE)
end

---The requests that wrk counts as failed while the server reloads again and again.
---@param ... string # further options for wrk
---@return bench.Measure
local function failures(...)
  local options = { ... }
  return {
    unit = "requests",
    once = true,
    warm_up = function(server) assert(ask(server.port):sub(-#REPLY) == REPLY) end,
    sample = function(server)
      local url = ("http://127.0.0.1:%d/hello"):format(server.port)
      local command = { "wrk", "-t1", "-c64", "-d1h", "--timeout=10", "--latency", url }
      table.move(options, 1, #options, #command + 1, command)
      local wrk <close> = process.spawn(process.LOAD_CORE, command)
      for _ = 1, RELOADS do
        reload(server)
      end
      wrk:stop "sigint"
      if server.output:find "reload failed" then server:fail "failed to reload" end

      local failed = tonumber(wrk.output:match "Non%-2xx or 3xx responses: (%d+)" or 0)
      for count in (wrk.output:match "Socket errors:([^\n]*)" or ""):gmatch "%d+" do
        failed = failed + tonumber(count)
      end
      local p99, unit = wrk.output:match "99%%%s+([%d.]+)(%a+)"
      local rate = tonumber(wrk.output:match "Requests/sec:%s+([%d.]+)")
      if not rate or rate == 0 then wrk:fail "was given no reply" end
      return { cost = failed, rate = rate, p99_us = p99 * ({ us = 1, ms = 1e3, s = 1e6 })[unit] }
    end,
  }
end

---@param command_for fun(server: table): string[]
---@return bench.Measure
local function timed(command_for)
  local function sample(server) return { cost = (commands.time(command_for(server))) } end
  return { unit = "us", warm_up = sample, sample = sample }
end

local function check(server)
  if server.name == "nginx" then return { "nginx", "-t", table.unpack(server.command, 2) } end
  return { server.command[1], "check", server.command[3] }
end

local function control(name)
  return timed(function() return { "build/tidewheel", name, commands.CONTROL } end)
end

---@type bench.Measure
local RESIDENT = {
  unit = "bytes",
  once = true,
  warm_up = function(server) assert(ask(server.port):sub(-#REPLY) == REPLY) end,
  sample = function(server) return { cost = server:resident_bytes() } end,
}

local function alone(port)
  return { "build/tidewheel", "run", files.SERVERS .. "/tidewheel_alone.lua", tostring(port) }
end

---Pipelined, so that the kernel's share hides as little as it can.
local PIPELINED = {
  request = "GET /hello HTTP/1.1\r\nHost: localhost\r\n\r\n",
  reply = REPLY,
  http = true,
  depth = 16,
}

---@type bench.Case[]
return {
  {
    name = "daemon.overhead",
    title = "HTTP hello, pipelined by 16, under a master and the watchdog",
    contenders = { servers()[1], contenders.server("without them", alone) },
    measure = measures.cpu(load.loadgen, PIPELINED),
  },
  {
    name = "daemon.start",
    title = "From start to first reply, by the wall clock",
    contenders = servers(),
    measure = START,
    at_most = 50000,
  },
  {
    name = "daemon.idle",
    title = "The whole resident size of an idle master and its worker",
    contenders = servers(),
    measure = RESIDENT,
  },
  {
    name = "daemon.check",
    title = "Checking a configuration, by the wall clock",
    contenders = servers(),
    measure = timed(check),
  },
  {
    name = "daemon.status",
    title = "The status command, by the wall clock",
    contenders = { commands.server(APP) },
    measure = control "status",
  },
  {
    name = "daemon.reload_time",
    title = "The reload command, until only the new worker accepts",
    contenders = { commands.server(APP) },
    measure = control "reload",
  },
  {
    name = "daemon.reload",
    title = "Failed in 100 reloads, on kept-alive connections",
    contenders = servers(),
    measure = failures(),
    at_most = 0,
  },
  {
    name = "daemon.reload_new",
    title = "Failed in 100 reloads, with a new connection for each request",
    contenders = servers(),
    measure = failures "-HConnection: close",
    at_most = 0,
  },
}
