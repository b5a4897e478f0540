local backends = require "spec.support.backends"
local http = require "tidewheel.http"
local json = require "tidewheel.json"
local loop = require "spec.support.loop"
local side = require "spec.support.http"
local upstream = require "spec.support.upstream"

local it = side.both_versions(loop.wrap(it))
local serve, get = side.serve, side.get

local FILES = { ["admin/x"] = "secret", ["key"] = "secret", ["open/x"] = "open" }

local SPELLINGS = [[/admin/x //admin/x ///admin//x /./admin/x /%2e/admin/x /admin%2Fx /admin%2fx
  /%2Fadmin/x /.%2Fadmin/x /%61dmin/x /open/../admin/x /open/%2e%2E/admin/x /open/..%2Fadmin/x
  /open//../admin/x /a%2Fb/../admin/x /../admin/x /admin/./x /admin/x/. /admin\x /admin%5Cx
  /\admin/x /\open/admin/x //open/admin/x /open/..\admin/x /admin;a/x /;/admin/x /.;/admin/x
  /open/..;/admin/x /%2561dmin/x /admin%252Fx /admin%25%32%46x /open/%252e%252e/admin/x
  /admin;a%2Fb\c/x /key //key /key/. /key%2F /key%2F. /key;a /key/a/.. /%256bey /admin%%32%46x
  /%%361dmin/x /%6%31dmin/x /%/../admin/x /open/%%32e%%32e/admin/x /admin%u002Fx /admin/%/../x]]

