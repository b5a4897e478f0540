--- The C header, through the example module that is written on it alone.
local loop = require "spec.support.loop"
local netstring = require "netstring"
local tw = require "tidewheel"

local it = loop.wrap(it)

local function framed(text) return #text .. ":" .. text .. "," end

describe("a scanner in C", function()
  it("serves pipelined messages, and one that comes a byte at a time", function(t)
    local client = t:serve(dofile "conf/netstring/protocol.lua")
    client:write "4:tide,0:,5:wheel,"
    assert.equal("4:TIDE,0:,5:WHEEL,", client:read(18))
    for byte in framed("a,b:c 0123456789"):gmatch "." do
      client:write(byte)
      tw.yield()
    end
    assert.equal("16:A,B:C 0123456789,", client:read(20))
  end)

  it("refuses with nil, message and code, and leaves the input unread", function(t)
    for input, code in pairs {
      ["x"] = "bad_data",
      ["01"] = "bad_data",
      ["1:ab"] = "bad_data",
      ["11"] = "too_long",
    } do
      local conn, far = t:pair()
      far:write(input)
      assert.equal(code, loop.code(netstring.read(conn, 10)))
      assert.equal(input, conn:read(#input))
    end
  end)

  it("has consumed nothing when it times out or the input ends", function(t)
    local conn, far = t:pair()
    far:write "4:ti"
    conn:peek()
    assert.equal("timeout", loop.code(tw.within(1, netstring.read, conn)))
    far:write "de,3:eb"
    far:close()
    assert.equal("tide", netstring.read(conn))
    assert.equal("eof", loop.code(netstring.read(conn)))
    assert.equal("3:eb", conn:read_some())
  end)

  it("has a deadline once a message has begun", function(t)
    local conn, far = t:pair { limits = { line_timeout = "1ms" } }
    assert.equal("timeout", loop.code(tw.within(20, netstring.read, conn)))
    assert.is_false(conn:is_closed())
    far:write "4:ti"
    assert.equal("timeout", loop.code(netstring.read(conn)))
    assert.is_true(conn:is_closed())
  end)
end)

describe("a writer in C", function()
  it("waits at the quota, and writes all or nothing when it is cancelled", function(t)
    local conn, far = t:pair { limits = { max_spool = "64KiB" } }
    local text, count = ("x"):rep(100000), 0
    repeat
      local written = tw.within(20, netstring.write, conn, text)
      count = count + (written and 1 or 0)
    until not written and conn:unsent() > 0
    local last = tw.fiber(netstring.write, conn, "last")
    local expected = framed(text):rep(count) .. "4:last,"
    assert.is_true(far:read(#expected) == expected)
    assert.is_true(last:await())
  end)

  it("reports a connection that is closed or lost as write does", function(t)
    local closed = t:pair()
    closed:close()
    assert.equal("closed", loop.code(netstring.write(closed, "x")))

    local lost, far = t:pair()
    far:reset()
    assert.equal("reset", loop.code(lost:read(1)))
    local _, message, code = netstring.write(lost, "x")
    local _, expected = lost:write "x"
    assert.same({ "netstring." .. expected, "reset" }, { message, code })
  end)
end)
