local examples = require "spec.support.examples"
local process = require "spec.support.process"

describe("the testing guide", function()
  local page = examples.of "docs/testing.md"

  it("has a handler", function() assert.equal("shout", page:load("shout.lua").protocol_name) end)

  it("has specs that pass under busted", function()
    page:text "shout_spec.lua"
    page:text "app_spec.lua"
    local build = process.TIDEWHEEL:match "^(.*)/"
    local output = process.output {
      cwd = page.folder.path,
      "lua5.4",
      process.output({ "sh", "-c", "command -v busted" }):match "[^\n]+",
      "--no-auto-insulate",
      ("--lpath=%s/lua/?.lua;%s/lua/?/init.lua;./?.lua"):format(build, build),
      ("--cpath=%s/?.so"):format(build),
      "shout_spec.lua",
      "app_spec.lua",
    }
    assert.matches("5 successes / 0 failures / 0 errors", output)
  end)

  it("has no other example", function() page:check_all_used() end)
end)
