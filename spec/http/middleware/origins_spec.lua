-- CORS and the refusal of cross-site writes.
local crypto = require "tidewheel.crypto"
local http = require "tidewheel.http"
local it = require("spec.support.loop").wrap(it)
local process = require "spec.support.process"
local web = require "spec.support.http"

local FRIEND = "https://friend.example"

local function done() return 200, { vary = "accept", ["Access-Control-Allow-Origin"] = "*" } end

describe("http.same_origin", function()
  it("lets through reads, its own pages, listed origins and programs", function(t)
    local client = web.serve(t, http.same_origin({ origins = FRIEND }, done))
    for _, case in ipairs {
      { 200, "POST" },
      { 200, "GET", "Sec-Fetch-Site: cross-site" },
      { 200, "POST", "Sec-Fetch-Site: same-origin", "Origin: null" },
      { 200, "POST", "Sec-Fetch-Site: none" },
      { 200, "PUT", "Sec-Fetch-Site: cross-site", "Origin: " .. FRIEND },
      { 200, "POST", "Origin: http://example.org" },
      { 403, "POST", "Sec-Fetch-Site: cross-site", "Origin: http://example.org" },
      { 403, "DELETE", "Sec-Fetch-Site: same-site" },
      { 403, "POST", "Origin: null" },
      { 403, "POST", "Origin: http://example.org:81" },
      { 403, "POST", "Origin: " .. FRIEND .. ".other.example" },
    } do
      local head = web.head(case[2] .. " /", table.unpack(case, 3))
      assert.equal(case[1], web.exchange(client, head).status, head)
    end
  end)
end)

describe("http.cors", function()
  local function grant(client, ...)
    return web.get(client, "/", ...).headers["access-control-allow-origin"]
  end

  it("grants only what it was told to, and tells caches so", function(t)
    local client = web.serve(t, http.cors({ origins = { FRIEND } }, done))
    assert.equal(FRIEND, grant(client, "Origin: " .. FRIEND))
    assert.is_nil(grant(client, "Origin: http://friend.example") or grant(client))
    assert.equal("accept\norigin", web.get(client, "/").headers.vary)
    client = web.serve(t, http.cors({ origins = function() return true end }, done))
    assert.equal(FRIEND, grant(client, "Origin: " .. FRIEND))
    assert.is_nil(grant(client, "Origin: null"))
  end)

  it("answers a preflight itself, and leaves any other OPTIONS to the app", function(t)
    local options = { origins = FRIEND, methods = { "put" }, headers = "x-a", max_age = "1h" }
    local client = web.serve(t, http.cors(options, done))
    local function ask(...) return web.exchange(client, web.head("OPTIONS /", ...)) end
    local response = ask("Origin: " .. FRIEND, "Access-Control-Request-Method: PUT")
    response.headers.date = nil
    assert.same({
      ["access-control-allow-origin"] = FRIEND,
      ["access-control-allow-methods"] = "PUT",
      ["access-control-allow-headers"] = "x-a",
      ["access-control-max-age"] = "3600",
      vary = "origin",
    }, response.headers)
    assert.equal(403, ask("Origin: https://a.example", "Access-Control-Request-Method: PUT").status)
    assert.equal(200, ask("Origin: " .. FRIEND).status)
  end)
end)

local PAGE = [[<!doctype html><body><iframe name=sink></iframe>
<form method=post action="API/write?form" target=sink></form><script>
async function ask(path, options) {
  try {
    const reply = await fetch("API" + path, { credentials: "include", ...options });
    return [reply.status, (await reply.text()).trim(), reply.headers.get("x-seen")].join(" ");
  } catch { return "blocked"; }
}
(async () => {
  const results = [
    await ask("/me"),
    await ask("/login", { method: "PUT", headers: { "x-name": "ann" } }),
    await ask("/me"),
    await ask("/bug"),
    "cookie:" + document.cookie,
  ];
  await ask("/write?fetch", { method: "POST", mode: "no-cors" });
  document.forms[0].submit();
  document.body.append("=" + results.join("|") + "=");
})();
</script>]]

describe("in Chromium", function()
  -- Another port is another origin of the same site, so SameSite lets the cookie go with it.
  it("the app's own page and a listed origin's use a session, and no other does", function(t)
    local page, writes
    local function show() return http.html(page) end
    local friend = "http://" .. select(2, web.serve(t, show)).address
    local stranger = "http://" .. select(2, web.serve(t, show)).address

    local app = http.router()
    app:use(function(inner)
      return function(req)
        req:on_reply(function(_, status)
          if req.path == "/write" then writes[#writes + 1] = req.target .. " " .. status end
        end)
        return inner(req)
      end
    end)
    app:use(http.headers { ["x-seen"] = "yes" })
    app:use(http.cors { origins = friend, credentials = true, expose = "x-seen" })
    app:use(http.same_origin { origins = friend })
    app:use(http.sessions { secret = crypto.token() })
    app:get("/", show)
    app:get("/me", function(req) return 200, {}, req.session.name or http.fail(401) end)
    app:get("/bug", function() error "a bug" end)
    app:post("/write", function(req) return req.session.name and 200 or 401 end)
    app:put("/login", function(req)
      req.session.name = req:header "x-name"
      return 200, {}, "in"
    end)
    local own = "http://" .. select(2, web.serve(t, app)).address
    page = PAGE:gsub("API", own)

    local function visit(origin)
      writes = {}
      return { process.chromium(origin):match "</script>%s*=(.*)=", table.concat(writes, ", ") }
    end
    local welcome = {
      "401 Unauthorized yes|200 in yes|200 ann yes|500 Internal Server Error yes|cookie:",
      "/write?fetch 200, /write?form 200",
    }
    assert.same(welcome, visit(own))
    assert.same(welcome, visit(friend))
    assert.same(
      { "blocked|blocked|blocked|blocked|cookie:", "/write?fetch 403, /write?form 403" },
      visit(stranger)
    )
    t:expect_log "a bug"
  end)
end)
