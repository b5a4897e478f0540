--- A site from the configuration alone, beside nginx. The backends run on the load's core.
local contenders = require "benchmarks.contenders"
local files = require "benchmarks.files"
local load = require "benchmarks.load"
local measures = require "benchmarks.measures"
local process = require "benchmarks.process"

local PAGE = files.numbered_lines("page.txt", 4096)

local SITE = [[protocol = "http",
  headers = { ["strict-transport-security"] = "max-age=31536000" },
  routes = {
    ["/"] = { root = "." },
    ["/api/"] = { proxy = { "http://127.0.0.1:%d", "http://127.0.0.1:%d" } },
  }]]

local function floor(port) return { "build/floor", tostring(port) } end

local backend = contenders.server("a backend", floor, process.LOAD_CORE)

local function tidewheel(port, other) return contenders.tidewheel(SITE:format(port, other)) end

local function nginx(port, other)
  return contenders.nginx("nginx_routes.conf", false, nil, port, other)
end

---@return bench.Contender
local function in_front(name, front_of)
  return contenders.beside(name, backend, function(port)
    return contenders.beside(name, backend, function(other) return front_of(port, other) end)
  end)
end

---@return bench.Case
local function case(name, title, path, reply, ratio)
  local request = ("GET %s HTTP/1.1\r\nHost: localhost\r\n\r\n"):format(path)
  return {
    name = "routes." .. name,
    title = title,
    contenders = { in_front("Tidewheel", tidewheel), in_front("nginx", nginx) },
    measure = measures.cpu(load.wrk, { http = true, request = request, reply = reply }),
    ratios = { nginx = ratio },
  }
end

return {
  case("proxy", "A route with a header and two backends", "/api/hello", "Hello, World!", 1.2),
  case("file", "A route with a header, to a 4 KB file", "/page.txt", PAGE, 1.7),
}
