-- Who is let in, and how often: logins, addresses and rate limits.
local crypto = require "tidewheel.crypto"
local http = require "tidewheel.http"
local loop = require "spec.support.loop"
local process = require "spec.support.process"
local shared = require "tidewheel.shared"
local testing = require "tidewheel.testing"
local tw = require "tidewheel"
local web = require "spec.support.http"

local plain_it, it = it, loop.wrap(it)

local BEHIND_PROXY = { forwarded = { from = { "127.0.0.1" }, header = "x-forwarded-for" } }

local function whoami(req) return 200, {}, tostring(req.user) end

describe("http.basic_auth", function()
  it("lets curl in with a password from htpasswd", function(t)
    local path = t:file ""
    process.output { "htpasswd", "-b", path, "zoë", "ebb:flow" }
    local client, listener = web.serve(t, http.basic_auth({ users = path, realm = "Port" }, whoami))
    assert.equal("zoë", process.curl("--anyauth", "-u", "zoë:ebb:flow", listener.address).stdout)
    for _, value in ipairs {
      "",
      "Basic",
      "Basic !",
      "Basic " .. crypto.base64 "zoë",
      "Basic " .. crypto.base64 "zoë:ebb",
      "Basic " .. crypto.base64 "zoë:ebb:flow\0",
      "Basic " .. crypto.base64 "ann:ebb:flow",
      "Bearer " .. crypto.base64 "zoë:ebb:flow",
    } do
      local response = web.get(client, "/", "Authorization: " .. value)
      assert.equal(401, response.status, value)
      assert.equal('Basic realm="Port", charset="UTF-8"', response.headers["www-authenticate"])
    end
  end)

  it("asks a function", function(t)
    local client =
      web.serve(t, http.basic_auth(function(name, word) return name == word end, whoami))
    assert.equal("a", web.get(client, "/", "Authorization: bASIC " .. crypto.base64 "a:a").body)
    assert.equal(401, web.get(client, "/", "Authorization: Basic " .. crypto.base64 "a:b").status)
  end)
end)

describe("http.bearer_auth", function()
  for form, options in pairs {
    table = { tokens = { ann = "one", bob = "two" } },
    ["function"] = function(token) return token == "two" and "bob" end,
  } do
    it("finds the user in a " .. form .. ", and tells a wrong token from none", function(t)
      local client = web.serve(t, http.bearer_auth(options, whoami))
      assert.equal("bob", web.get(client, "/", "Authorization: Bearer two").body)
      assert.equal('Bearer realm="Restricted"', web.get(client, "/").headers["www-authenticate"])
      local response = web.get(client, "/", "Authorization: Bearer bob")
      assert.equal(401, response.status)
      assert.matches('error="invalid_token"', response.headers["www-authenticate"])
    end)
  end
end)

describe("http.allow", function()
  it("goes by the client's address, which only a known proxy may name", function(t)
    local app, header = http.allow("192.0.2.0/24", whoami), "X-Forwarded-For: 192.0.2.7"
    assert.equal(403, web.get(web.serve(t, app), "/", header).status)
    local client = web.serve(t, app, BEHIND_PROXY)
    assert.equal(200, web.get(client, "/", header).status)
    assert.equal(403, web.get(client, "/", "X-Forwarded-For: 192.0.3.7").status)
  end)
end)

describe("http.rate_limit", function()
  it("counts each address, and a whole IPv6 /64 as one", function(t)
    local client = web.serve(t, http.rate_limit("1/h", whoami), BEHIND_PROXY)
    for _, case in ipairs {
      { "192.0.2.1", 200 },
      { "192.0.2.2", 200 },
      { "192.0.2.1:99", 429 },
      { "::ffff:192.0.2.2", 429 },
      { "::ffff:192.0.2.3", 200 },
      { "2001:db8::1", 200 },
      { "2001:db8:0:0:ffff::2", 429 },
      { "2001:db8:0:1::1", 200 },
    } do
      assert.equal(case[2], web.get(client, "/", "X-Forwarded-For: " .. case[1]).status, case[1])
    end
    local response = web.get(client, "/", "X-Forwarded-For: 192.0.2.1")
    assert.near(3300, tonumber(response.headers["retry-after"]), 300)
  end)

  it("counts by a key, apart from other limits", function(t)
    local function key(req) return req.query.as ~= "admin" and req.query.as end
    local app = http.router()
    app:get("/a", http.rate_limit({ rate = "1/h", key = key }, whoami))
    app:get("/b", http.rate_limit({ rate = "1/h", key = key }, whoami))
    local client, long = web.serve(t, app), "/a?as=" .. ("x"):rep(2000)
    for _, target in ipairs { "/a?as=127.0.0.1", "/a", "/b", long, long .. "y" } do
      assert.same({ 200, 429 }, { web.get(client, target).status, web.get(client, target).status })
    end
    for _ = 1, 2 do
      assert.equal(200, web.get(client, "/a?as=admin").status)
    end
  end)

  it("refuses what it cannot count, unless told to allow it", function(t)
    shared.configure("unix:" .. t:folder().path .. "/no-redis")
    t:defer(function()
      shared.close()
      shared.configure {}
    end)
    assert.equal(503, web.get(web.serve(t, http.rate_limit("9/s", whoami)), "/").status)
    local lenient = http.rate_limit({ rate = "9/s", if_down = "allow" }, whoami)
    assert.equal(200, web.get(web.serve(t, lenient), "/").status)
    t:expect_log "cannot count requests"
  end)

  it("holds across workers", function(t)
    local server = t:server {
      ["config.lua"] = [[
        local http, own = require "tidewheel.http", require("tidewheel.crypto").token()
        local limited = http.rate_limit("3/h", function() return 204 end)
        local app = http.headers({ worker = own }, limited)
        local server = { listen = "127.0.0.1:0", protocol = "http", app = app }
        return { workers = 2, servers = { server } }
      ]],
    }
    local workers, count, asked, served = {}, 0, 0, 0
    while count < 2 or asked < 10 do
      local client = t:connect(server[1])
      local response = web.get(client, "/")
      count = count + (workers[response.headers.worker] and 0 or 1)
      workers[response.headers.worker] = true
      asked, served = asked + 1, served + (response.status == 204 and 1 or 0)
    end
    assert.equal(3, served)
  end)
end)

describe("a rate limit's period", function()
  plain_it("ends, and lets the client in again", function()
    testing.with_app(http.rate_limit("2/15m", whoami), function(server)
      local function status() return server:get("/").status end
      assert.same({ 200, 200, 429 }, { status(), status(), status() })
      tw.advance(14 * 60000)
      assert.equal(429, status())
      tw.advance(61000)
      assert.equal(200, status())
    end, { virtual = true })
  end)
end)
