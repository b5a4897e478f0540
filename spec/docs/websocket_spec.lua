local examples = require "spec.support.examples"
local it = require("spec.support.loop").wrap(it)
local upstream = require "spec.support.upstream"
local websocket = require "tidewheel.websocket"

describe("the WebSocket guide", function()
  local page = examples.of "docs/websocket.md"

  it("has an echo server, and a client for it", function()
    page:text "echo.lua"
    page:run "talk.lua"
  end)

  it("has a chat", function(t)
    local url = upstream.app(t, page:load "chat.lua") .. "/chat"
    local first <close> = assert(websocket.connect(url))
    local second <close> = assert(websocket.connect(url))
    second:send "ahoy"
    assert.same({ "ahoy", "ahoy", "text" }, { first:receive(), second:receive() })
  end)

  it("has no other example", function() page:check_all_used() end)
end)
