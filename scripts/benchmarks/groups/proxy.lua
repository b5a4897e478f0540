--- The reverse proxy, beside nginx. The upstream runs on the load's core.
local contenders = require "benchmarks.contenders"
local files = require "benchmarks.files"
local load = require "benchmarks.load"
local measures = require "benchmarks.measures"
local process = require "benchmarks.process"

local MEDIUM = files.numbered_lines("medium", 1 << 20)

local function floor(port) return { "build/floor", tostring(port) } end

local function large_bodies(port)
  local config = 'return { servers = { { listen = "127.0.0.1:%d", protocol = "http", app = %q } } }'
  config = config:format(port, files.SERVERS .. "/tidewheel_http.lua")
  return { "build/tidewheel", "serve", files.scratch("upstream.lua", config) }
end

local function tidewheel(port)
  return contenders.tidewheel(('protocol = "http", proxy = "http://127.0.0.1:%d"'):format(port))
end

local function nginx(port) return contenders.nginx("nginx_proxy.conf", false, nil, port) end

---@return bench.Case
local function case(name, title, command_for, path, reply, connections)
  local upstream = contenders.server("the upstream", command_for, process.LOAD_CORE)
  local request = ("GET %s HTTP/1.1\r\nHost: localhost\r\n\r\n"):format(path)
  local work = { http = true, request = request, reply = reply, connections = connections }
  return {
    name = "proxy." .. name,
    title = title,
    contenders = {
      contenders.beside("Tidewheel", upstream, tidewheel),
      contenders.beside("nginx", upstream, nginx),
    },
    measure = measures.cpu(load.wrk, work),
    ratios = { nginx = 1 },
  }
end

return {
  case("small", "Proxying a small reply", floor, "/hello", "Hello, World!"),
  case("large", "Proxying a 1 MiB reply", large_bodies, "/body/medium", MEDIUM, 16),
}
