local bytes = require "spec.support.bytes"
local tw = require "tidewheel"
local wildmat = require "tidewheel.core.wildmat"

describe("wildmat", function()
  for _, case in ipairs {
    {
      "comp.*,!comp.os.*,comp.os.linux",
      { "comp.lang.c", "comp.os.linux" },
      { "comp.os.vms", "" },
    },
    { "!a", {}, { "a", "b" } },
    { "*", { "", "a.b" }, {} },
    { "b", { "b" }, { "ab", "ba", "B" } },
    { "?z", { "az", "éz", "€z", "\xE9z" }, { "z", "abz" } },
    { "*??", { "é€" }, { "€" } },
    { "[a-cé]x", { "bx", "éx" }, { "dx", "èx", "x" } },
    { "[^a-c]", { "d", "€" }, { "a", "" } },
    { "[],-]", { "]", ",", "-" }, { "a" } },
    { [[a\*\,b]], { "a*,b" }, { "ax,b", "b" } },
  } do
    it("matches with " .. case[1], function()
      assert.is_true(wildmat.is_valid(case[1]))
      for _, text in ipairs(case[2]) do
        assert.is_true(wildmat.match(case[1], text), text)
      end
      for _, text in ipairs(case[3]) do
        assert.is_false(wildmat.match(case[1], text), text)
      end
    end)
  end

  it("takes commas and bangs literally in a single pattern", function()
    assert.is_true(wildmat.match_one("!a,*", "!a, b"))
    assert.is_false(wildmat.match_one("a,b", "a"))
  end)

  it("knows malformed wildmats, and matches nothing with them", function()
    for _, text in ipairs { "", "a,", ",a", "!", "[a", "[]", "[^", "a\\" } do
      assert.is_false(wildmat.is_valid(text), text)
      assert.is_false(wildmat.match(text, text .. "?"), text)
    end
  end)

  it(
    "finishes on a pattern that makes backtracking exponential",
    function() assert.is_false(wildmat.match(("*a"):rep(200) .. "b", ("a"):rep(2000))) end
  )

  it("finds a match at any distance", function()
    for gap = 0, 600 do
      local text = "x" .. ("é"):rep(gap) .. "ab" .. ("a"):rep(gap) .. "c"
      assert.is_true(wildmat.match("x*ab*c", text), gap)
      assert.is_true(wildmat.match_one("x*ab*c", text), gap)
      assert.is_false(wildmat.match_one("x*ab*b*c", text), gap)
    end
  end)

  it("lets other fibers run during a long match, and can be cancelled", function()
    local pattern, text = "*" .. ("a"):rep(480) .. "b", ("a"):rep(10000)
    tw.run(function()
      for ending, expected in pairs { b = true, c = false } do
        local other_ran = false
        tw.fiber(function() other_ran = true end)
        assert.equal(expected, wildmat.match_one(pattern, text .. ending))
        assert.is_true(other_ran)
      end
      local _, problem = pcall(tw.with_timeout, 1, wildmat.match_one, pattern, text:rep(100))
      assert.matches("match_one timed out", tostring(problem))
    end)
  end)

  it("agrees with Lua's patterns", function()
    local random = bytes.random(3)
    local function word(letters)
      return (("."):rep(random(1, 7)):gsub(".", function() return letters[random(1, #letters)] end))
    end
    for _ = 1, 5000 do
      local pattern, text = word { "a", "b", "*", "?", "[^a]" }, word { "a", "b", "c" }
      local lua = "^" .. pattern:gsub("[*?]", { ["*"] = ".*", ["?"] = "." }) .. "$"
      assert.equal(text:find(lua) ~= nil, wildmat.match(pattern, text), pattern .. " " .. text)
    end
  end)
end)
