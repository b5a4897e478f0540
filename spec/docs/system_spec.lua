local examples = require "spec.support.examples"

describe("the system guide", function()
  local page = examples.of "docs/system.md"

  for _, name in ipairs { "children", "signals", "pair", "watch", "udp", "files", "offload" } do
    it("has a working " .. name .. ".lua", function() page:run(name .. ".lua") end)
  end

  it("has a module to offload", function() assert.equal(4, page:load("primes.lua").count(10)) end)

  it("has no other example", function() page:check_all_used() end)
end)
