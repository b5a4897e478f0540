local loop = require "spec.support.loop"
local protocols = require "spec.support.protocols"
local schema = require "tidewheel.schema"
local tw = require "tidewheel"

local function refusal(rule, value) return loop.raised(schema.check, rule, value, "key") end

describe("a rule", function()
  it("reads sizes and durations as people write them", function()
    for text, bytes in pairs {
      [512] = 512,
      ["512"] = 512,
      ["8MiB"] = 8 << 20,
      [" 8 mib "] = 8 << 20,
      ["8M"] = 8 << 20,
      ["1.5kB"] = 1500,
    } do
      assert.equal(bytes, schema.check(schema.size(), text))
    end
    for text, ms in pairs { [250] = 250, ["1.5s"] = 1500, ["2 Minutes"] = 120000, ["1d"] = 864e5 } do
      assert.equal(ms, schema.check(schema.duration(), text))
    end
  end)

  it("refuses what has no one reading", function()
    for _, text in ipairs { "30", "1,5s", "1h30m", "-1s", "5 parsecs", -1, 0 / 0, true } do
      assert.matches("^key must be a duration", refusal(schema.duration(), text))
    end
    for _, text in ipairs { "1,024", "8 MiBs", "", -1, {} } do
      assert.matches("^key must be a size", refusal(schema.size(), text))
    end
    for _, text in ipairs { 0, 1.5, "many", math.huge } do
      assert.matches("^key must be a whole number", refusal(schema.count(), text))
    end
  end)

  it("takes false for absent only where that is what absent means", function()
    assert.is_nil(schema.check(schema.path(), false))
    assert.is_false(schema.check(schema.duration { default = "1s" }, false))
    assert.matches("not false", refusal(schema.size { default = 1 }, false))
    assert.matches("not false", refusal(schema.path { required = true }, false))
  end)

  it("keeps numbers within their bounds", function()
    local port = schema.integer { min = 1, max = 9 }
    assert.equal(9, schema.check(port, "9"))
    assert.equal("key must be a whole number from 1 up to 9, not 10", refusal(port, 10))
    assert.matches("not 1.5$", refusal(port, 1.5))
  end)

  it(
    "names the likely choice",
    function()
      assert.equal(
        'key must be "info" or "warn", not "WARN" (did you mean "warn"?)',
        refusal(schema.choice { of = { "info", "warn" } }, "WARN")
      )
    end
  )

  it("fills in defaults at any depth, and leaves the user's table alone", function()
    local entry = schema.record { fields = { size = schema.size { default = "1KiB" } } }
    local given = { {}, { size = "2KiB" } }
    assert.same(
      { { size = 1024 }, { size = 2048 } },
      schema.check(schema.list { of = entry }, given)
    )
    assert.same({ {}, { size = "2KiB" } }, given)
  end)

  it("gives the whole path of a fault", function()
    local entry = schema.record { fields = { weight = schema.count { required = true } } }
    local rule = schema.map { of = schema.list { of = entry } }
    assert.equal('key["a.b"][1].weight is missing', refusal(rule, { ["a.b"] = { {} } }))
    assert.equal(
      "key.a[2].wieght is unknown (did you mean weight?)",
      refusal(rule, { a = { { weight = 1 }, { wieght = 1 } } })
    )
  end)

  it("loses nothing of a list with a hole or a name in it", function()
    local rule = schema.list { of = schema.string() }
    assert.equal("key[2] is missing", refusal(rule, { "a", nil, "c" }))
    assert.matches('has the key "b"', refusal(rule, { "a", b = "c" }))
  end)

  it("runs the check of the alternative that fits", function()
    local even = schema.integer { check = function(n) return n % 2 == 0 and n or nil, "is odd" end }
    local rule = schema.either { of = { even, schema.boolean() } }
    assert.is_true(schema.check(rule, true))
    assert.equal("key is odd", refusal(rule, 3))
  end)

  it(
    "is itself checked",
    function() assert.matches("did you mean default", loop.raised(schema.size, { defualt = 1 })) end
  )
end)

describe("a listener's options", function()
  local it = loop.wrap(it)

  local function refused(class, options)
    return loop.raised(tw.listen, "127.0.0.1:0", class, options)
  end

  it("reach a protocol that declares none as they are", function(t)
    local options = { ttl = 5, greeting = "hi", upstream_tls = { ca = "x" }, key = "k" }
    assert.same(options, t:listen(protocols.Echo, options).class.options)
  end)

  it("never serve in clear for a misspelling of tls", function()
    for _, name in ipairs { "tsl", "TLS", "lts", "tlss", "tl", "ssl", "SSL", "https", "cert" } do
      assert.matches("did you mean tls?", refused(protocols.Echo, { [name] = {} }), 1, true)
      assert.matches("tls?", loop.raised(tw.connect, "127.0.0.1:0", { [name] = true }), 1, true)
    end
    assert.matches("mean starttls", refused(protocols.Echo, { start_tls = {} }))
    assert.matches("tls.cret is unknown", refused(protocols.Echo, { tls = { cret = "x" } }))
  end)

  it("are closed once a protocol declares any, and are inherited", function(t)
    local Parent = tw.protocol("parent", protocols.Echo)
    Parent.schema, Parent.limits = { ssl = schema.boolean() }, { max_depth = 3 }
    local Child = tw.protocol("child", Parent)
    Child.schema, Child.limits = { pause = schema.duration { default = "1s" } }, { max_line = "1k" }
    local class = t:listen(Child, { ssl = true, limits = { max_depth = 4 } }).class
    assert.same({ true, 1000 }, { class.options.ssl, class.options.pause })
    assert.same({ 4, 1024 }, { class.limits.max_depth, class.limits.max_line })
    assert.equal("colour is unknown", refused(Child, { colour = "red" }))
    assert.matches("^starttls is unknown", refused(Child, { starttls = {} }))
  end)
end)
