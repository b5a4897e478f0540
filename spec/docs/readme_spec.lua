local examples = require "spec.support.examples"
local it = require("spec.support.loop").wrap(it)
local peer = require "spec.support.peer"
local process = require "spec.support.process"
local wait = require "spec.support.wait"

describe("the README", function()
  local page = examples.of "README.md"

  it("has a server that echoes lines", function(t)
    local address = "unix:" .. page.folder.path .. "/echo.sock"
    local script = page:text("echo.lua"):gsub("127%.0%.0%.1:0", { ["127.0.0.1:0"] = address })
    t:own(process.start { process.TIDEWHEEL, "run", page.folder:write("echo.lua", script) })
    local client = t:own(wait.till("the server", function() return peer.connect(address) end))
    assert.equal("ahoy", client:ask "ahoy")
  end)

  it("has no other example", function() page:check_all_used() end)
end)
