local certs = require "spec.support.certs"
local daemon = require "spec.support.daemon"
local loop = require "spec.support.loop"
local process = require "spec.support.process"

local it = loop.wrap(it)

local function config(name, issued_to)
  local own, host = certs.server(), certs.issue(issued_to)
  local entry = [[{ listen = "127.0.0.1:0", protocol = "echo.lua",
    tls = { cert = %q, key = %q, hosts = { [%q] = { cert = %q, key = %q } } } }]]
  return daemon.config("", entry:format(own.cert, own.key, name, host.cert, host.key))
end

describe("a certificate in tls.hosts", function()
  it("that does not cover its name fails a check, a start and a reload", function(t)
    local server = daemon.start(t)
    for name, issued_to in pairs { ["*.test"] = "a.test", ["b.test"] = "*.b.test" } do
      server:write("config.lua", config(name, issued_to))
      local elsewhere = t:folder(daemon.site("", { ["config.lua"] = config(name, issued_to) }))
      for _, result in ipairs {
        process.tidewheel { "check", server:path "config.lua" },
        server:run "reload",
        process.tidewheel { "serve", elsewhere.path .. "/config.lua" },
      } do
        assert.equal(1, result.status)
        assert.matches("does not cover " .. name, result.stderr, 1, true)
      end
    end
    server:expect_log "reload failed"
  end)

  it("may cover it with a wildcard, in any case", function(t)
    for _, name in ipairs { "*.b.test", "A.b.test" } do
      local folder = t:folder(daemon.site("", { ["config.lua"] = config(name, "*.b.test") }))
      assert.equal(0, process.tidewheel({ "check", folder.path .. "/config.lua" }).status)
    end
  end)
end)
