local h2 = require "spec.support.http2"
local loop = require "spec.support.loop"
local wait = require "spec.support.wait"

local it = loop.wrap(it)

describe("a body that spools, such as a proxy's or a child's", function()
  it("is not gathered in memory while its stream's window is shut", function(t)
    local taken = 0
    local body = setmetatable({ spools = true }, {
      __call = function()
        taken = taken + 1
        return taken <= 1000 and ("."):rep(1 << 14) or nil
      end,
    })
    local client = h2.serve(t, function() return 200, {}, body end, nil, 0)
    client:start "GET /"
    assert.is_true(wait.steady(function() return taken end) < 10)
  end)
end)
