local it = require("spec.support.loop").wrap(it)
local schema = require "tidewheel.schema"
local tw = require "tidewheel"

tw.patch_stdlib() -- as under the command

describe("schema.accept of a long list", function()
  local Numbers, numbers = schema.list { of = schema.integer() }, {}
  for i = 1, 100000 do
    numbers[i] = i
  end

  it("lets other fibers run", function()
    local other = tw.fiber(function() end)
    assert.equal(#numbers, #schema.accept(Numbers, numbers))
    assert.is_true(other:is_done())
  end)

  it(
    "obeys a timeout",
    function() assert.equal("timeout", select(3, tw.within(0, schema.accept, Numbers, numbers))) end
  )

  it("works where Lua cannot yield", function()
    local function count() return #schema.accept(Numbers, numbers) end
    assert.equal("100000", (("n"):gsub("n", count)))
  end)
end)
