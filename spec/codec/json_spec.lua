local json = require "tidewheel.json"
local loop = require "spec.support.loop"
local tw = require "tidewheel"

local function nested(depth)
  local value = json.array()
  for _ = 2, depth do
    value = { value }
  end
  return value
end

local function assert_round_trip(value)
  local back = json.decode(json.encode(value))
  assert.equal(math.type(value), math.type(back))
  assert.equal(("%q"):format(value), ("%q"):format(back))
end

local NOT_UTF8 = {
  "\x80",
  "\xff",
  "\xc3",
  "\xc3a",
  "\xc0\xaf",
  "\xe0\x9f\xbf",
  "\xed\xa0\x80",
  "\xf0\x8f\xbf\xbf",
  "\xf4\x90\x80\x80",
  "\xf8\x90\x80\x80",
}

describe("json.encode", function()
  local function assert_refused(value, message)
    assert.error_matches(function() json.encode(value) end, message, nil, true)
  end

  it("writes each kind of value", function()
    assert.equal(
      '[1,"a",true,false,null,{"k":[]},{}]',
      json.encode { 1, "a", true, false, json.null, { k = json.array() }, {} }
    )
    assert.equal("null", json.encode(nil))
  end)

  it("escapes only what it must", function()
    assert.equal([["\"\\/\n\t\u0000\u001Fé😀"]], json.encode '"\\/\n\t\0\31é😀')
    assert.equal([[{"a\"\u0000b":1}]], json.encode { ['a"\0b'] = 1 })
  end)

  it("writes integers whole and floats in their shortest form", function()
    for _, text in ipairs {
      "0",
      "-7",
      "9223372036854775807",
      "0.0",
      "-0.0",
      "3.0",
      "0.1",
      "-19.99",
      "0.000001",
      "0.30000000000000004",
      "0.3333333333333333",
      "100000000000000.0",
      "9007199254740992.0",
      "1e+21",
      "1.2345678901234568e-05",
      "0.00012345678901234567",
      "5e-324",
      "1.7976931348623157e+308",
    } do
      assert.equal(text, json.encode(tonumber(text)))
    end
    assert.equal("-9223372036854775808", json.encode(math.mininteger))
  end)

  it(
    "writes an array in order, however it was filled",
    function() assert.equal('["a","b","c"]', json.encode { [3] = "c", [2] = "b", [1] = "a" }) end
  )

  it("reads a proxy through __pairs, which may itself encode", function()
    local proxy = setmetatable({}, {
      __pairs = function() return pairs { inner = json.encode { 1 } } end,
    })
    assert.equal('[0,{"inner":"[1]"},2]', json.encode { 0, proxy, 2 })
  end)

  it("tells a shared table from a cycle", function()
    local shared = { 1 }
    assert.equal("[[1],[1]]", json.encode { shared, shared })
    shared[2] = { back = shared }
    assert_refused(shared, "a table that contains itself as JSON (at value[2].back)")
  end)

  it("names the value that JSON cannot hold, and its place", function()
    assert_refused({ rows = { 1, 0 / 0 } }, "cannot encode NaN as JSON (at value.rows[2])")
    assert_refused(-math.huge, "an infinite number")
    assert_refused({ f = print }, "a function as JSON (at value.f)")
    assert_refused({ io.stdout }, "a userdata as JSON (at value[1])")
    assert_refused(coroutine.running(), "a thread")
  end)

  it("refuses tables that would lose members", function()
    assert_refused({ 1, nil, 3 }, "sparse")
    assert_refused({ 1, nil, 3, as_many_keys = true }, "sparse")
    assert_refused({ [2] = 1 }, "sparse")
    assert_refused({ [0] = 0, 1 }, "sparse")
    assert_refused({ 1, [1 << 40] = 2 }, "sparse")
    assert_refused({ t = { 1, n = 1 } }, "mixes array items and string keys as JSON (at value.t)")
    assert_refused(json.array { a = 1 }, "mixes")
    assert_refused({ [true] = 1 }, "neither a string nor an integer")
    assert_refused({ 1, [1.5] = 1 }, "neither a string nor an integer")
  end)

  it("refuses invalid UTF-8 at any offset", function()
    for _, bad in ipairs(NOT_UTF8) do
      for offset = 0, 17 do
        assert_refused(
          { ("a"):rep(offset) .. bad .. "12345678" },
          "a string that is not valid UTF-8"
        )
      end
      assert_refused({ [bad] = 1 }, "a key that is not valid UTF-8")
    end
  end)

  it("writes U+FFFD for each invalid byte if it may be lossy", function()
    for _, bad in ipairs(NOT_UTF8) do
      local shown = bad:gsub("[\128-\255]", "\u{FFFD}")
      assert.same(
        { [shown] = "é" .. shown .. "é" },
        json.decode(json.encode_lossy { [bad] = "é" .. bad .. "é" })
      )
    end
  end)

  it("finds a character to escape at any offset", function()
    for offset = 0, 17 do
      for _, char in ipairs { '"', "\\", "\0", "\31", "\127", "é" } do
        assert_round_trip(("!"):rep(offset) .. char .. "# ]12345678")
      end
    end
  end)

  it("goes 100 deep and no further", function()
    assert.equal(("["):rep(100) .. ("]"):rep(100), json.encode(nested(100)))
    assert_refused(nested(101), "nested over 100 deep")
  end)

  it("keeps no memory from a call that raised", function()
    local value = { ("x"):rep(1 << 20), print }
    collectgarbage()
    local before = collectgarbage "count"
    for _ = 1, 20 do
      assert.is_false((pcall(json.encode, value)))
    end
    collectgarbage()
    assert.is_true(collectgarbage "count" - before < 512)
  end)
end)

