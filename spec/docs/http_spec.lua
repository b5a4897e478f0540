local examples = require "spec.support.examples"
local http = require "spec.support.http"
local it = require("spec.support.loop").wrap(it)
local json = require "tidewheel.json"

describe("the HTTP guide", function()
  local page = examples.of "docs/http.md"

  it("has an app with a greeting, a parameter and a JSON body", function(t)
    local client = http.serve(t, page:load "app.lua")
    assert.equal("Hello, World!", http.get(client, "/hello").body)
    local user = http.get(client, "/users/7?q=a+b", "User-Agent: spec").body
    assert.same({ id = "7", q = "a b", agent = "spec" }, json.decode(user))
    assert.equal('{"sum":6}', http.exchange(client, http.post("/sum", "[1,2,3]")).body)
    assert.equal(422, http.exchange(client, http.post("/sum", "1")).status)
  end)

  it("has middleware that guards every route", function(t)
    local client = http.serve(t, page:load "guarded.lua")
    assert.equal(401, http.get(client, "/me").status)
    assert.equal("keeper", http.get(client, "/me", "X-User: keeper").body)
  end)

  it("has bodies that stream both ways", function(t)
    local client = http.serve(t, page:load "streams.lua")
    local upload = http.head("PUT /size", "Content-Length: 3000000") .. ("x"):rep(3000000)
    assert.equal("3000000 bytes", http.exchange(client, upload).body)
    assert.equal("1\n4\n9\n", http.get(client, "/squares").body)
  end)

  it("has an app that switches protocols", function(t)
    local client = http.serve(t, page:load "shout.lua")
    assert.same({ 101, "HO" }, { http.get(client, "/").status, client:ask "ho" })
  end)

  it("has JSON that comes back as it was", function() page:run "values.lua" end)

  it("encodes a list in slices", function() page:run "rows.lua" end)

  it("has no other example", function() page:check_all_used() end)
end)
