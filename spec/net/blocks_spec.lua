local loop = require "spec.support.loop"
local protocols = require "spec.support.protocols"
local tw = require "tidewheel"
local wait = require "spec.support.wait"
local zlib = require "zlib"

local it, code = loop.wrap(it), loop.code

describe("read_block", function()
  it("unstuffs, and leaves what follows unread, however the input is cut", function(t)
    local conn, far = t:pair()
    local sender = tw.fiber(far.trickle, far, ".\r\n..a\r\n\n.\n\r\n.\r\nnext\r\n", 1)
    assert.equal("", conn:read_block(0))
    assert.equal(".a\r\n\n.\n\r\n", conn:read_block(9))
    assert.equal("next", conn:read_line())
    sender:await()
  end)

  it("skips a block that is too long, within a bound", function(t)
    local conn, far = t:pair()
    far:write("1234\r\n.\r\n12345\r\n.\r\nnext\r\n", ("x"):rep(200))
    assert.equal("1234\r\n", conn:read_block(6))
    assert.equal("too_long", code(conn:read_block(6)))
    assert.equal("next", conn:read_line())
    assert.equal("too_long", code(conn:read_block(6, 100)))
    assert.is_true(conn:is_closed())
  end)

  it("gives no part of a block that is cut off", function(t)
    local conn, far = t:pair()
    far:write "half\r\n."
    far:shutdown()
    assert.equal("eof", code(conn:read_block(100)))
    assert.matches("size expected", loop.raised(conn.read_block, conn))
  end)
end)

describe("write_steps", function()
  it("keeps its place in the output, and its producer may wait or give nothing", function(t)
    local conn, far = t:pair()
    local pieces = { "b", "", "c" }
    conn:write "a"
    conn:write_steps(function()
      tw.await_sleep(1)
      return table.remove(pieces, 1)
    end)
    conn:write "d"
    conn:close()
    assert.equal("abcd", far:read_all())
    assert.matches("function expected", loop.raised(conn.write_steps, conn, "text"))
  end)
end)

describe("start_deflate #optional", function()
  it("takes buffered input as compressed, and remembers text across pauses", function(t)
    local conn, far = t:pair()
    local deflate, line = zlib.deflate(9, -15), "the tide is coming in, and the ferry is late"
    far:write("go\r\n", (deflate(line .. "\r\n", "sync")))
    assert.equal("go", conn:read_line())
    assert(conn:start_deflate())
    assert.equal(line, conn:read_line())
    for _ = 1, 1000 do
      local again = deflate(line .. "\r\n", "sync")
      assert.is_true(#again < 20)
      far:write(again)
      assert.equal(line, conn:read_line())
    end
    assert.matches("already compressed", loop.raised(conn.start_deflate, conn))
  end)

  it("answers 2,000 commands that come in one piece, without more traffic", function(t)
    local Compressed = protocols.class {
      init = function(self) self:start_deflate() end,
      event_step = protocols.Echo.event_step,
    }
    local healthy, client = t:bystander(), t:serve(Compressed)
    local lines, got, inflate = ("DATE" .. (" "):rep(99) .. "\r\n"):rep(2000), "", zlib.inflate(-15)
    client:write((zlib.deflate(9, -15)(lines, "sync")))
    healthy:check()
    while #got < #lines do
      got = got .. inflate(client:read_some())
    end
    assert.is_true(lines == got)
  end)

  it("sends files and strings, and holds no buffer afterwards", function(t)
    local conn, far = t:pair()
    local text, got, inflate = ("tide "):rep(100000), "", zlib.inflate(-15)
    assert(conn:start_deflate())
    conn:write_file(t:file(text))
    conn:write "end"
    while #got < #text + 3 do
      got = got .. inflate(far:read_some())
    end
    assert.is_true(text .. "end" == got)
    wait.till("empty buffers", function() return tw.stats().buffer_bytes == 0 end)
  end)

  it("ends the input at a final block, and fails on corrupt input", function(t)
    local conn, far = t:pair()
    assert(conn:start_deflate())
    far:write((zlib.deflate(1, -15)("last\r\n", "finish")))
    assert.equal("last", conn:read_line())
    assert.equal("eof", code(conn:read_line()))

    conn, far = t:pair()
    assert(conn:start_deflate())
    far:write "\7"
    assert.equal("corrupt", code(conn:read_line()))
  end)
end)
