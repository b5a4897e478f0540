local client_side = require "spec.support.http"
local http = require "tidewheel.http"
local json = require "tidewheel.json"
local loop = require "spec.support.loop"

local it = client_side.both_versions(loop.wrap(it))
local serve, get, exchange, head =
  client_side.serve, client_side.get, client_side.exchange, client_side.head

local function says(text)
  return function() return 200, {}, text end
end

local function shows_params(req) return http.json(req.params) end

describe("the router", function()
  it("wraps one route in its own middleware, the first outermost", function(t)
    local function marks(mark)
      return function(inner)
        return function(req) return 200, {}, mark .. select(3, inner(req)) end
      end
    end
    local app = http.router():get("/a", marks "1", marks "2", says "a"):get("/b", says "b")
    local client = serve(t, app)
    assert.same({ "12a", "b" }, { get(client, "/a").body, get(client, "/b").body })
  end)

  it("picks by method and path, and prefers a fixed segment to a parameter", function(t)
    local app = http.router()
    app:get("/", says "root")
    app:get("/users/:id", says "one")
    app:get("/users/me", says "me")
    app:get("/users/:id/posts", says "posts")
    app:delete("/users/:id", says "deleted")
    app:route("PURGE", "/", says "purged")
    local client = serve(t, app)
    for line, body in pairs {
      ["GET /"] = "root",
      ["GET /?users"] = "root",
      ["GET /users/7"] = "one",
      ["GET /users/me"] = "me",
      ["GET /users/m%65"] = "me",
      ["GET /users/me/posts"] = "posts",
      ["DELETE /users/me"] = "deleted",
      ["PURGE /"] = "purged",
    } do
      assert.equal(body, exchange(client, head(line)).body, line)
    end
  end)

  it("decodes parameters once, and an encoded slash does not split a route", function(t)
    local app = http.router()
    app:get("/users/:id", shows_params)
    app:get("/files/*rest", shows_params)
    app:get("/admin/panel", says "admin")
    local client = serve(t, app)
    assert.same({ id = "a/b c+d%41" }, json.decode(get(client, "/users/a%2Fb%20c+d%2541").body))
    assert.same({ rest = "x/y z.txt" }, json.decode(get(client, "/files/x/y%20z.txt?q").body))
    assert.equal(404, get(client, "/admin%2Fpanel").status)
  end)

  it("backs out of a branch that leads nowhere, and takes 100 segments", function(t)
    local app = http.router():get("/:a/b/:c/d", shows_params):get("/:x/*y", shows_params)
    local client = serve(t, app:get(("/:z"):rep(100), shows_params))
    assert.same({ a = "1", c = "2" }, json.decode(get(client, "/1/b/2/d").body))
    assert.same({ x = "1", y = "b/2/e" }, json.decode(get(client, "/1/b/2/e").body))
    assert.same({ z = "v" }, json.decode(get(client, ("/v"):rep(100)).body))
    assert.matches("at most 100", loop.raised(app.get, app, ("/a"):rep(101), print))
  end)

  it("takes Lua's pattern characters literally", function(t)
    local app = http.router()
    app:get("/a.b-c/:id", says "found")
    local client = serve(t, app)
    assert.equal(200, get(client, "/a.b-c/1").status)
    assert.equal(404, get(client, "/axb-c/1").status)
  end)

  it("answers 404, or 405 with the methods that are allowed", function(t)
    local app = http.router()
    app:get("/things/:id", says "")
    app:put("/things/:id", says "")
    local client = serve(t, app)
    for _, target in ipairs { "/nothing", "/things", "/things/", "/things/1/2" } do
      assert.equal(404, get(client, target).status, target)
    end
    local response = exchange(client, head "POST /things/1")
    assert.equal(405, response.status)
    for _, method in ipairs { "GET", "HEAD", "PUT" } do
      assert.matches(method, response.headers.allow)
    end
    assert.not_matches("POST", response.headers.allow)
  end)

  it("answers HEAD from the GET route", function(t)
    local app = http.router()
    app:get("/", says "twelve bytes")
    local client = serve(t, app)
    client:write(head "HEAD /")
    assert.equal("12", client_side.read_head(client).headers["content-length"])
    assert.equal("twelve bytes", get(client, "/").body)
  end)

  it("runs middleware outermost first, around every route and the 404", function(t)
    local app = http.router()
    local function wrap_in(name)
      return function(inner)
        return function(req)
          local status, headers, body = inner(req)
          return status, headers, ("%s(%s)"):format(name, body)
        end
      end
    end
    app:get("/early", says "early")
    app:use(wrap_in "outer")
    app:use(wrap_in "inner")
    app:get("/late", says "late")
    local client = serve(t, app)
    assert.equal("outer(inner(early))", get(client, "/early").body)
    assert.equal("outer(inner(late))", get(client, "/late").body)
    assert.matches("^outer%(inner%(", get(client, "/missing").body)
  end)
end)
