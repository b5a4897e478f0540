local networks = require "tidewheel.internal.net.networks"

describe("a set of networks", function()
  it("holds the addresses under its prefixes, however they are spelt", function()
    local has = networks.matcher { "192.0.2.16/28", "198.51.100.7", "2001:DB8:0:0::/33", "::5/127" }
    for host in
      ("192.0.2.16 192.0.2.31 [::ffff:198.51.100.7] [2001:db8:7fff::1] [::4]"):gmatch "%S+"
    do
      assert.is_true(has(host .. ":119"), host)
    end
    for host in ("192.0.2.32 198.51.100.6 [2001:db8:8000::] [::6] [::c000:210] unix"):gmatch "%S+" do
      assert.is_false(has(host .. ":119"), host)
    end
    assert.is_false(networks.matcher "0.0.0.0/0" "[2001:db8::1]:1")
    local is_loopback = require("tidewheel.nntp.access").is_loopback
    assert.is_true(is_loopback "[::1]:1" and is_loopback "127.9.9.9:1")
    assert.is_false(is_loopback "0.0.0.0:1" or is_loopback "unix:")
  end)

  it("refuses what is not one", function()
    for _, text in ipairs { "localhost", "192.0.2", "192.0.2.0/33", "::/129", "192.0.2.1:119", "" } do
      assert.error_matches(function() networks.matcher(text) end, "not an IP address")
    end
  end)
end)
