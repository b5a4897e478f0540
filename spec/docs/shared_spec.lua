local examples = require "spec.support.examples"
local redis = require "spec.support.redis"

describe("the guide to shared state", function()
  it("has examples that print what they say", function()
    local page, server <close> = examples.of "docs/shared.md", redis.start()
    page:run "visits.lua"
    page:run "berths.lua"
    page:run "report.lua"
    page:run "room.lua"
    page:run("scores.lua", { REDIS_URL = server.url })
    page:check_all_used()
  end)
end)
