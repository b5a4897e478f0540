local examples = require "spec.support.examples"
local it = require("spec.support.loop").wrap(it)
local process = require "spec.support.process"

describe("the deployment guide", function()
  local page = examples.of "docs/deploy.md"

  it("has a configuration whose protocol says goodbye", function(t)
    local server = t:server {
      ["config.lua"] = page:text "production.lua",
      ["clock.lua"] = page:text "clock.lua",
    }
    for _, step in ipairs { { "reload", "call again" }, { "stop", "closing" } } do
      local command, farewell = table.unpack(step)
      local client = t:connect(server[1])
      assert.matches("^%d%d:%d%d:%d%d$", client:ask "time?")
      process.output { process.TIDEWHEEL, command, server.folder.path .. "/tidewheel.sock" }
      assert.equal("bye: " .. farewell .. "\r\n", client:read_all())
    end
    assert.equal(0, server.process:wait())
    page:check_all_used()
  end)
end)
