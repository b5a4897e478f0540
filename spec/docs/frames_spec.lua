local examples = require "spec.support.examples"

describe("the reference to frames", function()
  it("has examples that print what they say", function()
    local page = examples.of "docs/frames.md"
    page:run "reading.lua"
    page:run "postgres_message.lua"
    page:check_all_used()
  end)
end)
