local examples = require "spec.support.examples"

describe("the driver guide", function()
  local page = examples.of "docs/drivers.md"

  it("has a script beside luv", function() page:run "beside_luv.lua" end)

  it("has a script beside cqueues", function() page:run "beside_cqueues.lua" end)

  it("has a select driver, and a server on it", function()
    assert.equal(require("socket")._SETSIZE, page:load("select_driver.lua").ceiling)
    page:run "on_select.lua"
  end)

  it("has no other example", function() page:check_all_used() end)
end)
