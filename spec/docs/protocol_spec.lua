local examples = require "spec.support.examples"
local it = require("spec.support.loop").wrap(it)

describe("the protocol tutorial", function()
  local page = examples.of "docs/protocol.md"

  local function serve(t, config, ...)
    local contents = { ["config.lua"] = page:text(config) }
    for _, name in ipairs { ... } do
      contents[name] = page:text(name)
    end
    return t:server(contents)
  end

  it("begins with a server that answers a line", function(t)
    local client = t:connect(serve(t, "try.lua", "hello.lua")[1])
    client:write "ahoy\n"
    assert.equal("you said: ahoy\n", client:read(15))
  end)

  it("ends with a board whose notes outlast a reload", function(t)
    local server = serve(t, "server.lua", "board.lua", "messages.lua")
    local client = t:connect(server[1])
    client:write "PIN tide 10\nhigh at 11\n"
    assert.equal("OK\n", client:read(3))
    server.process:signal "HUP"
    assert.equal("BYE\n", client:read(4))
    client = t:connect(server[1])
    client:write "READ tide\n"
    assert.equal("NOTE 10\nhigh at 11\n", client:read(19))
  end)

  it("has specs that pass", function() assert.equal(4, page:bust "board_spec.lua") end)

  it("has no other example", function() page:check_all_used() end)
end)
