local client = require "tidewheel.http.client"
local http = require "tidewheel.http"
local limits = require "tidewheel.internal.net.limits"
local schema = require "tidewheel.schema"
local testing = require "tidewheel.testing"
local tw = require "tidewheel"

local function assert_refused(name, number, fn, ...)
  local ok, problem = pcall(fn, ...)
  assert.is_false(ok)
  local text = '%s is %s, and a bare number is milliseconds: write "%ss" for seconds'
  assert.matches(text:format(name, number, number), problem, 1, true)
end

local function cookie(age) return http.cookie("a", "b", { max_age = age }) end

describe("a bare number as a duration", function()
  it("is refused where it makes sense only as seconds", function()
    for _, number in ipairs { 0.5, 1, 5, 30, 60, 120, 300, 600, 3600, 86400 } do
      assert_refused("read_timeout", number, http.proxy, "http://a", { read_timeout = number })
      assert_refused("limits.idle_timeout", number, limits.resolve, {}, { idle_timeout = number })
      assert_refused("limits.idle_timeout", number, limits.resolve, { idle_timeout = number })
    end
    for _, age in ipairs { 1, 60, 500, 3600, 4321, 36000, 86400, 864000, 2592000, 31536000 } do
      assert_refused("cookie.max_age", age, cookie, age)
    end
    assert_refused("limits.first_timeout", 10, limits.resolve, {}, { first_timeout = 10 })
    assert_refused("run: shutdown", 10, tw.run, { shutdown = 10 }, print)
    assert_refused("run: timeout", 5, testing.run, print, { timeout = 5 })
    testing.run(function()
      assert_refused("timeout", 5, tw.connect, "unix:absent", { timeout = 5 })
      assert_refused(
        "timeout",
        30,
        client.get,
        "http://a",
        { timeout = 30, address = "unix:absent" }
      )
    end)
  end)

  it("is taken where it is plausible as milliseconds", function()
    for _, ms in ipairs { 0, 100, 250, 500, 1500, 30000, 59.9173, 60.0, math.huge } do
      assert.equal(ms, limits.resolve({}, { idle_timeout = ms }).idle_timeout)
    end
    assert.equal(300, schema.check(schema.duration { default = "5s" }, 300))
    assert.equal(5, schema.check(schema.duration { default = "10ms" }, 5))
    assert.equal(5, schema.check(schema.duration(), 5, "pause"))
    assert.matches("Max-Age=86400;", cookie(86400000), 1, true)
    assert.matches("Max-Age=3600;", cookie(3600000), 1, true)
    assert.matches("Max-Age=0;", cookie(0), 1, true)
  end)

  it("is not suspected once it has been given with a unit and is handed on", function()
    for _, given in ipairs { "5ms", "60ms", "3.6s", 120 } do
      local ms = schema.check(schema.duration { default = "5s" }, given)
      assert.equal(ms, limits.resolve({}, { idle_timeout = ms }).idle_timeout)
    end
  end)
end)

describe("a wait", function()
  it("takes a unit, or any number of milliseconds", function()
    testing.run(function(t)
      local near, far = tw.socket_pair()
      t:own(near)
      t:own(far)
      local waits = {
        tw.await_sleep,
        tw.advance,
        function(length) tw.await_read(near, length) end,
        function(length) pcall(tw.with_timeout, length, tw.await_sleep, "1h") end,
        function(length) pcall(tw.shield, length, tw.await_sleep, "1h") end,
        function(length) pcall(tw.run, { timeout = length }, tw.await_sleep, "1h") end,
        function(length) tw.select { { tw.channel(1), "get" }, timeout = length } end,
        function(length)
          local ticker <close> = tw.ticker(length)
          ticker:get()
        end,
      }
      for _, wait in ipairs(waits) do
        for length, ms in pairs { ["5s"] = 5000, [100] = 100 } do
          local began = tw.now()
          wait(length)
          assert.equal(ms, tw.now() - began)
        end
      end
      assert.equal(1, tw.await_write(near, "5s"))
      tw.with_timeout(50, tw.await_sleep, 10)
    end, { virtual = true, timeout = "1m", patience = "2s" })
  end)
end)
