local remembered = require "tidewheel.http.message.remembered"

local function size(map)
  local count = 0
  for _ in pairs(map) do
    count = count + 1
  end
  return count
end

describe("a table of remembered values", function()
  it("computes a value once, even if it is false", function()
    local calls = 0
    local is_empty = remembered(function(text)
      calls = calls + 1
      return text == ""
    end)
    assert.same(
      { false, false, true, true },
      { is_empty.a, is_empty.a, is_empty[""], is_empty[""] }
    )
    assert.equal(2, calls)
  end)

  it("stays small whatever keys clients choose", function()
    local upper = remembered(string.upper)
    assert.equal(("X"):rep(129), upper[("x"):rep(129)])
    assert.equal(0, size(upper))
    for n = 1, 1000 do
      assert.equal("KEY " .. n, upper["key " .. n])
      assert.is_true(size(upper) <= 256)
    end
  end)

  it("looks at a table anew each time, since it may have changed", function()
    local list, joined = { "a" }, remembered(table.concat)
    assert.equal("a", joined[list])
    list[2] = "b"
    assert.equal("ab", joined[list])
  end)
end)
