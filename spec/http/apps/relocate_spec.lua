local backends = require "spec.support.backends"
local http = require "tidewheel.http"
local loop = require "spec.support.loop"
local process = require "spec.support.process"
local side = require "spec.support.http"
local upstream = require "spec.support.upstream"

local it = loop.wrap(it)

local function says(req) return 200, { [req.query.name] = req.query.value } end

---`OWN` in a value stands for the upstream's host and port, and `PORT` for the port.
local function assert_rewrites(t, base, options, name, cases)
  local url = upstream.app(t, says)
  local peer = side.serve(t, http.proxy(url .. base, options))
  local words = { OWN = url:match "//(.*)", PORT = url:match "%d+$" }
  for given, expected in pairs(cases) do
    local target = ("/api/a?name=%s&value=%s"):format(name, http.escape((given:gsub("%u+", words))))
    assert.equal(expected:gsub("%u+", words), side.get(peer, target).headers[name], given)
  end
end

local STRIP = { strip = "/api" }

describe("an address in a proxied reply", function()
  it("loses the upstream's origin and prefix, and gets back the client's", function(t)
    for _, name in ipairs { "location", "content-location" } do
      assert_rewrites(t, "/v1", STRIP, name, {
        ["http://OWN/v1/b?c#d"] = "/api/b?c#d",
        ["//OWN/v1"] = "/api",
        ["http://example.org:PORT/v1/b/"] = "/api/b/",
        ["https://example.org/v1/b"] = "https://example.org/api/b",
        ["/v1/b"] = "/api/b",
        ["http://OWN/other"] = "/other",
        ["/v10"] = "/v10",
        ["b/v1"] = "b/v1",
        ["https://example.net/v1/b"] = "https://example.net/v1/b",
        ["http://example.org:1/v1/b"] = "http://example.org:1/v1/b",
      })
    end
  end)

  it("loses whatever other name the upstream has for itself", function(t)
    local options = { headers = { host = "inner.example" } }
    assert_rewrites(t, "", options, "location", {
      ["http://inner.example/b"] = "/b",
      ["http://inner.example:PORT/b"] = "/b",
      ["http://localhost:PORT/b"] = "/b",
      ["https://inner.example/b"] = "https://inner.example/b",
    })
    assert_rewrites(t, "", options, "set-cookie", { ["a=1; Domain=.inner.example"] = "a=1" })
  end)

  it(
    "never comes to name another host",
    function(t)
      assert_rewrites(t, "/v1", nil, "location", {
        ["/v1//example.net"] = "/example.net",
        ["/v1/\\example.net"] = "/example.net",
        ["http://OWN//example.net"] = "/example.net",
        ["http://OWN"] = "/",
      })
    end
  )

  it(
    "gets no second prefix from an upstream that knows its own",
    function(t)
      assert_rewrites(t, "", STRIP, "location", { ["/b"] = "/api/b", ["/api/b"] = "/api/b" })
    end
  )

  it("is found in Refresh, Link and Set-Cookie", function(t)
    assert_rewrites(t, "/v1", STRIP, "refresh", {
      ["0; url=http://OWN/v1/b"] = "0; url=/api/b",
      ["5;URL='/v1'"] = "5;URL='/api'",
      ["5"] = "5",
    })
    assert_rewrites(t, "/v1", STRIP, "link", {
      ["<http://OWN/v1?p=2>; rel=next, </v1>; rel=up"] = "</api?p=2>; rel=next, </api>; rel=up",
    })
    assert_rewrites(t, "/v1", STRIP, "set-cookie", {
      ["path=/v1; Path=/v1/b; Secure"] = "path=/v1; Path=/api/b; Secure",
      ["a=1; path=/v1/; Domain=127.0.0.1"] = "a=1; path=/api/",
      ["a=1; Path=/; Domain=example.org"] = "a=1; Path=/; Domain=example.org",
    })
  end)

  it("stays as it is if the user says so", function(t)
    local options = { strip = "/api", relocate = false }
    assert_rewrites(t, "/v1", options, "location", { ["http://OWN/v1"] = "http://OWN/v1" })
  end)

  for _, kind in ipairs { "nginx", "python" } do
    it("leads curl from a folder of " .. kind .. " back through the proxy", function(t)
      local url = backends.start(t, kind, t:folder({ ["v1/d/index.html"] = "in " }).path)
      for _, headers in ipairs { {}, { host = false } } do
        local proxy = http.proxy(url .. "/v1", { strip = "/api", headers = headers })
        local front = upstream.app(t, proxy):gsub("127%.0%.0%.1", "localhost")
        local seen = process.curl("-4L", "-w%{url_effective}", front .. "/api/d").stdout
        assert.equal("in " .. front .. "/api/d/", seen)
      end
    end)
  end
end)
