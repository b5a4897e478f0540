local crypto = require "tidewheel.crypto"
local http = require "tidewheel.http"
local json = require "tidewheel.json"
local loop = require "spec.support.loop"
local net = require "tidewheel.internal.net"
local process = require "spec.support.process"
local side = require "spec.support.http"
local upstream = require "spec.support.upstream"

local it, get = loop.wrap(it), side.get

local function serve(t, options) return (side.serve(t, nil, options)) end

local function says(name)
  return { app = function(req) return 200, {}, name .. " " .. tostring(req.rest) end }
end

local function on_host(peer, host, target)
  return side.exchange(peer, ("GET %s HTTP/1.1\r\nHost: %s\r\n\r\n"):format(target, host))
end

local function users(t, name)
  return t:file(name .. ":" .. process.output { "openssl", "passwd", "-5", "tide" })
end

local function as(name) return "Authorization: Basic " .. crypto.base64(name .. ":tide") end

describe("routes", function()
  it("go by the longest prefix of whole segments", function(t)
    local routes = { ["/a"] = says "a", ["/a/b/"] = says "b", ["/Café/"] = says "c" }
    local peer = serve(t, { routes = routes, app = says("top").app })
    for target, expected in pairs {
      ["/"] = "top nil",
      ["/ab"] = "top nil",
      ["/a"] = "a ",
      ["/a/bc?d"] = "a bc",
      ["/a/b/"] = "b ",
      ["/a/b/c/d%20e"] = "b c/d e",
      ["//a//b/c//d%2Fe"] = "b c//d/e",
      ["/x/../a/b/c"] = "b c",
      ["/Caf%C3%A9/x"] = "c x",
    } do
      assert.equal(expected, get(peer, target).body, target)
    end
    assert.equal("./b/?q", get(peer, "/a/b?q").headers.location)
    assert.equal(404, get(serve(t, { routes = routes }), "/other").status)
  end)

  it("give a folder what follows the prefix, and a backend the whole path", function(t)
    local url, root = upstream.app(t, upstream.mirror), t:folder({ ["x/y"] = "file" }).path
    local peer = serve(t, {
      routes = {
        ["/files"] = { root = root },
        ["/whole/"] = { proxy = url },
        ["/bare/"] = { proxy = { url, strip = "/bare" } },
      },
    })
    assert.equal("file", get(peer, "/files/x/y").body)
    assert.equal("./files/", get(peer, "/files").headers.location)
    assert.equal("/whole/a;v=1?b", json.decode(get(peer, "/whole/a;v=1?b").body).target)
    assert.equal("/a", json.decode(get(peer, "/bare/a").body).target)
  end)

  it("give an archive its prefix", function(t)
    local site = t:own(require("spec.support.news").site({}, "list"))
    local peer = serve(t, { routes = { ["/mail"] = { archive = site.store } } })
    assert.matches("<h1>list</h1>", get(peer, "/mail/list/").body)
    assert.equal("./mail/", get(peer, "/mail").headers.location)
  end)
end)

describe("a key for any level", function()
  it("merges headers and error pages, and puts them on every refusal", function(t)
    local pages = t:folder({ ["404.html"] = "lost", ["403.html"] = "barred" }).path
    local peer = serve(t, {
      headers = { a = "server", b = "server", c = "server" },
      errors = { [404] = pages .. "/404.html" },
      hosts = {
        ["example.org"] = {
          headers = { B = "host" },
          errors = { [403] = pages .. "/403.html" },
          routes = {
            ["/in/"] = { root = pages, headers = { c = false }, allow = "10.0.0.0/8" },
            ["/api/"] = { root = pages, errors = "json", headers = false },
          },
        },
      },
    })
    local function seen(reply)
      return { reply.status, reply.body, reply.headers.a, reply.headers.b, reply.headers.c }
    end
    assert.same({ 403, "barred", "server", "host" }, seen(get(peer, "/in/")))
    assert.same({ 404, "lost", "server", "host", "server" }, seen(get(peer, "/")))
    assert.same({ 404, '{"error":"Not Found"}' }, seen(get(peer, "/api/x")))
    assert.equal("server", get(peer, "/in%2Fx").headers.a)
    local other = on_host(peer, "other", "/")
    assert.same({ 421, "server" }, { other.status, other.headers.b })
  end)

  it("holds until an inner level replaces it or turns it off", function(t)
    local app = says("in").app
    local peer = serve(t, {
      users = users(t, "ann"),
      routes = {
        ["/"] = { app = app },
        ["/open/"] = { users = false },
        ["/bo/"] = { app = app, users = users(t, "bo") },
        ["/bo/big/"] = { max_body = "1KiB" },
      },
    })
    for target, expected in pairs {
      ["/x"] = { 401, 200, 401 },
      ["/open/x"] = { 200, 200, 200 },
      ["/bo/x"] = { 401, 401, 200 },
      ["/bo/big/x"] = { 401, 401, 200 },
    } do
      local function status(...) return get(peer, target, ...).status end
      assert.same(expected, { status(), status(as "ann"), status(as "bo") }, target)
    end
    assert.equal("in big/x", get(peer, "/bo/big/x", as "bo").body)
    assert.equal(400, get(peer, "/open%2Fx").status)
  end)

  it("counts a request against each level's rate", function(t)
    local routes = { ["/"] = says "", ["/a/"] = { rate = "1/h" }, ["/b/"] = { rate = "1/h" } }
    local peer, statuses = serve(t, { rate = "4/h", routes = routes }), {}
    for i, target in ipairs { "/a/", "/a/", "/b/", "/", "/" } do
      statuses[i] = get(peer, target).status
    end
    assert.same({ 200, 429, 200, 200, 429 }, statuses)
  end)

  it("sets the body limit and compression", function(t)
    local function echo(req) return 200, {}, req:body() end
    local peer = serve(t, {
      gzip = true,
      max_body = 500,
      routes = { ["/"] = { app = echo }, ["/big/"] = { max_body = "1KiB", gzip = false } },
    })
    local function post(target, size)
      local text = side.post(target, ("x"):rep(size), "Accept-Encoding: gzip")
      local reply = side.exchange(peer, text)
      return { reply.status, reply.headers["content-encoding"] }
    end
    assert.same({ 200, "gzip" }, post("/", 500))
    assert.same({ 200 }, post("/big/", 501))
    assert.same({ 413 }, post("/", 501))
  end)
end)

