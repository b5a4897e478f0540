local http = require "tidewheel.http"
local it = require("spec.support.loop").wrap(it)
local tw = require "tidewheel"

describe("the page that a template writes", function()
  local inner = http.template "[<%= value %>]"

  it("is its own, though templates nest, wait and fail", function()
    local outer = http.template "<%= name %><% pause() %><%- inner { value = name } %><%= name %>"
    local function render(name) return outer { name = name, inner = inner, pause = tw.yield } end
    assert.is_false((pcall(inner, { value = print })))
    local first, second = tw.fiber(render, "<"), tw.fiber(render, "b")
    assert.same({ "&lt;[&lt;]&lt;", "b[b]b" }, { first:await(), (second:await()) })
  end)

  it("grows to any length, wherever a character falls", function()
    for length = 4090, 4100 do
      local filler = ("x"):rep(length)
      local page = inner { value = (filler .. '\u{FFFF}é"\255'):rep(20) }
      assert.is_true(page == "[" .. (filler .. "\u{FFFD}é&quot;\u{FFFD}"):rep(20) .. "]")
    end
  end)
end)
