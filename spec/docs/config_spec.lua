local certs = require "spec.support.certs"
local examples = require "spec.support.examples"
local files = require "spec.support.files"
local it = require("spec.support.loop").wrap(it)
local process = require "spec.support.process"

describe("the configuration guide", function()
  local page = examples.of "docs/config.md"

  it("has the reference that the schema gives (if not, run scripts/reference)", function()
    local made =
      process.output { process.TIDEWHEEL, "run", "scripts/lib/reference.lua", "docs/config.md" }
    assert.equal(made, files.read "docs/config.md")
  end)

  it("has a site that serves, with a protocol that declares its options", function(t)
    local server = t:server {
      ["config.lua"] = page:text "site.lua",
      ["greeter.lua"] = page:text "greeter.lua",
      ["cert.pem"] = files.read(certs.server().cert),
      ["key.pem"] = files.read(certs.server().key),
    }
    local client = t:connect(server[1])
    client:write "one\ntwo\n"
    assert.equal("welcome\r\n", client:read_all())
    assert.equal(
      "hello",
      process.curl("--cacert", certs.ca(), "https://" .. server[2].address).stdout
    )
  end)

  it("has no other example", function() page:check_all_used() end)
end)
