local examples = require "spec.support.examples"

describe("the fiber guide", function()
  local page = examples.of "docs/fibers.md"

  for name in ("first deadline nursery pipeline limit locals generator stuck"):gmatch "%S+" do
    it(
      "has a script " .. name .. ".lua that prints what it says",
      function() page:run(name .. ".lua") end
    )
  end

  it("has no other example", function() page:check_all_used() end)
end)
