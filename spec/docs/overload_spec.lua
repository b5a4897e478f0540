local examples = require "spec.support.examples"
local http = require "spec.support.http"
local loop = require "spec.support.loop"
local tw = require "tidewheel"

describe("the guide to overload", function()
  local page = examples.of "docs/overload.md"
  local function example(name) return assert(load(page:text(name)))() end

  loop.wrap(it)("has a protocol that asks to be admitted", function(t)
    local client = t:serve(example "primes.lua")
    assert.same({ "prime", "composite" }, { client:ask "97", client:ask "91" })
  end)

  loop.wrap(it, { virtual = true })("has an app whose gate's refusal is a 503", function(t)
    local previous = tw.on_error(function(err) assert.matches("thumbnails is overloaded", err) end)
    t:defer(function() tw.on_error(previous) end)
    local _, listener = http.serve(t, example "thumbnails.lua")
    local clients, seen = {}, {}
    for i = 1, 600 do
      clients[i] = t:connect(listener)
      clients[i]:write(http.head "GET /")
      if i % 10 == 0 then tw.await_sleep(20) end
    end
    for _, client in ipairs(clients) do
      local response = http.read(client)
      seen[response.status] = response.headers["retry-after"] or response.body
    end
    assert.same({ [200] = "a thumbnail", [503] = "1" }, seen)
  end)

  it("has no example that is not run", function() page:check_all_used() end)
end)