describe("json.decode", function()
  local function assert_refused(text, why)
    local value, message, code = json.decode(text)
    assert.is_nil(value, text)
    assert.equal("bad_json", code)
    assert.matches(why or "invalid JSON", message, nil, true)
  end

  it("reads each kind of value", function()
    assert.same(
      { a = { 1, 2.5, "x", true, false, json.null }, b = {} },
      json.decode ' {"a": [1, 2.5, "x", true, false, null],\r\n\t"b": {}} '
    )
    assert.is_false(json.decode "false")
    assert.equal(json.null, json.decode "null")
    assert.equal(12, json.decode "12")
    assert.same({ 1 }, json.decode "\u{feff}[1]")
    assert.same({ a = 2 }, json.decode '{"a":1,"a":2}')
  end)

  it(
    "reads escapes",
    function() assert.equal("\0é/😀\\ud800", json.decode [["\u0000\u00e9\/\uD83D\ude00\\ud800"]]) end
  )

  it("makes an integer of what is written as one and fits", function()
    for text, value in pairs {
      ["-9223372036854775808"] = math.mininteger,
      ["9223372036854775807"] = math.maxinteger,
      ["9223372036854775808"] = 2.0 ^ 63,
      ["1e2"] = 100.0,
      ["3.0"] = 3.0,
      ["18446744073709551616"] = 2.0 ^ 64,
      ["-9223372036854775809"] = -2.0 ^ 63,
      ["1" .. ("0"):rep(30)] = 1e30,
      ["-0"] = 0,
      ["-0.0"] = -0.0,
      ["1e-999"] = 0.0,
      ["1e-" .. ("9"):rep(30)] = 0.0,
      ["1.000000000000000000005e" .. ("0"):rep(30) .. "1"] = 10.0,
      ["0." .. ("0"):rep(300) .. "1e301"] = 1.0,
    } do
      assert.equal(("%q"):format(value), ("%q"):format(json.decode(text)))
    end
    assert_refused("1e999", "number out of range")
    assert_refused("[-1e999]", "number out of range")
  end)

  it("reads a decimal of any length as strtod does", function()
    math.randomseed(754)
    for _ = 1, 5000 do
      local whole, places =
        math.random(0) >> math.random(1, 63), math.random(0) >> math.random(1, 63)
      local text = ("%s%d.%d"):format(whole % 2 == 0 and "-" or "", whole, places)
      assert.equal(tonumber(text), json.decode(text), text)
      text = ("0.%d%de-3"):format(whole, places)
      assert.equal(tonumber(text), json.decode(text), text)
    end
  end)

  it("says where the text goes wrong", function()
    assert_refused("[1, 2 3]", "near byte 7: after array element, I expect ',' or ']'")
    assert_refused('{"a": "b', "near byte 8: unexpected end of input")
    assert_refused('["\xff"]', "near byte 3: invalid UTF-8")
    assert_refused("\u{feff}[[1] 2]", "near byte 9: after array element")
    assert_refused('{"a":1 "b":2}', "near byte 8: after an object's member, I expect ',' or '}'")
    assert_refused('{"a":1,}', "near byte 7: I expect a key in quotes")
    assert_refused("[1,tru]", "near byte 4: I expect a value")
    assert_refused("[1.e]", "near byte 2: malformed number")
    assert_refused('[\n"\\"\n"]', "near byte 6: unescaped control character")
    assert_refused("1],[2", "near byte 2: more text after the value")
  end)

  it("refuses what is not JSON", function()
    local texts = [[[1,] {"a":1,} {a:1} {"a"} [1} 'a' 01 +1 .5 1. - 0x10 1.5x NaN tru /**/1 "\x"]]
    for text in texts:gmatch "%S+" do
      assert_refused(text)
    end
  end)

  it("allows only white space around the value", function()
    for _, text in ipairs { "", " ", "1 2", "{} x", '{} "a', '1 "\\', "1\0", "\f1", "1\v" } do
      assert_refused(text)
    end
  end)

  it("refuses invalid UTF-8 and unpaired surrogates", function()
    for _, bad in ipairs(NOT_UTF8) do
      assert_refused('"' .. bad .. '"', "invalid UTF-8")
    end
    for bad in ([[\ud800 \uD800ab \udc00 \ud800\u0041 \ud800\ud800 \udc00\ud800]]):gmatch "%S+" do
      assert_refused('"' .. bad .. '"', "unpaired surrogate")
    end
  end)

  it("refuses every cut-off text", function()
    local text = [[{"a":[1.5e3,true,null,"\ud83d\ude00é\\"]}]]
    for len = 0, #text - 1 do
      assert_refused(text:sub(1, len))
    end
  end)

  it("goes 100 deep and no further", function()
    assert.same(nested(100), json.decode(("["):rep(100) .. ("]"):rep(100)))
    assert_refused(("["):rep(1e6), "near byte 101: nested over 100 deep")
  end)

  it("raises on anything but a string", function()
    assert.error_matches(function() json.decode(1) end, "string expected")
  end)
end)

