local daemon = require "spec.support.daemon"
local examples = require "spec.support.examples"
local http = require "spec.support.http"
local loop = require "spec.support.loop"

describe("the guide to services", function()
  local page = examples.of "docs/services.md"

  it("has scripts that print what they say", function()
    page:run "sweep.lua"
    page:run "signup_test.lua"
  end)

  loop.wrap(it)("has a chat that spans a reload, and mail that a stop does not lose", function(t)
    local site = { ["app.lua"] = page:text "signup.lua", ["echo.lua"] = page:text "chat.lua" }
    local server = daemon.start(t, "workers = 2,", site)
    local early = t:connect(server[2])
    assert.equal("first", early:ask "first")
    server:reload()
    local late = t:connect(server[2])
    assert.equal("second", late:ask "second")
    assert.equal("second", early:read_line())
    early:close()
    late:close()

    local client = t:connect(server[1])
    for i = 1, 10 do
      client:write(("POST /signup/%d HTTP/1.1\r\nHost: a\r\nContent-Length: 0\r\n\r\n"):format(i))
      assert.equal(202, http.read(client).status)
    end
    client:close()
    server:stop()
    assert.equal(10, select(2, server.process:stdout():gsub("welcomed %d+", "")))
  end)

  it("has no example that is not run", function() page:check_all_used() end)
end)
