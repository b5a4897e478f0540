local examples = require "spec.support.examples"
local it = require("spec.support.loop").wrap(it)
local peer = require "spec.support.peer"
local process = require "spec.support.process"
local wait = require "spec.support.wait"

describe("the README", function()
  local page = examples.of "README.md"

  it("has a server for Redis's clients", function(t)
    local path = page.folder.path .. "/cache.sock"
    local script =
      page:text("cache.lua"):gsub("127%.0%.0%.1:0", { ["127.0.0.1:0"] = "unix:" .. path })
    t:own(process.start { process.TIDEWHEEL, "run", page.folder:write("cache.lua", script) })
    t:own(wait.till("the server", function() return peer.connect("unix:" .. path) end))
    local function ask(...) return process.output { "redis-cli", "--no-raw", "-s", path, ... } end
    assert.equal("(nil)\n", ask("get", "tide"))
    assert.equal("OK\n", ask("set", "tide", "high"))
    assert.equal('"high"\n', ask("GET", "tide"))
    assert.equal("(error) ERR unknown command\n", ask("set", "tide"))
  end)

  it("has no other example", function() page:check_all_used() end)
end)
