--- The reverse proxy, beside nginx. The upstream is the bare C loop, on the load's core.
local contenders = require "benchmarks.contenders"
local load = require "benchmarks.load"
local measures = require "benchmarks.measures"
local process = require "benchmarks.process"

local function floor(port) return { "build/floor", tostring(port) } end

---A contender that starts and stops with an upstream of its own.
---@param proxy_to fun(port: integer): bench.Contender
---@return bench.Contender
local function with_upstream(name, proxy_to)
  local function start()
    local upstream = contenders.server("the upstream", floor, process.LOAD_CORE).start()
    local started, server = pcall(proxy_to(upstream.port).start)
    if not started then
      upstream:stop()
      error(server, 0)
    end
    local stop = server.stop
    function server.stop(...)
      stop(...)
      upstream:stop()
    end
    return server
  end
  return { name = name, start = start }
end

local function tidewheel(port)
  return contenders.tidewheel(('protocol = "http", proxy = "http://127.0.0.1:%d"'):format(port))
end

local function nginx(port) return contenders.nginx("nginx_proxy.conf", false, nil, port) end

---@type bench.Case[]
return {
  {
    name = "proxy.small",
    title = "Proxying a small reply",
    contenders = { with_upstream("Tidewheel", tidewheel), with_upstream("nginx", nginx) },
    measure = measures.cpu(load.wrk, {
      http = true,
      request = "GET /hello HTTP/1.1\r\nHost: localhost\r\n\r\n",
      reply = "Hello, World!",
    }),
    ratios = { nginx = 1 },
  },
}