---Adds seeded spellings of the two secrets, with odd pieces before, within and after each.
local function add_spellings(count)
  local joints = {}
  for joint in
    ([[/ / / // /./ /%2e/ %2F \ %5C %252F ;a/ ;/ /;a/ /.;/ ;a%2F /a/../ /a%2Fb/../ /a//../
    /a\../ %2F.%2F %3B/ /%252e/ /. ;a]]):gmatch "%S+"
  do
    joints[#joints + 1] = joint
  end
  math.randomseed(13)
  local function odd(least)
    local text = ""
    for _ = 1, math.random(least, 2) do
      text = text .. joints[math.random(#joints)]
    end
    return text
  end
  for i = 1, count do
    local name = i % 2 == 0 and "key" .. odd(0) or "admin" .. odd(1) .. "x"
    SPELLINGS = SPELLINGS .. " /" .. odd(0) .. name
  end
end
add_spellings(100)

local function denied() return http.status(401) end

local GUARDS = {
  route = function(app)
    return http.router():get("/admin/*", denied):get("/key", denied):get("/*", app)
  end,
  middleware = function(app)
    return function(req)
      if req.path:find "^/admin/" or req.path == "/key" then return denied() end
      return app(req)
    end
  end,
}

---A configuration's routes, which name what they serve with `keys`.
local function serve_routes(t, keys)
  local barred = { allow = "192.0.2.1" }
  return (serve(t, nil, { routes = { ["/"] = keys, ["/admin/"] = barred, ["/key"] = barred } }))
end

local function assert_guarded(t, app, keys)
  local peers = { routes = keys and serve_routes(t, keys) }
  for name, guard in pairs(GUARDS) do
    peers[name] = serve(t, guard(app))
  end
  for name, peer in pairs(peers) do
    assert.equal("open", get(peer, "/open/x").body)
    for path in SPELLINGS:gmatch "%S+" do
      assert.not_equal("secret", get(peer, path).body, name .. " " .. path)
      if not t.http2 then
        assert.not_equal("secret", get(peer, "http://a" .. path).body, name .. " " .. path)
      end
    end
  end
end

describe("no spelling of a path gets round a guard", function()
  for _, kind in ipairs { "nginx", "node", "python" } do
    it("in front of " .. kind, function(t)
      local url = backends.start(t, kind, t:folder(FILES).path)
      assert_guarded(t, http.proxy(url), { proxy = url })
    end)
  end

  it("in front of static files", function(t)
    local root = t:folder(FILES).path
    assert_guarded(t, http.static(root), { root = root })
  end)

  it("of a configuration, by letter case or a last slash", function(t)
    for _, keys in ipairs { { proxy = upstream.app(t, upstream.mirror) }, { app = upstream.mirror } } do
      local peer = serve_routes(t, keys)
      for path in ("/ADMIN/x /%41dmin/x //Admin%2Fx /Admin /Key /KEY;a"):gmatch "%S+" do
        assert.equal(400, get(peer, path).status, path)
      end
      assert.same({ 403, 403 }, { get(peer, "/admin").status, get(peer, "/key/").status })
      for path in ("/Open/X/ /Admins /100%25 /a%2Fb /a;v=1/b"):gmatch "%S+" do
        assert.equal(path, json.decode(get(peer, path).body).target)
      end
    end
  end)

  it("in front of an app that opens what `*` matched", function(t)
    local root = t:folder(FILES).path
    local function open(req) return 200, {}, http.file(root .. "/" .. req.rest) end
    assert_guarded(t, http.router():get("/admin/*", denied):get("/key", denied):get("/*", open))
  end)

  it("that lets only some paths in", function(t)
    local app = http.router():get("/admin/*", function() return 200, {}, "secret" end)
    local peer = serve(t, function(req)
      if req.path:find "^/open/" then return app(req) end
      return denied()
    end)
    assert.equal(401, get(peer, "/open/../admin/x").status)
    assert.equal(400, get(peer, "/admin/..%2Fopen/x").status)
  end)

  it("in front of a server that heeds neither letter case nor a last slash", function(t)
    local url = upstream.app(t, upstream.mirror)
    local function guarded(app) return serve(t, GUARDS.route(app):get("/Staff/:id", denied)) end
    local peer = guarded(http.router():get("/inner", denied):get("/*", http.proxy(url)))
    local trusting = guarded(http.proxy(url, { guard_paths = false }))
    local lookalikes = "/ADMIN/x /%41dmin/x //Admin%2Fx /admin /Key /key/ /KEY;a /staff/7/ /Inner"
    for path in lookalikes:gmatch "%S+" do
      assert.same({ path, 400, 200 }, { path, get(peer, path).status, get(trusting, path).status })
    end
    for path in ("/ /Open/X/ /Admins /key/a /staff /100%25"):gmatch "%S+" do
      assert.equal(path, json.decode(get(peer, path).body).target)
    end
  end)

  it("that lies beneath a proxied parameter", function(t)
    local app = http.router():get("/users/:id", http.proxy(upstream.app(t, upstream.mirror)))
    local peer = serve(t, app:get("/users/:id/keys", denied):get("/*", denied))
    assert.equal(400, get(peer, "/users/a%2Fkeys").status)
    assert.equal(200, get(peer, "/users/a%2Fb").status)
  end)
end)

describe("a path", function()
  it("is seen without empty or dot segments", function(t)
    local peer = serve(t, function(req) return 200, {}, req.path end)
    for target, path in pairs {
      ["//a///b//"] = "/a/b/",
      ["/a/./b/../c/%2E"] = "/a/c/",
      ["/../.."] = "/",
      ["/%2Fa%2F.%2F.%2Fb"] = "/a/b",
      ["/.a/..b/.../c.?d=/../"] = "/.a/..b/.../c.",
      ["/a%b@x/%/%%41%2"] = "/a%b@x/%/%A%2",
      ["/a;b\\c%2541%20"] = "/a;b\\c%41 ",
    } do
      assert.equal(path, get(peer, target).body)
    end
  end)

  it("keeps its slashes in a route's parameters", function(t)
    local function shows(req) return http.json(req.params) end
    local app = http.router():get("/queues/:host/jobs", shows):get("/fetch/*url", shows)
    local peer = serve(t, app:get("/queues/:host", shows):get("/queues/:host/about", denied))
    assert.equal("/", json.decode(get(peer, "/queues/%2F/jobs").body).host)
    assert.equal("a/about", json.decode(get(peer, "/queues/a%2Fabout").body).host)
    assert.equal("http://a//b", json.decode(get(peer, "//fetch/http://a//b").body).url)
  end)

  it("reaches an upstream as it was sent, unless that could mislead it", function(t)
    local url = upstream.app(t, upstream.mirror)
    local function arriving(peer, target) return json.decode(get(peer, target).body).target end
    local routed = serve(t, GUARDS.route(http.proxy(url)))
    local checked = serve(t, GUARDS.middleware(http.proxy(url)))
    local trusting = serve(t, GUARDS.middleware(http.proxy(url, { guard_paths = false })))
    for target in ("/queues/%2F/jobs /hosts/%2F /a//b /a%2Fb /100%25 /a%2520b /.a?//;"):gmatch "%S+" do
      assert.same({ target, target }, { arriving(routed, target), arriving(checked, target) })
    end
    for target in ("/a;v=1/b /a%5Cb /a%252Fb"):gmatch "%S+" do
      assert.same({ target, target }, { arriving(routed, target), arriving(trusting, target) })
    end
    for _, peer in ipairs { routed, checked, trusting } do
      assert.equal("/a%25b@x/%25?%", arriving(peer, "/a%b@x/%?%"))
    end
    assert.equal("/a%3Bb", arriving(checked, "/a;b"))
    assert.equal("/a/b%5Cc", arriving(routed, "//a/./b\\c"))
  end)

  it("loses a prefix however that is spelled", function(t)
    local proxy = http.proxy(upstream.app(t, upstream.mirror), { strip = "/a/b" })
    local peer = serve(t, http.router():get("/a/b/*", proxy))
    for _, target in ipairs { "//a/b/c", "/a//b/c", "/a/./b/c", "/a/b//c", "/%61/b/c" } do
      assert.equal("/c", json.decode(get(peer, target).body).target)
    end
  end)
end)
