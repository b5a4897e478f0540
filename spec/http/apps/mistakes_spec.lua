local certs = require "spec.support.certs"
local client_of = require "spec.support.http"
local http = require "tidewheel.http"
local loop = require "spec.support.loop"
local net = require "tidewheel.internal.net"
local process = require "spec.support.process"
local tw = require "tidewheel"

local it, raised = loop.wrap(it), loop.raised

describe("a cookie", function()
  local function app(req)
    local options = req.path == "/plain" and { secure = false } or nil
    local function make() return http.cookie("a", "b", options) end
    return 200, {}, req.path == "/child" and tw.fiber(make):await() or make()
  end

  local function is_secure(text) return assert(text:match "^a=b;.*"):find "; Secure$" ~= nil end

  it("is Secure over HTTPS, by either version, unless it says not", function(t)
    local _, listener = client_of.serve(t, app, { tls = certs.server() })
    for _, version in ipairs { "--http1.1", "--http2" } do
      for path, expected in pairs { ["/"] = true, ["/child"] = true, ["/plain"] = false } do
        local url = "https://" .. listener.address .. path
        assert.equal(expected, is_secure(process.curl(version, "--cacert", certs.ca(), url).stdout))
      end
    end
  end)

  it("is Secure behind a believed proxy, for the requests that came by HTTPS", function(t)
    local HTTPS = "X-Forwarded-Proto: https"
    local client = client_of.serve(t, app, { forwarded = { from = { "127.0.0.1" } } })
    client:write(client_of.head("GET /", HTTPS), client_of.head "GET /")
    assert.is_true(is_secure(client_of.read(client).body))
    assert.is_false(is_secure(client_of.read(client).body))
    assert.is_false(is_secure(client_of.get(client_of.serve(t, app), "/", HTTPS).body))
  end)
end)

describe("a ready-made reply", function()
  it("takes headers, which win over its own and are left as they were", function(t)
    local given = { ["X-Id"] = "7", ["Content-Type"] = "text/x-mine" }
    for _, app in ipairs {
      function() return http.json({}, 200, given) end,
      function() return http.html("<p>", nil, given) end,
      function() return http.status(401, nil, given) end,
      function() http.fail(401, nil, given) end,
      function() return http.redirect("/", 302, given) end,
    } do
      local headers = client_of.get(client_of.serve(t, app), "/").headers
      assert.same({ "7", "text/x-mine" }, { headers["x-id"], headers["content-type"] })
    end
    assert.same({ ["X-Id"] = "7", ["Content-Type"] = "text/x-mine" }, given)
  end)

  it("gives a 500 if it is raised with a header that cannot be sent", function(t)
    local client = client_of.serve(t, function() http.fail(401, nil, { a = "b\r\nc: d" }) end)
    assert.equal(500, client_of.get(client, "/").status)
    t:expect_log "header"
  end)
end)

describe("an argument that would be dropped", function()
  it(
    "is shown, if it is the message of a call that failed",
    function()
      assert.matches("a failure: no such table", raised(http.json, nil, "no such table", "42P01"))
    end
  )

  it("is refused", function()
    local app = http.router()
    for _, call in ipairs {
      { "then the headers", http.json, {}, {} },
      { "must be a table", http.json, {}, 200, "text/plain" },
      { "then the headers", http.html, "", {} },
      { "then the headers", http.status, 401, {} },
      { "then the headers", http.fail, 401, {} },
      { "then the headers", http.redirect, "/", {} },
      { "not a function from app to app", app.get, app, "/", function() return 200 end, print },
      { "not a function from app to app", app.get, app, "/", false, print },
      { "needs a function", app.get, app, "/", http.gzip, false },
      { "takes one middleware", app.use, app, http.gzip, http.gunzip },
      { "takes one middleware", app.use, app, "/admin", http.gzip },
      { "no options", http.router, { prefix = "/v1" } },
      { "no options", http.gzip, print, { level = 9 } },
      { "no options", http.gunzip, { max = 9 } },
      { "any other host", http.hosts, {}, print },
      { "a.test is named twice", http.hosts, { ["a.test"] = print, ["A.test."] = print } },
      { "takes a function", http.health, { path = "/up" } },
      { "when it is called", http.template, "", { name = 1 } },
    } do
      assert.matches(call[1], raised(table.unpack(call, 2)))
    end
    for name, object in pairs {
      get = tw.channel(1),
      wait = tw.event(),
      await = tw.future(),
      lock = tw.mutex(),
      acquire = tw.semaphore(),
      guard = tw.semaphore(),
    } do
      assert.matches("inside tw.with_timeout", raised(object[name], object, "5s"))
    end
    local fiber = tw.fiber(type, 1)
    assert.matches("tw.with_timeout", raised(fiber.await, fiber, "5s"))
  end)
end)

describe("another server's variable", function()
  it("is refused, and named", function()
    for variable, options in pairs {
      ["$host"] = { redirect = "https://$host" },
      ["$request_uri"] = { hosts = { a = { redirect = "https://example.org$request_uri" } } },
      ["$1"] = { redirect = "https://example.org/$1" },
      ["{host}"] = { redirect = "https://{host}{uri}" },
      ["%{HTTP_HOST}"] = { redirect = "https://%{HTTP_HOST}" },
      ["${BACKEND}"] = { proxy = { url = "http://${BACKEND}" } },
      ["$uri"] = { proxy = "http://127.0.0.1:1/$uri" },
      ["$remote_addr"] = { proxy = { url = "http://a", headers = { ["x-ip"] = "$remote_addr" } } },
      ["$server_name"] = { root = ".", access_log = "$server_name.log" },
    } do
      local message = raised(net.prepare, http.protocol, options)
      assert.matches("has " .. variable .. ", but there are no variables", message, 1, true)
    end
    assert.matches(
      "must be to a URL",
      raised(net.prepare, http.protocol, { redirect = "https://$a" })
    )
  end)

  it(
    "is not seen in a dollar sign of a path's own",
    function()
      assert(net.prepare(http.protocol, { redirect = "https://example.org/odata/$metadata" }))
    end
  )
end)
