local examples = require "spec.support.examples"

describe("the guide to existing libraries", function()
  local page = examples.of "docs/compat.md"

  for _, name in ipairs { "fetch.lua", "cosocket.lua" } do
    it("has a working " .. name, function() page:run(name) end)
  end

  it("has no other example", function() page:check_all_used() end)
end)
