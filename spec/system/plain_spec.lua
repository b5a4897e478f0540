local json = require "tidewheel.json"
local plain = require "tidewheel.core.plain"

local function copy(...) return select(2, plain.decode(plain.encode(...))) end

local function nested(depth)
  local value = {}
  for _ = 2, depth do
    value = { value }
  end
  return value
end

local function random_value(depth)
  local kind = math.random(depth > 0 and 6 or 4)
  if kind == 1 then return math.random(0) >> math.random(0, 63) ~ -math.random(0, 1) end
  if kind == 2 then return math.random() * 10 ^ math.random(-300, 300) end
  if kind == 3 then return string.char(math.random(0, 255)):rep(math.random(0, 300)) end
  if kind == 4 then return math.random(2) == 1 end
  local value = {}
  for i = 1, math.random(0, 6) do
    value[kind == 5 and i or random_value(0)] = random_value(depth - 1)
  end
  return value
end

describe("plain data", function()
  it("keeps nils and the count of values", function()
    assert.same({ n = 0 }, table.pack(copy()))
    assert.same({ n = 4, nil, false, "" }, table.pack(copy(nil, false, "", nil)))
  end)

  it("keeps every number exactly, and of its kind", function()
    for _, number in ipairs { 0, -1, 3.0, -0.0, 0.1, math.mininteger, math.maxinteger, 1 / 0, 0 / 0 } do
      assert.equal(("%q"):format(number), ("%q"):format(copy(number)))
    end
  end)

  it("keeps sharing and cycles, in linear space", function()
    local value = {}
    for _ = 1, 100 do
      value = { value, value }
    end
    value[value] = value
    assert.is_true(#plain.encode(value) < 1000)
    local got = copy(value)
    assert.is_true(rawequal(got[1], got[2]) and rawequal(got, got[got]))
  end)

  it("does not spell out the holes of a sparse table", function()
    local sparse = {}
    for power = 60, 0, -1 do
      sparse[1 << power] = power
    end
    assert.same(sparse, copy(sparse))
  end)

  it(
    "keeps JSON's null and empty array",
    function() assert.equal("[null,[],{}]", json.encode(copy(json.decode "[null,[],{}]"))) end
  )

  it("refuses what is not plain", function()
    assert.error_matches(function() plain.encode { { print } } end, "a function is not plain")
    assert.error_matches(function() plain.encode { [io.stdout] = 1 } end, "a userdata is not plain")
    assert.error_matches(function() plain.encode(setmetatable({}, {})) end, "metatable")
    assert.same(nested(200), copy(nested(200)))
    assert.error_matches(function() plain.encode(nested(201)) end, "200 deep")
  end)

  it("survives any value, and any damage to its bytes", function()
    math.randomseed(31)
    for _ = 1, 500 do
      local value = { random_value(4) }
      local bytes = plain.encode(value)
      assert.same(value, copy(value))
      assert.equal("bad_data", select(3, plain.decode(bytes:sub(1, math.random(#bytes - 1)))))
      for _ = 1, 20 do
        local at = math.random(#bytes)
        local byte = math.random(0, math.random(2) == 1 and 10 or 255)
        local ok, _, code =
          plain.decode(bytes:sub(1, at - 1) .. string.char(byte) .. bytes:sub(at + 1))
        assert(ok or code == "bad_data")
      end
    end
  end)

  it("refuses bytes that claim much, nest deep, or have NaN for a key", function()
    local nan_key = "\6\0" .. plain.encode(0 / 0, 1) .. "\0"
    for _, bytes in ipairs {
      "\6\xff\xff\xff\x7f",
      ("\6\1"):rep(1e5),
      ("\0"):rep(2e6),
      "\8\1",
      nan_key,
    } do
      assert.equal("bad_data", select(3, plain.decode(bytes)))
    end
  end)
end)