describe("json.decode_paced", function()
  local it = loop.wrap(it)
  local LONG = "[" .. ('{"a":[1,2.5,"x"]}'):rep(20000, ",") .. "]"

  it("lets others run and decode, which json.decode never does", function()
    local other
    tw.fiber(function() other = json.decode_paced(LONG) end)
    tw.fiber(function() other = json.decode '["other"]' end)
    json.decode(LONG)
    assert.is_nil(other)
    local value = json.decode_paced(LONG)
    assert.is_table(other)
    assert.is_true(json.encode(value) == LONG)
  end)

  it("reports a fault as json.decode does", function()
    local text = LONG:sub(1, -2) .. " 1]"
    assert.same({ json.decode(text) }, { json.decode_paced(text) })
    assert.equal("bad_json", select(3, json.decode_paced(text)))
  end)

  it("can be cancelled", function()
    local finished = false
    local fiber = tw.fiber(function() finished = json.decode_paced(LONG) ~= nil end)
    tw.yield()
    fiber:cancel()
    pcall(fiber.await, fiber)
    assert.is_false(finished)
  end)
end)

describe("json.array", function()
  it("marks a table in place, and spares another's metatable", function()
    local list = {}
    assert.equal(list, json.array(json.array(list)))
    assert.equal("[]", json.encode(list))
    assert.error_matches(function() json.array(setmetatable({}, {})) end, "has a metatable")
  end)
end)

describe("a JSON round trip", function()
  before_each(function() math.randomseed(8259) end)

  it(
    "keeps empty arrays and objects apart",
    function() assert.equal("[[],{},[[]]]", json.encode(json.decode "[[],{},[[]]]")) end
  )

  it("keeps every number and its type", function()
    for _ = 1, 3000 do
      local bits = math.random(0)
      local float = string.unpack("d", string.pack("j", bits))
      assert_round_trip(bits)
      assert_round_trip((bits >> math.random(63)) / 10 ^ math.random(0, 12))
      if float - float == 0 then assert_round_trip(float) end
    end
  end)

  it("keeps every character", function()
    local characters = {}
    for point = 0, 0x10FFFF do
      if point < 0xD800 or point > 0xDFFF then characters[#characters + 1] = utf8.char(point) end
    end
    local text = table.concat(characters)
    assert.is_true(text == json.decode(json.encode(text)))
  end)

  it("keeps arrays and objects of any width", function()
    for _, width in ipairs { 1, 169, 170, 171, 255, 256, 257, 511, 512, 1000 } do
      local array, object = {}, {}
      for i = 1, width do
        array[i], object["k" .. i] = { i }, { n = ("\n"):rep(i) }
      end
      assert.same({ array, object }, json.decode(json.encode { array, object }))
    end
  end)
end)
