local frame = require "tidewheel.frame"
local loop = require "spec.support.loop"
local protocols = require "spec.frame.protocols"
local samples = require "tidewheel.frame.samples"

local bytes, choice, list, record = frame.bytes, frame.choice, frame.list, frame.record
local sequence, sized, u8 = frame.sequence, frame.sized, frame.u8

local function assert_both_ways(description, text, value)
  assert.same({ value, #text + 1 }, { description:decode(text) })
  assert.equal(text, description:encode(value))
end

---`decoded` may have more: the lengths that the encoder worked out.
local function assert_holds(given, decoded, key)
  if type(given) ~= "table" then return key == "length" or assert.equal(given, decoded, key) end
  assert.equal(#given, #decoded)
  for name, value in pairs(given) do
    assert_holds(value, decoded[name], name)
  end
end

for name, protocol in pairs(protocols) do
  describe(name, function()
    local Message = protocol.frame

    it("reads and writes the messages of its specification", function()
      for text, value in pairs(protocol) do
        if text ~= "frame" then assert_both_ways(Message, text, value) end
      end
    end)

    it("reads back whatever it writes, and no shorter part of that", function()
      local sampler = samples.new(1)
      for _ = 1, 300 do
        local text, value = sampler:valid(Message)
        local decoded, position = Message:decode(text .. "\255")
        assert.equal(#text + 1, position)
        assert_holds(value, decoded)
        assert.equal(text, Message:encode(decoded))
        assert.equal(
          "incomplete",
          loop.code(Message:decode(text:sub(1, sampler:random(0, #text - 1))))
        )
      end
    end)

    it("refuses damaged bytes, or gives a value that it can write and read again", function()
      local sampler, refused = samples.new(2), 0
      for _ = 1, 500 do
        local value, problem = Message:decode(sampler:damaged(sampler:valid(Message)))
        if value == nil then
          refused = refused + 1
          assert.matches("^decode: [%g ]+ at offset %d+: [%g ]+$", problem)
        else
          assert_holds(value, (Message:decode(Message:encode(value))))
        end
      end
      assert.is_true(refused > 100)
    end)
  end)
end

describe("a number", function()
  it("of any width, sign and byte order agrees with string.pack", function()
    local sampler = samples.new(3)
    for width = 1, 8 do
      for _, format in ipairs { ">i", ">I", "<i", "<I" } do
        local options = { signed = format:sub(2) == "i", little_endian = format:sub(1, 1) == "<" }
        for _ = 1, 30 do
          local text, value = sampler:valid(frame.integer(width, options))
          assert_both_ways(frame.integer(width, options), (format .. width):pack(value), value)
          assert.equal(width, #text)
        end
      end
    end
    for name, format in pairs { f32 = ">f", f32le = "<f", f64 = ">d", f64le = "<d" } do
      assert_both_ways(frame[name], format:pack(-1.5), -1.5)
      assert_both_ways(frame[name], format:pack(math.huge), math.huge)
    end
  end)

  it("as a varint or in decimal reaches the ends of 64 bits", function()
    local zigzag = frame.integer(10, { varint = true, signed = true })
    assert_both_ways(frame.varint, "\xAC\2", 300)
    assert_both_ways(frame.varint, ("\xFF"):rep(9) .. "\1", -1)
    assert_both_ways(zigzag, "\3", -2)
    assert_both_ways(zigzag, ("\xFF"):rep(9) .. "\1", math.mininteger)
    assert_both_ways(frame.decimal, "-9223372036854775808", math.mininteger)
    assert_both_ways(frame.decimal, "9223372036854775807", math.maxinteger)
    assert_both_ways(frame.bits { { "all", 64 } }, ("\xFF"):rep(8), { all = -1 })
  end)
end)

describe("a string", function()
  it("is decoded from a position, and gives the next", function()
    assert.same({ "b", 5 }, { bytes(u8):decode("\1a\1b\1c", 3) })
    assert.matches("not a position", loop.raised(u8.decode, u8, "a", 3))
  end)

  it("of any length is encoded, with numbers as `write` has them", function()
    local long, Texts = ("tide"):rep(100000), list(frame.u16, bytes(frame.u32))
    assert.same({ long, "7", "1.5", long }, (Texts:decode(Texts:encode { long, 7, 1.5, long })))
  end)
end)

describe("an earlier field", function()
  it("that holds a length is worked out, whatever was given for it", function()
    local Pair = record { { "n", frame.decimal }, ":", { "a", bytes "n" }, { "b", list("n", u8) } }
    assert.equal("2:hi\1\2", Pair:encode { n = 9, a = "hi", b = { 1, 2 } })
  end)

  it("is the nearest of its name, even where that is absent", function()
    local Inner =
      record { { "on", u8 }, { "n", frame.when("on", u8) }, { "x", frame.when("n", u8) } }
    local Outer = record { { "n", u8 }, { "inner", Inner }, { "text", bytes "n" } }
    assert_both_ways(Outer, "\2\0hi", { n = 2, inner = { on = 0 }, text = "hi" })
    assert_both_ways(Outer, "\1\1\5\6h", { n = 1, inner = { on = 1, n = 5, x = 6 }, text = "h" })
  end)
end)

describe("bad input names the field and the offset", function()
  local Items = record { "v1", { "items", list(u8, record { { "size", u8 }, { "tail", "!" } }) } }
  local Tree = frame.nested(2, function(Inner) return list(u8, Inner) end)
  local Tagged = record { { "t", bytes(1) }, { "v", choice("t", { a = u8 }) } }
  local varint = frame.integer(2, { varint = true })
  for message, case in pairs {
    ['items[2].tail at offset 6: expected "!", got "\\n"'] = { Items, "v1\2\0!\0\n", "bad_frame" },
    ['the frame at offset 0: expected "v1", got "v\\xFF"'] = { Items, "v\xFF", "bad_frame" },
    ["items[1].size at offset 1: the text ends too soon"] = {
      record { { "items", list(frame.upto "\0", record { "x", { "size", u8 } }) } },
      "x",
      "incomplete",
    },
    ["[1][1] at offset 2: it is nested more than 2 deep"] = { Tree, "\1\1\0", "too_long" },
    ['v at offset 1: there is no case for t = "b"'] = { Tagged, "b\0", "bad_frame" },
    ["its length cannot be -2"] = { bytes(frame.i8), "\xFE", "bad_frame" },
    ["its length cannot be 3"] = { bytes(u8, { plus = 4 }), "\3", "bad_frame" },
    ["it has more than 2 bytes"] = { frame.upto("\r\n", { max = 2 }), "abc\r\n", "too_long" },
    ["it has more than 3 bytes"] = { frame.span("%a", { max = 3 }), "abcd", "too_long" },
    ["it has more than 1 items"] = { list(frame.rest, u8, { max = 1 }), "ab", "too_long" },
    ["1 of the 2 bytes that were declared are left over"] = { sized(u8, u8), "\2ab", "bad_frame" },
    ["it runs past the length that was declared"] = { sized(u8, frame.u16), "\1ab", "bad_frame" },
    ["the varint is too large"] = { varint, "\x80\x80\1", "bad_frame" },
    ["the number is too large"] = { frame.decimal, "9223372036854775808", "bad_frame" },
    ['expected a decimal number, got "-x"'] = { frame.decimal, "-x", "bad_frame" },
    ["an item of a list cannot be empty"] = { list(frame.rest, bytes(0)), "a", "bad_frame" },
  } do
    it(message, function()
      local value, problem, code = case[1]:decode(case[2])
      assert.same({ nil, case[3] }, { value, code })
      assert.equal(message, problem:sub(-#message))
    end)
  end
end)

describe("a value that does not fit raises", function()
  local Named = record { { "rows", list(u8, record { { "id", frame.i8 } }) } }
  local Twins = record { { "n", u8 }, { "a", bytes "n" }, { "b", bytes "n" } }
  for message, case in pairs {
    ["rows[1].id must be from -128 to 127, not 128"] = { Named, { rows = { { id = 128 } } } },
    ["rows[2].id must be an integer, not nil"] = { Named, { rows = { { id = 1 }, {} } } },
    ["rows must be a table, not string"] = { Named, { rows = "none" } },
    ["must be an integer, not 1.5"] = { u8, 1.5 },
    ["must be an integer, not string"] = { u8, "1" },
    ["must be a string, not boolean"] = { bytes(u8), true },
    ["has 256 bytes, which its length cannot hold"] = { bytes(u8), ("x"):rep(256) },
    ["has 3 bytes, and must have 2"] = { bytes(2), "abc" },
    ["has 2 items, and may have 1"] = { list(u8, u8, { max = 1 }), { 1, 2 } },
    ["a needs n to be 1, but another part needs it to be 2"] = { Twins, { a = "x", b = "yz" } },
    ["contains the delimiter that is to end it"] = { frame.upto "\r\n", "OK\r\n+forged" },
    ["the frame contains the delimiter that is to end it"] = { frame.upto "--", "a-" },
    ["must be one or more bytes of its set"] = { frame.span "%a", "two words" },
    ["is followed by a byte of its own set"] = { sequence { frame.span "%a", "z" }, "a" },
    ["a digit cannot follow it"] = { sequence { frame.decimal, bytes(1) }, { 1, "2" } },
    ["[1] would be read as the end of the list"] = { list(frame.upto "\0", bytes(u8)), { "" } },
    ["would be read as null"] = { frame.nullable(u8, "\255"), 255 },
    ["on must be a boolean, not 0"] = { frame.bits { { "on", frame.flag }, 7 }, { on = 0 } },
    ["within the range of a 32-bit float, not 1e+39"] = { frame.f32, 1e39 },
  } do
    it(message, function()
      local problem = loop.raised(case[1].encode, case[1], case[2])
      assert.equal(message, problem:sub(-#message))
    end)
  end
end)

describe("a mistake in a description is reported at its line", function()
  for message, describe_it in pairs {
    ["part 2 is nil"] = function() sequence { u8, frame.u17, u8 } end,
    ['since the order matters, but has the key "id"'] = function() record { id = u8 } end,
    ["id must be a frame or a string, not nil"] = function() record { { "id", frame.u17 } } end,
    ["part 1 needs a name"] = function() record { u8 } end,
    ["two fields named a"] = function() record { { "a", u8 }, record { { "a", u8 } } } end,
    ["n must come before"] = function() record { { "text", bytes "n" }, { "n", u8 } } end,
    ["nothing can follow frame.rest"] = function() sequence { frame.rest, "\n" } end,
    ["the length must be a number"] = function() bytes(frame.f32) end,
    ["not 7 bits"] = function() frame.bits { { "a", 7 } } end,
    ["mx is unknown"] = function() bytes(u8, { mx = 1 }) end,
    ["is not a set of bytes"] = function() frame.span "%a+" end,
  } do
    it(message, function()
      local problem = loop.raised(describe_it)
      assert.matches(message, problem, 1, true)
      assert.matches("^spec/[%w_/]+%.lua:%d+: frame%.", problem)
    end)
  end

  it(
    "or at first use, if it refers to a field that no record has",
    function()
      assert.matches(
        "refers to 'size'",
        loop.raised(u8.decode, record { { "a", bytes "size" } }, "")
      )
    end
  )
end)
