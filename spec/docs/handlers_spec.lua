local certs = require "spec.support.certs"
local examples = require "spec.support.examples"
local loop = require "spec.support.loop"
local tw = require "tidewheel"

local it, virtual = loop.wrap(it), loop.wrap(it, { virtual = true })

describe("the handler guide", function()
  local page = examples.of "docs/handlers.md"

  it("has a stepped handler that counts its greetings", function(t)
    local client = t:serve(page:load "greeter.lua")
    assert.equal("ready", client:read_line())
    assert.equal("1: hello, sun", client:ask "sun")
    assert.equal("too long", client:ask(("x"):rep(201)))
    assert.equal("2: hello, moon", client:ask "moon")
  end)

  it("has a function handler that asks for a name", function(t)
    local client = t:serve(page:load "ask.lua")
    assert.equal("name?", client:read_line())
    assert.equal("hello moon", client:ask "moon")
  end)

  it("has a script that talks to itself", function() page:run "talk.lua" end)

  it("has a chat that reaches every member", function(t)
    local first, listener = t:serve(page:load "chat.lua")
    local second = t:connect(listener)
    assert.equal("welcome", first:read_line())
    assert.equal("welcome", second:read_line())
    assert.equal("ahoy", first:ask "ahoy")
    assert.equal("ahoy", second:read_line())
  end)

  it("has a long reply that ends after its last part", function(t)
    local client = t:serve(page:load "count.lua")
    local expected = {}
    for n = 1, 100000 do
      expected[n] = n .. "\r\n"
    end
    local text = table.concat(expected) .. ".\r\n"
    client:write "go\r\n"
    assert.is_true(text == client:read(#text))
  end)

  it("has a handler that nudges a slow client, and keeps what it has sent", function(t)
    local client = t:serve(page:load "nudge.lua")
    client:write "mo"
    assert.equal("still there?", client:read_line())
    assert.equal("hello moon", client:ask "on")
  end)

  it("has a handler that survives an error", function(t)
    local client, reports = t:serve(page:load "divide.lua"), {}
    local previous = tw.on_error(function(...) reports[#reports + 1] = { ... } end)
    t:defer(function() tw.on_error(previous) end)
    assert.equal("internal fault", client:ask "0")
    assert.equal("12", client:ask "5")
    local err, traceback, conn, during = table.unpack(reports[1])
    assert.matches("divide.lua:5: attempt to", err, 1, true)
    assert.matches("divide.lua:5:", traceback, 1, true)
    assert.same({ "divide", "dividing by 0", 1 }, { conn.protocol_name, during, #reports })
  end)

  it("has a fiber that parks", function() page:run "baton.lua" end)

  virtual("has a keep-alive that asks a quiet client, and then drops it", function(t)
    local client = t:serve(page:load "keeper.lua")
    client:write "keep 30\r\n"
    assert.same({ ("are you there?\r\n"):rep(2), 75000 }, { client:read_all(), tw.now() })
  end)

  it("has an upgrade to TLS", function(t)
    local client = t:serve(page:load "upgrade.lua", { starttls = certs.server() })
    assert.equal("go ahead", client:ask "STARTTLS")
    assert(client:start_tls())
    assert.equal("TLSv1.3", client:read_line())
  end)

  it("has no other example", function() page:check_all_used() end)
end)
