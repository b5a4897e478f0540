local backends = require "spec.support.backends"
local certs = require "spec.support.certs"
local client = require "tidewheel.http.client"
local files = require "spec.support.files"
local it = require("spec.support.loop").wrap(it)
local json = require "tidewheel.json"
local observe = require "spec.observe.support"
local process = require "spec.support.process"
local tw = require "tidewheel"

local PAGE = ("High water. "):rep(100)

local function start(t, change)
  local site, pair = { backends = {} }, certs.issue "example.org"
  local config = files.read("conf/site.lua"):gsub('"[%d.]+:%d+"', '"127.0.0.1:0"')
  for i, kind in ipairs { "nginx", "node" } do
    local url, running = backends.start(t, kind, t:folder({ ["api/who"] = kind }).path)
    config = config:gsub('"http://127.0.0.1:300' .. i .. '"', '"' .. url .. '"')
    site.backends[kind] = { address = url:match "//(.*)", process = running }
  end
  site.server = t:server({
    ["config.lua"] = change and change(config) or config,
    ["cert.pem"] = files.read(pair.cert),
    ["key.pem"] = files.read(pair.key),
    users = "ann:" .. process.output { "openssl", "passwd", "-5", "tide" },
    ["acme/.well-known/acme-challenge/token"] = "proof",
    ["public/index.html"] = PAGE,
    ["public/404.html"] = "lost",
    ["public/staff/plan"] = "plan",
  }, { listeners = 3 })
  function site.curl(url, ...)
    local plain, secure = ":80:" .. site.server[1].address, ":443:" .. site.server[2].address
    local routing = { "--connect-to", plain, "--connect-to", secure, "--cacert", certs.ca(), ... }
    return process.curl("-i", url, table.unpack(routing)).stdout
  end
  return site
end

describe("conf/site.lua", function()
  it("serves its hosts, files, API and guarded area", function(t)
    local curl = start(t).curl
    local home = curl("http://example.org/", "-L", "--compressed")
    assert.matches("308.*strict%-transport%-security.*High water", home)
    assert.matches("content%-encoding: gzip", home)
    assert.matches("proof$", curl "http://example.org/.well-known/acme-challenge/token")
    local www = curl("https://example.org/a?b", "-H", "Host: www.example.org")
    assert.matches("location: https://example.org/a%?b", www)
    assert.matches("404.*lost$", curl "https://example.org/none")
    assert.matches("nginx$", curl "https://example.org/api/who")
    assert.matches("node$", curl "https://example.org/api/who")
    assert.matches("^HTTP/%S+ 401", curl "https://example.org/staff/plan")
    assert.matches("plan$", curl("https://example.org/staff/plan", "-u", "ann:tide"))
  end)

  it("logs and counts by host, route and backend", function(t)
    local site = start(t, function(config)
      config = config:gsub("access_log = ", 'access_log_format = "json", %0')
      config = config:gsub('users = "users"', "%0, access_log = false")
      return (config:gsub('rate = "100/s"', 'access_log = "api.log"'))
    end)
    for _, path in ipairs { "api/who", "staff/plan", "none" } do
      site.curl("https://example.org/" .. path)
    end
    local nginx = site.backends.nginx.address
    local api = json.decode(observe.lines(site.server, "api.log", 1)[1])
    assert.same({ "example.org", nginx }, { api.host, api.backend })
    local rest = json.decode(observe.lines(site.server, "access.log", 1)[1])
    assert.same({ 404, "example.org" }, { rest.status, rest.host, rest.backend })

    local samples = observe.scrape(site.server[3])
    for _, route in ipairs { "/", "/api/", "/staff/" } do
      local series = "tidewheel_http_request_seconds_count host=example.org route=" .. route
      assert.equal(1, samples[series])
    end
    assert.equal(1, samples["tidewheel_http_backend_seconds_count backend=" .. nginx])
  end)

  it("fails no GET when a backend is killed under load", function(t)
    local site = start(t, function(config) return (config:gsub('rate = "100/s",', "")) end)
    local options = { address = site.server[2].address, tls = { ca = certs.ca() } }
    local counts = { nginx = 0, node = 0 }
    local function load()
      local goal = math.huge
      repeat
        local response = assert(client.get("https://example.org/api/who", options))
        assert.equal(200, response.status)
        counts[response.body] = counts[response.body] + 1
        if counts.node == 40 and response.body == "node" then
          site.backends.node.process:signal "KILL"
        end
        if counts.node >= 40 then goal = math.min(goal, counts.nginx + 400) end
      until counts.nginx >= goal
    end
    tw.nursery(function(nursery)
      for _ = 1, 16 do
        nursery:spawn(load)
      end
    end)
    client.close_idle()
    local series = "tidewheel_http_backend_failures_total backend=" .. site.backends.node.address
    assert.is_true(observe.scrape(site.server[3])[series] >= 1)
  end)
end)
