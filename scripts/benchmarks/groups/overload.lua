--- 2.5 times a server's capacity for 6 s and then half of it, from clients that give up after 1 s.
--- The cost is the share of its capacity that the server wastes on late replies, or on refusals.
--- Then the memory that a worker still holds after a crowd has left.
local contenders = require "benchmarks.contenders"
local files = require "benchmarks.files"
local load = require "benchmarks.load"
local process = require "benchmarks.process"

local FACTOR, SECONDS, CALM_SECONDS = 2.5, 6, 3
local CROWD, SECONDS_AFTER = 15000, 12
local CLIENTS = 64 -- that find the capacity, each awaiting one reply before its next request

local CONFIG = [[
local apps = dofile %q
return { servers = { { listen = "127.0.0.1:%d", protocol = "http", %s } } }]]

local function tidewheel(name, settings, core)
  return contenders.server(name, function(port)
    local config = CONFIG:format(files.SERVERS .. "/tidewheel_overload.lua", port, settings)
    return { "build/tidewheel", "serve", files.scratch(port .. ".lua", config) }
  end, core)
end

local function nginx(port) return contenders.nginx("nginx_overload.conf", false, nil, port) end

local UPSTREAM = tidewheel("the upstream", "app = apps.upstream()", process.LOAD_CORE)

local DATABASE = contenders.server("the database", function(port)
  local folder = ("%s/overload-%d"):format(files.SCRATCH, port)
  return { files.SERVERS .. "/with_postgres.sh", folder, tostring(port), "sleep", "infinity" }
end, process.LOAD_CORE)

---Recovery is from the end of the overload until no more requests go unserved. The first second is
---left out of the rate, since a server that has been idle can catch up on it.
---@return bench.Measure
local function goodput(path)
  local work = { request = ("GET %s HTTP/1.1\r\nHost: localhost\r\n\r\n"):format(path) }
  work.http, work.reply, work.connections = true, "done", CLIENTS

  local function sample(server)
    local traffic = load.loadgen(server.port, work, 1)
    local capacity = traffic.requests / traffic.seconds
    local rate, calm = capacity * FACTOR, capacity / 2
    local clients <close> =
      load.start("build/overload", server.port, path, rate, SECONDS, calm, CALM_SECONDS)
    local tenth, in_time, recovery = 0, 0, 0
    for due, served in clients:finish(load.GRACE):gmatch "(%d+) (%d+) %d+" do
      tenth = tenth + 1
      if tenth > 10 and tenth <= SECONDS * 10 then in_time = in_time + served end
      if tenth > SECONDS * 10 and served ~= due then recovery = tenth / 10 - SECONDS end
    end
    in_time = in_time / (SECONDS - 1)
    local lost = math.max(100 - 100 * in_time / capacity, 0)
    return { cost = lost, rate = in_time, recovery_us = recovery * 1e6 }
  end

  local function warm_up(server) load.loadgen(server.port, work, 0.5) end

  return { unit = "percent", once = true, warm_up = warm_up, sample = sample }
end

---@return bench.Case
local function case(name, title, ours, theirs)
  return {
    name = "overload." .. name,
    title = "Capacity lost at 2.5 times the load: " .. title,
    contenders = { ours, theirs },
    measure = goodput("/" .. name),
    at_most = 10,
  }
end

---@param settings string # Tidewheel's, with a place for the engine's port
local function case_beside(engine, name, title, settings)
  local function ours(port) return tidewheel("Tidewheel", settings:format(port)) end
  local beside = contenders.beside
  return case(name, title, beside("Tidewheel", engine, ours), beside("nginx", engine, nginx))
end

---@return bench.Case
local function after_crowd(kind, title, tls)
  local function visit(server, count)
    local crowd = files.SERVERS .. "/tidewheel_crowd.lua"
    local clients <close> = load.start("build/tidewheel", "run", crowd, kind, server.port, count)
    clients:finish(5 * load.GRACE) -- the handshakes take a while
  end
  local function sample(server)
    local before = server:resident_bytes()
    visit(server, CROWD)
    process.sleep(SECONDS_AFTER)
    return { cost = server:resident_bytes() - before }
  end
  local app = 'protocol = "http", app = dofile("@/tidewheel_overload.lua").site()'
  return {
    name = "overload.after_" .. kind,
    title = ("Memory kept after 15,000 %s have left"):format(title),
    contenders = { contenders.tidewheel(app, tls) },
    measure = { unit = "bytes", once = true, warm_up = function() end, sample = sample },
    at_most = 10 << 20,
  }
end

return {
  case(
    "compute",
    "a handler that computes",
    tidewheel("Tidewheel", "app = apps.compute"),
    nginx(1)
  ),
  case_beside(UPSTREAM, "proxy", "a proxy", 'proxy = "http://127.0.0.1:%d"'),
  case_beside(DATABASE, "postgres", "an app on a PostgreSQL pool", "app = apps.postgres(%d)"),
  after_crowd("websocket", "WebSockets"),
  after_crowd("tls", "HTTPS clients", true),
  after_crowd("http2", "HTTP/2 clients", true),
  after_crowd("events", "event streams"),
}
