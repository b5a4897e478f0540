local bytes = require "spec.support.bytes"
local loop = require "spec.support.loop"
local tw = require "tidewheel"
local wait = require "spec.support.wait"

local it, code, raised = loop.wrap(it), loop.code, loop.raised

---A connection whose whole input is `text`.
local function reading(t, text, options)
  local conn, far = t:pair(options)
  tw.fiber(function()
    if far:write(text) then far:shutdown() end
  end)
  return conn
end

describe("read_line", function()
  it("strips LF or CRLF and nothing else", function(t)
    local conn = reading(t, "a\nb\r\n\n\r\nc\rd\r\r\n \0\255 \n")
    for _, line in ipairs { "a", "b", "", "", "c\rd\r", " \0\255 " } do
      assert.equal(line, conn:read_line())
    end
    assert.equal("eof", code(conn:read_line()))
    assert.equal("eof", code(conn:read_line()))
  end)

  it("gives the same lines when input comes a byte at a time", function(t)
    local conn, far = t:pair()
    tw.fiber(far.trickle, far, "12345\r\n123456\r\n\r\nlast\n", 1)
    assert.equal("12345", conn:read_line(5))
    assert.equal("too_long", code(conn:read_line(5)))
    assert.equal("", conn:read_line(5))
    assert.equal("last", conn:read_line(5))
  end)

  it("leaves an unfinished last line readable", function(t)
    local conn = reading(t, "whole\nrest\r")
    assert.equal("whole", conn:read_line())
    assert.equal("eof", code(conn:read_line()))
    assert.equal("rest\r", conn:read_some())
  end)

  it("takes 64 KiB by default, and skips a longer line", function(t)
    local longest = ("x"):rep(64 * bytes.KiB)
    local conn = reading(t, longest .. "\r\n" .. longest .. "y\r\nnext\n")
    bytes.assert_equal(longest, conn:read_line())
    assert.equal("too_long", code(conn:read_line()))
    assert.equal("next", conn:read_line())
  end)

  it("takes its limit from the connection, written as a size", function(t)
    local conn = reading(t, ("x"):rep(1025) .. "\nnext\n", { limits = { max_line = "1KiB" } })
    assert.equal("too_long", code(conn:read_line()))
    assert.equal("next", conn:read_line())
  end)

  it("skips max_skip bytes of a line, and no more", function(t)
    local options = { limits = { max_skip = 100 } }
    for size, outcome in pairs { [100] = "next", [101] = "too_long" } do
      local conn, far = t:pair(options)
      far:write(("x"):rep(size))
      assert.equal("too_long", code(conn:read_line(3)))
      far:write "\nnext\n"
      local line, _, failure = conn:read_line()
      assert.equal(outcome, line or failure)
      assert.equal(not line, conn:is_closed())
    end
  end)

  it("goes on skipping between steps, when the line had filled the buffer", function(t)
    local Lines = tw.protocol "lines"
    function Lines:event_step()
      tw.await_sleep(20) -- while the line fills the buffer, so that reading stops
      local line, _, failure = self:read_line(100)
      self:write(line or failure, "\r\n")
    end
    local client = t:serve(Lines)
    client:write(("x"):rep(60 * bytes.KiB), "\nnext\n")
    assert.same({ "too_long", "next" }, { client:read_line(), (client:read_line()) })
  end)

  it("gives up on a line that never ends, without holding it", function(t)
    local client = t:serve(function(conn)
      repeat
        local line, _, failure = conn:read_line(100)
        assert(not line, "the tail of a long line came out as a line")
      until failure ~= "too_long"
    end, { limits = { linger_timeout = "10ms" } })
    local block, sent = ("x"):rep(bytes.MiB), 0
    while client:write(block) do
      sent = sent + 1
      assert.is_true(sent < 256)
      assert.is_true(tw.stats().buffer_bytes < bytes.MiB)
    end
  end)

  it("loses nothing to a timeout", function(t)
    local conn, far = t:pair()
    far:write "first half"
    assert.equal("read_line", raised(tw.with_timeout, 10, conn.read_line, conn).wait)
    far:write ", second half\n"
    assert.equal("first half, second half", conn:read_line())
  end)

  it("keeps skipping a long line across a timeout", function(t)
    local conn, far = t:pair()
    far:write(("x"):rep(50))
    pcall(tw.with_timeout, 10, conn.read_line, conn, 10)
    far:write "tail\nnext\n"
    local line, _, failure = conn:read_line(10)
    assert.equal("next", failure == "too_long" and conn:read_line(10) or line)
  end)

  it("keeps the leftovers of connections apart", function(t)
    local a, far_a = t:pair()
    local b, far_b = t:pair()
    far_a:write "a1\na2\na"
    far_b:write "b1\nb2\nb"
    assert.same(
      { "a1", "b1", "a2", "b2" },
      { a:read_line(), b:read_line(), a:read_line(), (b:read_line()) }
    )
    far_a:write "3\n"
    far_b:write "3\n"
    assert.same({ "b3", "a3" }, { b:read_line(), (a:read_line()) })
  end)
end)

