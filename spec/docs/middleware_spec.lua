local crypto = require "tidewheel.crypto"
local examples = require "spec.support.examples"
local http = require "spec.support.http"
local it = require("spec.support.loop").wrap(it)
local process = require "spec.support.process"

describe("the middleware guide", function()
  local page, secret = examples.of "docs/middleware.md", crypto.token()

  local function serve(t, name)
    return t:server({
      ["config.lua"] = [[return { servers = {
        { listen = "127.0.0.1:0", protocol = "http", app = "a.lua" },
      } }]],
      ["a.lua"] = page:text(name),
    }, { env = { SESSION_SECRET = secret, DEPLOY_TOKEN = secret } })[1].address
  end

  it("has a note that is checked, and kept in a session", function(t)
    local url, jar = serve(t, "notes.lua") .. "/note", t:file ""
    local function curl(...) return process.curl("-b", jar, "-c", jar, url, ...).stdout end
    assert.equal('{"error":"No note yet"}', curl())
    assert.matches('"field":"stars"', curl("-d", "title=Ebb&stars=6"))
    curl("-d", "title=Ebb")
    assert.matches('"stars":3', curl())
  end)

  it("has an API for another origin", function(t)
    local url, origin = serve(t, "api.lua") .. "/me", "Origin: https://app.example.org"
    assert.matches("401.*allow%-origin: https://app", process.curl("-iH", origin, url).stdout)
    assert.equal('{"user":"deploy"}', process.curl("--oauth2-bearer", secret, url).stdout)
  end)

  it("has a middleware that sets headers", function(t)
    local app = page:load "timed.lua"(function() require("tidewheel.http").fail(410) end)
    local headers = http.get(http.serve(t, app), "/").headers
    assert.equal("DENY", headers["x-frame-options"])
    assert.matches("^app;dur=%d+%.%d$", headers["server-timing"])
  end)

  it("has no other example", function() page:check_all_used() end)
end)
