local certs = require "spec.support.certs"
local client = require "tidewheel.http.client"
local http = require "tidewheel.http"
local loop = require "spec.support.loop"
local upstream = require "spec.support.upstream"
local url = require "tidewheel.http.client.url"

local it = loop.wrap(it)

local app = http.router():route("*", "/mirror", upstream.mirror)
app:route("*", "/loop", function() return http.redirect "loop" end)
app:route(
  "*",
  "/go",
  function(req) return http.redirect(req.query.to, tonumber(req.query.status)) end
)

local function via(base, to, status)
  return ("%s/go?to=%s&status=%d"):format(base, http.escape(to), status or 302)
end

describe("a redirect", function()
  it("turns a POST into a GET, unless it is 307 or 308", function(t)
    local base = upstream.app(t, app)
    for status, keeps in pairs {
      [301] = false,
      [302] = false,
      [303] = false,
      [307] = true,
      [308] = true,
    } do
      local response = assert(client.post(via(base, "mirror", status), { json = 1 }))
      local seen = response:json()
      local expected = keeps and { "POST", "1", "application/json" } or { "GET", "" }
      assert.same(expected, { seen.method, seen.body, seen.headers["content-type"] })
      assert.equal(base .. "/mirror", response.url)
    end
  end)

  it("carries no credential to another origin, nor back from it", function(t)
    local home, away = upstream.app(t, app), upstream.app(t, app)
    local headers = { authorization = "a", cookie = "c", ["x-api-key"] = "k", accept = "text/*" }
    local function arriving(start)
      local seen = assert(client.get(start, { headers = headers })):json().headers
      seen.host, seen["user-agent"] = nil, nil
      return seen
    end
    assert.same(headers, arriving(via(home, home .. "/mirror")))
    assert.same({ accept = "text/*" }, arriving(via(home, away .. "/mirror")))
    assert.same({ accept = "text/*" }, arriving(via(home, via(away, home .. "/mirror"))))
    headers = {}
    assert.same({}, arriving(via(home:gsub("//", "//keeper:secret@"), away .. "/mirror")))
  end)

  it("keeps a request's conditions for as long as it is the same request", function(t)
    local home, away = upstream.app(t, app), upstream.app(t, app)
    local headers = {
      ["if-match"] = '"a"',
      ["if-none-match"] = "*",
      ["if-range"] = '"a"',
      ["if-unmodified-since"] = "Sat, 02 Jan 2027 00:00:00 GMT",
      ["content-range"] = "bytes 3-5/6",
      range = "bytes=3-",
    }
    local function arriving(method, to, status)
      local options = { headers = headers, body = "ebb" }
      local seen = assert(client.request(method, via(home, to .. "/mirror", status), options))
      seen = seen:json().headers
      seen.host, seen["user-agent"], seen["content-length"] = nil, nil, nil
      return seen
    end
    for _, status in ipairs { 301, 302, 307, 308 } do
      assert.same(headers, arriving("PUT", away, status))
    end
    assert.same({ {}, {} }, { arriving("PUT", away, 303), arriving("POST", home, 302) })
    local fetched = arriving("GET", away, 303)
    assert.same({ "bytes=3-", '"a"' }, { fetched.range, fetched["if-range"] })
  end)

  it("shows a client certificate to no other origin", function(t)
    local tls = certs.server { ca = certs.ca(), verify = "optional" }
    local function who(req) return 200, {}, req.conn:tls_info().peer_subject or "nobody" end
    local home, away = upstream.app(t, app, { tls = tls }), upstream.app(t, who, { tls = tls })
    local options = { tls = certs.issue("keeper", { ca = certs.ca() }) }
    assert.matches("keeper", assert(client.get(away, options)).body)
    assert.equal("nobody", assert(client.get(via(home, away), options)).body)
  end)

  it("fails if it loops, leaves TLS or HTTP, or needs a body that is gone", function(t)
    local base, secure = upstream.app(t, app), upstream.app(t, app, { tls = certs.server() })
    assert.equal("bad_redirect", loop.code(client.get(base .. "/loop")))
    assert.equal("bad_redirect", loop.code(client.get(via(base, "file:///tides"))))
    local trusting = { tls = { ca = certs.ca() } }
    assert.equal("bad_redirect", loop.code(client.get(via(secure, base .. "/mirror"), trusting)))
    assert.equal(
      "bad_redirect",
      loop.code(client.put(via(base, "mirror", 307), { body = function() end }))
    )
  end)

  it("is the response if none are to be followed", function(t)
    local response = assert(client.get(upstream.app(t, app) .. "/loop", { redirects = 0 }))
    assert.same({ 303, "loop" }, { response.status, response:header "Location" })
  end)

  it("is resolved as RFC 3986 says", function()
    local base = url.parse "http://example.org/b/c/d;p?q"
    for reference, expected in pairs {
      ["g"] = "/b/c/g",
      ["/g"] = "/g",
      ["?y"] = "/b/c/d;p?y",
      ["#s"] = "/b/c/d;p?q",
      ["."] = "/b/c/",
      ["../g?y/../x"] = "/b/g?y/../x",
      ["../../../g"] = "/g",
      ["..g"] = "/b/c/..g",
    } do
      assert.equal(expected, url.resolve(base, reference).target)
    end
    local other = url.resolve(base, "//[::1]:80?x")
    assert.same(
      { "http://[::1]", "[::1]:80", "/?x" },
      { other.origin, other.address, other.target }
    )
  end)
end)
