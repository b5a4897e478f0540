local examples = require "spec.support.examples"

describe("the testing guide", function()
  local page = examples.of "docs/testing.md"

  it("has a handler", function() assert.equal("shout", page:load("shout.lua").protocol_name) end)

  it("has specs that pass under busted", function()
    assert.equal(3, page:bust "shout_spec.lua")
    assert.equal(2, page:bust "app_spec.lua")
  end)

  it("has no other example", function() page:check_all_used() end)
end)
