local examples = require "spec.support.examples"
local it = require("spec.support.loop").wrap(it)
local json = require "tidewheel.json"
local support = require "spec.observe.support"

describe("the guide to logs and metrics", function()
  local page = examples.of "docs/observing.md"

  it("has a protocol that logs and counts, and a site that shows it", function(t)
    local site = { ["config.lua"] = page:text "site.lua", ["shout.lua"] = page:text "shout.lua" }
    local server = t:server(site, { listeners = 2 })
    assert.equal("TIDE", t:connect(server[1]):ask "tide")
    local entry = json.decode(support.lines(server, "access.log", 1)[1])
    assert.same({ "tide", 200, 4 }, { entry.request, entry.status, entry.bytes })
    local read = support.scrape(server[2])
    assert.same({ 1, 1 }, { read["shout_lines_total size=short"], read.shout_seconds_count })
  end)

  it("has no other example", function() page:check_all_used() end)
end)
