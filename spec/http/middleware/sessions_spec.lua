local certs = require "spec.support.certs"
local crypto = require "tidewheel.crypto"
local http = require "tidewheel.http"
local it = require("spec.support.loop").wrap(it)
local web = require "spec.support.http"

local OLD, NEW = crypto.token(), crypto.token()

local function serve(t, options, listening)
  local app = http.router():use(http.sessions(options))
  app:get(
    "/",
    function(req)
      return 200, { ["Cache-Control"] = "public, max-age=60" }, req.session.user or "nobody"
    end
  )
  app:get("/in", function(req)
    req.session.user = req.query.as or "ann"
    for n = 1, 20 do
      req.session["key" .. n] = { n, n + 0.5 }
    end
    if req.query.fail then http.fail(tonumber(req.query.fail)) end
    return 204, { ["set-cookie"] = req.query.also }
  end)
  app:get("/out", function(req)
    req.session = nil
    return 204
  end)
  return (web.serve(t, app, listening))
end

local function cookie_in(response)
  return "Cookie: " .. response.headers["set-cookie"]:match "^[^;]*"
end

local function later(t, seconds)
  local time = os.time() + seconds
  local clock = stub(os, "time", function() return time end)
  t:defer(function() clock:revert() end)
end

describe("a session", function()
  web.both_versions(it)("is saved when it changes, and only then, until it is ended", function(t)
    local client = serve(t, { secret = NEW })
    assert.is_nil(web.get(client, "/").headers["set-cookie"])
    local login = web.get(client, "/in")
    local shape = "^session=[%w_-]+; Path=/; Max%-Age=1209[56]%d%d; SameSite=Lax; HttpOnly$"
    assert.matches(shape, login.headers["set-cookie"])
    local page = web.get(client, "/", cookie_in(login))
    assert.same({ "ann", "cookie" }, { page.body, page.headers.vary, page.headers["set-cookie"] })
    local logout = web.get(client, "/out", cookie_in(login))
    assert.matches("^session=; Path=/; Max%-Age=0", logout.headers["set-cookie"])
  end)

  it("is Secure over HTTPS, and goes beside the app's own cookie", function(t)
    local client = serve(t, { secret = NEW }, { tls = certs.server() })
    assert.matches("; Secure\na=1$", web.get(client, "/in?also=a%3D1").headers["set-cookie"])
  end)

  it("is empty if the cookie is changed, or was made for another name or secret", function(t)
    local client = serve(t, { secret = NEW })
    local right = cookie_in(web.get(client, "/in"))
    for _, wrong in ipairs {
      right:sub(1, -2),
      "Cookie: session=",
      "Cookie: session=%00",
      cookie_in(web.get(serve(t, { secret = OLD }), "/in")),
      (cookie_in(web.get(serve(t, { secret = NEW, name = "other" }), "/in")):gsub(
        "other=",
        "session="
      )),
    } do
      assert.equal("nobody", web.get(client, "/", wrong).body)
    end
  end)

  it("moves to a new secret, privately, and still ends when it would have", function(t)
    local old = cookie_in(web.get(serve(t, { secret = OLD, max_age = "2h" }), "/in"))
    later(t, 3600)
    local page = web.get(serve(t, { secret = { NEW, OLD }, max_age = "2h" }), "/", old)
    assert.same({ "ann", "private, max-age=60" }, { page.body, page.headers["cache-control"] })
    local client = serve(t, { secret = NEW, max_age = "2h" })
    assert.equal("ann", web.get(client, "/", cookie_in(page)).body)
    later(t, 3600)
    assert.equal("nobody", web.get(client, "/", cookie_in(page)).body)
  end)

  it("is saved by a refusal, but not by a server's error", function(t)
    local client = serve(t, { secret = NEW })
    assert.equal("ann", web.get(client, "/", cookie_in(web.get(client, "/in?fail=403"))).body)
    assert.is_nil(web.get(client, "/in?fail=503").headers["set-cookie"])
  end)

  it("fails the request if a browser would drop it", function(t)
    assert.equal(500, web.get(serve(t, { secret = NEW }), "/in?as=" .. ("x"):rep(3100)).status)
    t:expect_log "the cookie session is over 4096 bytes"
  end)
end)
