local client = require "tidewheel.http.client"
local examples = require "spec.support.examples"
local it = require("spec.support.loop").wrap(it)
local upstream = require "spec.support.upstream"

describe("the client guide", function()
  local page = examples.of "docs/client.md"

  it("has a request with a query and JSON", function() page:run "ask.lua" end)

  it("has one that streams both ways", function() page:run "stream.lua" end)

  it("has an app with a proxy and a child's output", function(t)
    local url = upstream.app(t, page:load "front.lua"(upstream.app(t, upstream.mirror)))
    assert.equal("/v1/tides?day=3", client.get(url .. "/api/tides?day=3"):json().target)
    assert.equal("1\n2\n3\n", client.get(url .. "/count").body)
  end)

  it("has no other example", function() page:check_all_used() end)
end)
