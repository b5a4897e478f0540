-- Headers that reach every reply, and the form of error replies.
local http = require "tidewheel.http"
local it = require("spec.support.loop").wrap(it)
local json = require "tidewheel.json"
local web = require "spec.support.http"

local both = web.both_versions(it)

local function site(...)
  local app = http.router()
  for _, middleware in ipairs { ... } do
    app:use(middleware)
  end
  app:get("/", function() return 200, nil, "home" end)
  app:get("/pieces", function() return 200, {}, ("abc"):gmatch "." end)
  app:get("/fail", function() http.fail(401, "Who?", { ["WWW-Authenticate"] = "Bearer" }) end)
  app:get("/bug", function() error "the password is hunter2" end)
  app:get("/header", function() return 200, { name = "\n" } end)
  app:get("/nothing", function() end)
  app:get("/own", function() return 404, { ["content-type"] = "text/html" }, "<p>Gone" end)
  app:post("/small", http.max_body(2, function(req) return 200, {}, req:body() end))
  return app
end

describe("a header that middleware sets", function()
  both("reaches every kind of reply", function(t)
    local client = web.serve(t, site(http.headers { ["X-Site"] = "tides" }))
    for path, status in pairs {
      ["/"] = 200,
      ["/pieces"] = 200,
      ["/fail"] = 401,
      ["/missing"] = 404,
      ["/small"] = 405,
      ["/bug"] = 500,
      ["/header"] = 500,
      ["/nothing"] = 500,
    } do
      local response = web.get(client, path)
      assert.same({ status, "tides" }, { response.status, response.headers["x-site"] }, path)
    end
    local response = web.exchange(client, web.post("/small", "too long"))
    assert.same({ 413, "tides" }, { response.status, response.headers["x-site"] })
    for _, pattern in ipairs { "hunter2", "control character", "must return a status" } do
      t:expect_log(pattern)
    end
  end)

  it("gives way to a nearer one, adds to cookies, and leaves the app's table alone", function(t)
    local own = { A = "app", ["Set-Cookie"] = { "a=1" }, Server = "old" }
    local inner = http.headers({ a = "inner", b = "inner", c = false }, function(req)
      req:set_reply_header("D", "first")
      req:set_reply_header("d", "second")
      return 200, own
    end)
    local outer = { b = "outer", c = "outer", e = 5, server = false, ["set-cookie"] = "b=2" }
    local client = web.serve(t, http.headers(outer, inner))
    for _ = 1, 2 do
      local headers = web.get(client, "/").headers
      headers.date, headers["content-length"] = nil, nil
      local expected =
        { a = "app", b = "inner", d = "second", e = "5", ["set-cookie"] = "b=2\na=1" }
      assert.same(expected, headers)
    end
    assert.same({ A = "app", ["Set-Cookie"] = { "a=1" }, Server = "old" }, own)
  end)

  it("does not hide a failure from a transaction around it", function(t)
    local seen = {}
    local function transaction(app)
      return function(req)
        local _end <close> = setmetatable({}, {
          __close = function(_, err) seen[#seen + 1] = err and "rollback" or "commit" end,
        })
        local status, headers, body = app(req)
        return status, headers, body
      end
    end
    local inside = { http.errors "json", http.cors { origins = "*" }, http.headers { a = "b" } }
    local client = web.serve(t, site(transaction, table.unpack(inside)))
    for _, path in ipairs { "/", "/fail", "/bug" } do
      assert.equal("b", web.get(client, path).headers.a)
    end
    t:expect_log "hunter2"
    assert.same({ "commit", "rollback", "rollback" }, seen)
  end)

  it("gives a 500 if it is malformed or fails, and the body is closed", function(t)
    local file = io.open(t:file "text")
    local client = web.serve(t, function(req)
      if req.path == "/value" then req:set_reply_header("a", "b\r\nc: d") end
      if req.path ~= "/raise" then return 204 end
      req:on_reply(function() error "no header today" end)
      return 200, {}, file
    end)
    assert.equal(500, web.get(client, "/value").status)
    assert.equal(500, web.get(client, "/raise").status)
    assert.equal(204, web.get(client, "/").status)
    assert.equal("closed file", io.type(file))
    t:expect_log "control character"
    t:expect_log "no header today"
  end)
end)

describe("http.errors", function()
  both("makes JSON of what is raised, refused or broken, and keeps the headers", function(t)
    local client = web.serve(t, site(http.errors "json", http.gzip))
    for path, message in pairs {
      ["/fail"] = "Who?",
      ["/missing"] = "Not Found",
      ["/small"] = "Method Not Allowed",
      ["/bug"] = "Internal Server Error",
      ["/header"] = "Internal Server Error",
    } do
      local response = web.get(client, path, "Accept-Encoding: gzip")
      assert.equal("application/json", response.headers["content-type"])
      assert.same({ error = message }, json.decode(response.body))
    end
    assert.equal("Bearer", web.get(client, "/fail").headers["www-authenticate"])
    assert.equal("OPTIONS, POST", web.get(client, "/small").headers.allow)
    assert.equal("<p>Gone", web.get(client, "/own").body)
    t:expect_log "hunter2"
    t:expect_log "control character"
  end)

  it("sends pages by status, except where an inner one applies", function(t)
    local folder = t:folder { ["404.html"] = "<p>Lost", ["5xx.html"] = "<p>Sorry" }
    local app =
      site(http.errors { [404] = folder.path .. "/404.html", ["5xx"] = folder.path .. "/5xx.html" })
    app:get("/api", http.errors("json", function() return http.status(404) end))
    local client = web.serve(t, app)
    local lost = web.get(client, "/missing")
    assert.same({ 404, "<p>Lost" }, { lost.status, lost.body })
    assert.equal("text/html; charset=utf-8", lost.headers["content-type"])
    assert.equal("<p>Sorry", web.get(client, "/bug").body)
    assert.equal("Who?\n", web.get(client, "/fail").body)
    assert.equal('{"error":"Not Found"}', web.get(client, "/api").body)
    t:expect_log "hunter2"
  end)

  it("falls back on plain text, with the headers, if the app's function fails", function(t)
    local function shape(_, problem)
      if problem.status == 401 then return http.redirect "/login" end
      error "a broken template"
    end
    local client = web.serve(t, site(http.headers { a = "b" }, http.errors(shape)))
    assert.equal("/login", web.get(client, "/fail").headers.location)
    local response = web.get(client, "/missing")
    assert.same({ "Internal Server Error\n", "b" }, { response.body, response.headers.a })
    t:expect_log "a broken template"
  end)
end)

describe("a mistake in a middleware's options", function()
  for _, case in ipairs {
    { "headers", { ["x y"] = "1" }, 'has "x y", which is not a header\'s name' },
    { "headers", { a = "1\n" }, "http.headers.a has a control character" },
    { "headers", { a = "$host" }, "has $host" },
    { "headers", { ["Content-Length"] = 1 }, "which the server sets" },
    { "allow", {}, "http.allow is empty" },
    { "allow", { "localhost" }, "http.allow[1] must be an IP address" },
    { "errors", { [200] = "a.html" }, "has 200, which is not a status" },
    { "errors", { [404] = "missing.html" }, "cannot read the error page missing.html" },
    { "cors", { origins = "*", credentials = true }, "any site could act as your users" },
    { "cors", { origin = "*" }, "did you mean origins?" },
    { "cors", { origins = { "https://*.example.org" } }, "must be an origin" },
    { "same_origin", { origins = "*" }, "must be an origin" },
    { "sessions", {}, "http.sessions.secret is missing" },
    { "sessions", { secret = "hunter2" }, "must have 32 bytes or more" },
    { "rate_limit", "100", 'must be a rate such as "100/s"' },
    { "rate_limit", "0/s", 'must be a rate such as "100/s"' },
    { "bearer_auth", { tokens = {} }, "http.bearer_auth.tokens is empty" },
    { "bearer_auth", { tokens = { a = "x", b = "x" } }, "have the same token" },
    { "basic_auth", "missing", "cannot read passwords" },
    { "validate", { name = "string" }, "must be a rule from tidewheel.schema" },
  } do
    it(("is refused by %s: %s"):format(case[1], case[3]), function()
      assert.error_matches(function() http[case[1]](case[2]) end, case[3], 1, true)
    end)
  end
end)
