local frame = require "tidewheel.frame"
local loop = require "spec.support.loop"
local protocols = require "spec.frame.protocols"
local samples = require "tidewheel.frame.samples"
local tw = require "tidewheel"
local wait = require "spec.support.wait"

local it = loop.wrap(it)

local Text = frame.bytes(frame.u32)

local function await_unread(conn, count)
  for _ = 1, 10 do
    if conn:unread() < count then tw.yield() end
  end
  wait.till("the input", function() return conn:unread() == count end)
end

for name, protocol in pairs(protocols) do
  describe(name .. " on a connection", function()
    local Message = protocol.frame

    it("is read a byte at a time as it is from a string, valid or not", function(t)
      local sampler = samples.new(4)
      for round = 1, 60 do
        local text = round % 2 == 0 and sampler:damaged(sampler:valid(Message))
          or sampler:valid(Message)
        local near <close>, far = tw.socket_pair()
        t:own(far)
        local reader = tw.fiber(near.read_frame, near, Message)
        for i = 1, #text do
          far:write(text:sub(i, i))
          far:flush()
          tw.yield()
          tw.yield()
        end
        far:shutdown()
        local value, problem, code = reader:await()
        local expected, expected_problem, expected_code = Message:decode(text)
        assert.same(expected, value)
        if expected_code and expected_code ~= "incomplete" then
          assert.same(
            { expected_problem:match ":.*", expected_code },
            { problem:match ":.*", code }
          )
        end
        far:close()
      end
    end)

    it("consumes nothing when it is cancelled, at whatever byte", function(t)
      local conn, client = t:pair()
      for text, value in pairs(protocol) do
        for split = 1, text == "frame" and 0 or #text - 1 do
          client:write(text:sub(1, split))
          local reader = loop.parked(conn.read_frame, conn, Message)
          await_unread(conn, split)
          reader:cancel()
          assert.is_true(tw.is_cancellation(loop.raised(reader.await, reader)))
          client:write(text:sub(split + 1))
          assert.same(value, conn:read_frame(Message))
        end
      end
    end)
  end)
end

describe("read_frame", function()
  it("refuses a declared length past the limit before the rest has come", function(t)
    for _, description in ipairs {
      Text,
      frame.list(frame.u32, frame.u8),
      frame.sized(frame.u32, Text),
    } do
      local conn, client = t:pair()
      client:write "\0\16\0\0"
      local _, problem, code = conn:read_frame(description)
      assert.equal("too_long", code)
      assert.matches("over the limit of 1048576 bytes", problem)
    end
  end)

  it("takes a frame of just the limit, and leaves a longer one unread", function(t)
    local conn, client = t:pair()
    client:write "abcd\nabcde\n"
    assert.equal("abcd", conn:read_frame(frame.upto "\n", 5))
    assert.equal("too_long", loop.code(conn:read_frame(frame.upto "\n", 5)))
    assert.equal("abcde", conn:read_line())
  end)

  it("gives a frame that has begun a deadline", function(t)
    local conn, client = t:pair { limits = { line_timeout = "20ms" } }
    client:write "\0\0\0\5ab"
    assert.equal("timeout", loop.code(conn:read_frame(Text)))
  end)

  it("tells the end of input from a bad frame, and leaves the part that came", function(t)
    local conn, client = t:pair()
    client:write "\0\0\0\5ab"
    client.socket:shutdown "send"
    assert.equal("eof", loop.code(conn:read_frame(Text)))
    assert.equal(6, conn:unread())
  end)

  it("makes each value once, however the input is cut", function(t)
    local near, far = tw.socket_pair()
    t:own(near)
    t:own(far)
    local Rows = frame.list(frame.u16, frame.record { { "n", frame.u8 } })
    local reader = tw.fiber(near.read_frame, near, Rows)
    far:write "\7\208"
    collectgarbage "stop"
    local _restart <close> = loop.on_exit(function() collectgarbage "restart" end)
    local before = collectgarbage "count"
    for _ = 1, 2000 do
      far:write "x"
      far:flush()
      tw.yield()
      tw.yield()
    end
    assert.equal(2000, #reader:await())
    assert.is_true(collectgarbage "count" - before < 2000) -- starting over would make 100 MB
  end)

  it("refuses a frame that only the end of input could end", function(t)
    local conn = t:pair()
    assert.matches("inside frame.sized", loop.raised(conn.read_frame, conn, frame.rest))
    assert.matches("frame expected, got table", loop.raised(conn.read_frame, conn, {}))
  end)
end)

describe("write_frame", function()
  it("writes nothing of a value that does not fit", function(t)
    local conn, client = t:pair()
    local Numbers = frame.list(frame.u8, frame.u8)
    assert.matches(
      "write_frame: %[2%] must be",
      loop.raised(conn.write_frame, conn, Numbers, { 1, -1, 3 })
    )
    assert.is_true(conn:write_frame(Numbers, { 7 }))
    conn:close()
    assert.equal("\1\7", client:read_all())
    assert.equal("closed", loop.code(conn:write_frame(Numbers, {})))
  end)

  it("waits at the quota, and loses nothing", function(t)
    local near, far = tw.socket_pair { limits = { max_spool = "64KiB" } }
    t:own(near)
    t:own(far)
    local writer = tw.fiber(function()
      for i = 1, 40 do
        assert(near:write_frame(Text, tostring(i % 10):rep(100000)))
      end
    end)
    for i = 1, 40 do
      assert.is_true(tostring(i % 10):rep(100000) == far:read_frame(Text))
    end
    writer:await()
  end)
end)