describe("read and read_some", function()
  it("give exactly the count, however large", function(t)
    local data = bytes.noise(3 * bytes.MiB)
    local conn = reading(t, "ab" .. data .. "z")
    assert.same({ "", "ab" }, { conn:read(0), (conn:read(2)) })
    bytes.assert_equal(data, conn:read(#data))
    assert.equal("z", conn:read(1))
  end)

  it("never give a short count at the end of input", function(t)
    local conn = reading(t, "abc")
    assert.equal("eof", code(conn:read(4)))
    assert.equal("ab", conn:read_some(2))
    assert.equal("c", conn:read_some())
    assert.equal("eof", code(conn:read_some()))
  end)

  it("see a FIN that arrived together with the data", function(t)
    local conn, far = t:pair()
    far:write "last"
    far:close()
    tw.await_sleep(2)
    assert.equal("last", conn:read_some())
    assert.equal("eof", code(conn:read_some()))
  end)

  it("leave input in the kernel while nobody reads", function(t)
    local conn, far = t:pair()
    local writer = tw.fiber(far.write, far, bytes.noise(bytes.STALL))
    wait.assert_idle()
    assert.is_true(tw.stats().buffer_bytes < bytes.MiB)
    bytes.assert_equal(bytes.noise(bytes.STALL), conn:read(bytes.STALL))
    writer:await()
  end)

  it("refuse more than 1 GiB at once, and take no memory for what has not come", function(t)
    local conn = t:pair()
    assert.equal("too_long", code(conn:read((1 << 30) + 1)))
    assert.equal("timeout", raised(tw.with_timeout, 5, conn.read, conn, 1 << 30).kind)
    assert.is_true(tw.stats().buffer_bytes < 2 * bytes.MiB)
  end)

  it("raise on a count that makes no sense", function(t)
    local conn = t:pair()
    assert.is_string(raised(conn.read, conn, -1))
    assert.is_string(raised(conn.read, conn))
    assert.is_string(raised(conn.read_some, conn, -1))
    assert.is_string(raised(conn.read_line, conn, -1))
    assert.is_string(raised(conn.read, {}, 1))
  end)
end)

describe("a reader", function()
  it("gets 'closed' when another fiber closes the connection, and ever after", function(t)
    local healthy, conn = t:bystander(), t:pair()
    tw.fiber(conn.close, conn)
    assert.equal("closed", code(conn:read(8)))
    assert.equal("closed", code(conn:read_line()))
    assert.equal("closed", code(conn:read_some()))
    healthy:check()
  end)

  it("excludes a second reader, and is not disturbed by it", function(t)
    local conn, far = t:pair()
    local healthy, first = t:bystander(), loop.parked(conn.read_line, conn)
    assert.matches("another fiber", raised(conn.read_line, conn))
    healthy:check()
    far:write "line\n"
    assert.equal("line", first:await())
  end)

  it("leaves its input to the next reader when cancelled as it arrives", function(t)
    local conn, far = t:pair()
    local first = tw.fiber(conn.read_line, conn)
    tw.yield()
    far:write "line\n"
    first:cancel()
    assert.equal("cancelled", raised(first.await, first).kind)
    assert.equal("line", conn:read_line())
  end)

  it("raises where it cannot wait, even if the input is there", function(t)
    local conn = reading(t, "one\ntwo\n")
    conn:read_line()
    assert.matches("read_line", raised(string.gsub, "x", ".", function() conn:read_line() end))
    assert.equal("two", conn:read_line())
  end)
end)

describe("lines", function()
  local function collect(conn, max)
    local lines = {}
    for line in conn:lines(max) do
      lines[#lines + 1] = line
    end
    return lines
  end

  it("gives every line, an unfinished last one included", function(t)
    assert.same({ "a", "", "b" }, collect(reading(t, "a\r\n\nb")))
    assert.same({ "a" }, collect(reading(t, "a\n")))
  end)

  it(
    "raises rather than pass over a line that is too long",
    function(t) assert.matches("too long", raised(collect, reading(t, "a\nlonger\nb\n"), 3)) end
  )
end)
