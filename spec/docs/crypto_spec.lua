local examples = require "spec.support.examples"

describe("the guide to digests, encryption and passwords", function()
  local page = examples.of "docs/crypto.md"

  for _, name in ipairs { "webhook.lua", "sealed.lua", "accounts.lua" } do
    it("has " .. name, function() page:run(name) end)
  end

  it("has no other example", function() page:check_all_used() end)
end)