describe("a redirect", function()
  it("adds what follows its prefix, and never names another host", function(t)
    local peer = serve(t, {
      routes = {
        ["/blog/"] = { redirect = "https://blog.example.org/posts/" },
        ["/old"] = { redirect = "/" },
        ["/faq"] = { redirect = "/help.html" },
      },
    })
    for target, location in pairs {
      ["/blog/a%2Fb?c"] = "https://blog.example.org/posts/a%2Fb?c",
      ["/blog"] = "https://blog.example.org/posts/",
      ["/faq?a"] = "/help.html?a",
      ["/old//example.net"] = "/example.net",
      ["/old/\\example.net"] = "/example.net",
    } do
      local reply = get(peer, target)
      assert.same({ 308, location }, { reply.status, reply.headers.location })
    end
  end)

  it("sends every host to HTTPS, but for a certificate's challenges", function(t)
    local CHALLENGE = "/.well-known/acme-challenge/token"
    local acme = t:folder({ [CHALLENGE:sub(2)] = "proof", other = "private" }).path
    local peer = serve(t, { redirect = "https", acme = acme })
    assert.equal("https://a.test/other?b", on_host(peer, "A.test:80", "/other?b").headers.location)
    assert.equal("https://[::1]/", on_host(peer, "[::1]:80", "/").headers.location)
    assert.equal("proof", get(peer, CHALLENGE).body)
    assert.equal(308, get(peer, "/.well-known/acme-challenge/../../other").status)
    assert.equal(400, side.exchange(peer, "GET / HTTP/1.0\r\n\r\n").status)

    local hosts = { ["example.org"] = { redirect = "https:8443" } }
    assert.equal(
      "https://example.org:8443/",
      get(serve(t, { hosts = hosts }), "/").headers.location
    )
    local guarded = serve(t, { hosts = hosts, acme = acme, allow = "10.0.0.0/8" })
    assert.same({ 403, "proof" }, { get(guarded, "/").status, get(guarded, CHALLENGE).body })
  end)
end)

describe("a mistake in a site", function()
  local URL, FILES = "http://127.0.0.1:1", { root = "." }
  for expected, options in pairs {
    ['proxy[2] cannot be used: it must start with http:// or https://, as in "http://b:80"'] = {
      proxy = { URL, "b:80" },
    },
    ["proxy is empty: give it a backend's URL"] = { proxy = {} },
    ["twice: list each backend once"] = { proxy = { URL, URL } },
    ["proxy has both items and a url"] = { proxy = { URL, url = URL } },
    ["proxy.backends is unknown (did you mean url?)"] = { proxy = { backends = { URL } } },
    ['address = "unix:/a"'] = { proxy = "unix:/a" },
    ["address stands for one server"] = { proxy = { URL, URL .. "0", address = "unix:/a" } },
    ['routes has "api", which must start with /'] = { routes = { api = FILES } },
    ["a prefix already matches all"] = { routes = { ["/a/*"] = FILES } },
    ["has a parameter"] = { routes = { ["/a/:id"] = FILES } },
    ["has a dot segment"] = { routes = { ["/a/.."] = FILES } },
    ["take for the same path: keep one"] = { routes = { ["/a"] = FILES, ["/A/"] = FILES } },
    ["routes is empty"] = { routes = {} },
    ['routes["/a/"]: one of these is needed'] = { routes = { ["/a/"] = { gzip = true } } },
    ['routes["/"]: the root beside routes already'] = { root = ".", routes = { ["/"] = FILES } },
    ["give each a prefix in routes"] = { root = ".", proxy = URL },
    ['put it under a host, or under hosts["*"]'] = { routes = { ["/"] = FILES }, hosts = {} },
    ['routes["/"].auth is unknown (did you mean users?)'] = { routes = { ["/"] = { auth = "a" } } },
    ['routes["/"].rate.rate must be a rate'] = { routes = { ["/"] = { rate = "fast" } } },
    ['hosts["a"]: routes["/"]: users: cannot read passwords'] = {
      hosts = { a = { routes = { ["/"] = { root = ".", users = "no/where" } } } },
    },
    ['the redirect to "/a/b" would come back'] = { routes = { ["/a/"] = { redirect = "/a/b" } } },
    ["would loop on a server with tls"] = { redirect = "https", tls = { cert = "a", key = "b" } },
    ["acme: root"] = { redirect = "https", acme = "no/where" },
  } do
    it(
      "is named: " .. expected,
      function() assert.matches(expected, loop.raised(net.prepare, http.protocol, options), 1, true) end
    )
  end
end)
