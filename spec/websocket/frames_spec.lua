local bytes = require "spec.support.bytes"
local http = require "tidewheel.http"
local loop = require "spec.support.loop"
local testing = require "tidewheel.testing"
local tw = require "tidewheel"
local websocket = require "spec.support.websocket"
local zlib = require "zlib"

local frame, read, read_close = websocket.frame, websocket.read, websocket.read_close
local TEXT, BINARY, CLOSE = websocket.TEXT, websocket.BINARY, websocket.CLOSE
local PING, PONG = websocket.PING, websocket.PONG
local MORE_TEXT, MORE_BINARY, MORE, LAST, COMPRESSED = 0x01, 0x02, 0x00, 0x80, 0x40
local OFFER = "Sec-WebSocket-Extensions: permessage-deflate"

local function deflate(text) return zlib.deflate(6, -15)(text, "sync"):sub(1, -5) end
local function inflate(data, bits) return (zlib.inflate(-(bits or 15))(data .. "\0\0\255\255")) end

local STYLES = {
  ["a function"] = websocket.echo,
  ["a stepped handler"] = { event_step = function(ws, data, kind) ws:send(data, kind) end },
}

for style, handler in pairs(STYLES) do
  local function serve(t, options) return t:serve_app(http.websocket(handler, options)) end
  local function open(t, options, ...)
    return (websocket.open(serve(t, options):connect(), "/", ...))
  end

  ---Each input gets a connection of its own, which must end with `code`.
  local function assert_all_close(t, code, inputs, options, ...)
    local server = serve(t, options)
    local healthy = websocket.bystander(t, server)
    for name, input in pairs(inputs) do
      local client = websocket.open(server:connect(), "/", ...)
      client:write(input)
      healthy:check()
      assert.same({ name, code }, { name, (read_close(client)) })
      assert.equal("eof", loop.code(client:read_some()))
    end
  end

  describe("frames for " .. style, function()
    local it = loop.wrap(it, { virtual = true })

    it("come back at every size of length", function(t)
      local client = open(t)
      for _, size in ipairs { 0, 1, 125, 126, 127, 65535, 65536, 200003 } do
        local data = bytes.noise(size)
        client:write(frame(BINARY, data))
        local first, echoed = read(client)
        assert.equal(BINARY, first)
        bytes.assert_equal(data, echoed)
      end
    end)

    it("give the same answers wherever they are cut", function(t)
      local input = frame(MORE_TEXT, "ti\xf0\x9f")
        .. frame(PING, "between")
        .. frame(MORE, "")
        .. frame(PONG, "unasked")
        .. frame(LAST, "\x8c\x8ade")
        .. frame(BINARY, ("\255"):rep(130))
        .. websocket.close(4000, "bye")
      for cut = 1, #input do
        local client = open(t)
        client:write(input:sub(1, cut))
        tw.await_sleep(1)
        client:write(input:sub(cut + 1))
        assert.same({ PONG, "between" }, { read(client) })
        assert.same({ TEXT, "ti🌊de" }, { read(client) })
        assert.same({ BINARY, ("\255"):rep(130) }, { read(client) })
        assert.equal(4000, (read_close(client)))
        client:close()
      end
    end)

    it(
      "close with 1002 if they are malformed",
      function(t)
        assert_all_close(t, 1002, {
          unmasked = websocket.unmasked(TEXT, "x"),
          reserved_bit = frame(TEXT | 0x20, "x"),
          compressed_unasked = frame(TEXT | COMPRESSED, deflate "x"),
          reserved_opcode = frame(0x83, ""),
          reserved_control = frame(0x8b, ""),
          long_ping = frame(PING, ("x"):rep(126)),
          fragmented_ping = frame(0x09, ""),
          stray_continuation = frame(LAST, "x"),
          message_in_message = frame(MORE_TEXT, "x") .. frame(TEXT, "y"),
          half_a_code = frame(CLOSE, "\3"),
          code_999 = websocket.close(999),
          code_1005 = websocket.close(1005),
          code_2999 = websocket.close(2999),
          code_5000 = websocket.close(5000),
        })
      end
    )

    it(
      "close with 1007 at the first byte that cannot be UTF-8",
      function(t)
        assert_all_close(t, 1007, {
          overlong = frame(TEXT, "\xc0\xaf"),
          surrogate = frame(TEXT, "\xed\xa0\x80"),
          unfinished = frame(TEXT, "\xe2\x82"),
          empty_last_frame = frame(MORE_TEXT, "\xe2\x82") .. frame(LAST, ""),
          in_a_first_fragment = frame(MORE_TEXT, "ok\xf4\x90"),
          in_part_of_a_frame = frame(TEXT, "ok\xff", 100),
          in_a_reason = websocket.close(1000, "\xff"),
        })
      end
    )

    it("close with 1009 before a large or endless message is held", function(t)
      assert_all_close(t, 1009, {
        one_over = frame(BINARY, "", 101),
        huge = frame(BINARY, "", math.maxinteger),
        top_bit = (">BBi8I4"):pack(BINARY, 0xff, -1, 0),
        fragments = frame(MORE_BINARY, "x") .. frame(MORE, "x"):rep(100),
        empty_fragments = frame(MORE_BINARY, "") .. frame(MORE, ""):rep(2000),
      }, { max_message = 100 })
      local client = open(t, { max_message = 100 })
      client:write(frame(MORE_TEXT, ("x"):rep(100)), frame(LAST, ""))
      assert.same({ TEXT, ("x"):rep(100) }, { read(client) })
    end)

    it("may be 1 MiB by default, and no more", function(t)
      local client, most = open(t), ("\0"):rep(bytes.MiB)
      client:write((">BBI8I4"):pack(BINARY, 0xff, #most, 0), most, frame(BINARY, "", #most + 1))
      assert.is_true(select(2, read(client)) == most)
      assert.equal(1009, (read_close(client)))
    end)

    it("are compressed from 1 KiB on", function(t)
      local client = open(t, nil, OFFER)
      client:write(frame(TEXT, ("x"):rep(1023)), frame(TEXT, ("x"):rep(1024)))
      assert.same({ TEXT, TEXT | COMPRESSED }, { read(client), (read(client)) })
    end)

    it("answer a close without a code in kind, and nothing after it", function(t)
      local client = open(t)
      client:write(frame(CLOSE, ""), frame(PING, ""), frame(TEXT, "late"))
      assert.same({ CLOSE, "" }, { read(client) })
      assert.equal("eof", loop.code(client:read_some()))
    end)

    it("are inflated, in each of the forms that RFC 7692 shows", function(t)
      local client = open(t, nil, OFFER)
      for _, input in ipairs {
        frame(TEXT | COMPRESSED, "\xf2\x48\xcd\xc9\xc9\x07\x00"),
        frame(MORE_TEXT | COMPRESSED, "\xf2\x48\xcd") .. frame(LAST, "\xc9\xc9\x07\x00"),
        frame(TEXT | COMPRESSED, "\x00\x05\x00\xfa\xffHello\x00"),
        frame(TEXT | COMPRESSED, "\xf3\x48\xcd\xc9\xc9\x07\x00\x00"),
        frame(TEXT | COMPRESSED, "\xf2\x48\x05\x00\x00\x00\xff\xff\xca\xc9\xc9\x07\x00"),
        frame(TEXT, "Hello"),
      } do
        client:write(input)
        assert.same({ TEXT, "Hello" }, { read(client) })
      end
      client:write(frame(TEXT | COMPRESSED, "\0"))
      assert.same({ TEXT, "" }, { read(client) })
    end)

    it("may go on after 1,024 blocks that are marked as the last, and refer to them", function(t)
      local hello, hello_again, empty = "\xf3\x48\xcd\xc9\xc9\x07\0", "\xf2\0\x11\0\0", "\3\0"
      local client, noise = open(t, nil, OFFER), bytes.noise(40000)
      local long = zlib.deflate(6, -15)(noise, "finish")
      client:write(frame(BINARY | COMPRESSED, long .. hello .. empty:rep(1022) .. hello_again))
      bytes.assert_equal(noise .. "HelloHello", select(2, read(client)))
      assert_all_close(t, 1009, { frame(BINARY | COMPRESSED, empty:rep(1025)) }, nil, OFFER)
    end)

    it("are compressed within the window that the client asks for, if that helps", function(t)
      local client = open(t, nil, OFFER .. "; server_max_window_bits=9")
      local data = (bytes.noise(1000) .. ("-"):rep(1000)):rep(40)
      client:write(frame(BINARY, data), frame(BINARY, bytes.noise(5000)))
      local first, payload = read(client)
      assert.equal(BINARY | COMPRESSED, first)
      assert.is_true(#payload > 20000, "it refers further back than the window")
      bytes.assert_equal(data, inflate(payload, 9))
      assert.equal(BINARY, (read(client)))
    end)

    it("stop inflating at the limit", function(t)
      local limit = { max_message = 100000 }
      assert_all_close(t, 1009, {
        bomb = frame(BINARY | COMPRESSED, deflate(("\0"):rep(30 << 20))),
        one_over = frame(BINARY | COMPRESSED, deflate(("\0"):rep(100001))),
      }, limit, OFFER)
      local client, noise = open(t, limit, OFFER), bytes.noise(100000)
      client:write(frame(BINARY | COMPRESSED, deflate(noise)))
      bytes.assert_equal(noise, select(2, read(client)))
    end)

    it("refuse bad compressed data, and share no history with another client", function(t)
      assert_all_close(t, 1007, {
        garbage = frame(BINARY | COMPRESSED, "\xff\xff\xff"),
        cut_short = frame(BINARY | COMPRESSED, deflate(bytes.noise(500)):sub(1, 200)),
        not_text = frame(TEXT | COMPRESSED, deflate "\xff"),
        refers_back = frame(TEXT | COMPRESSED, "\xf2\x00\x11\x00\x00"),
      }, nil, OFFER)
      assert_all_close(t, 1002, {
        control = frame(PING | COMPRESSED, ""),
        continuation = frame(MORE_TEXT, "") .. frame(LAST | COMPRESSED, ""),
      }, nil, OFFER)
    end)
  end)
end

describe("messages that each inflate to the limit", function()
  loop.wrap(it)("leave other fibers their turns", function(t)
    local bomb, count, turns = frame(BINARY | COMPRESSED, deflate(("\0"):rep(4 << 20))), 0, 0
    local server = t:serve_app(http.websocket(function(ws)
      for data in ws:messages() do
        if #data < 100 then
          ws:send(data)
        else
          count = count + 1
        end
      end
    end, { max_message = "4MiB" }))
    local healthy = websocket.bystander(t, server)
    websocket.open(server:connect(), "/", OFFER):write(bomb:rep(12))
    repeat
      local before = count
      tw.yield()
      turns = turns + (count > before and 1 or 0)
    until count == 12
    assert.is_true(turns >= 6, turns)
    healthy:check()
  end)
end)

describe("a compressed message", function()
  it("is inflated whole at any length around the steps of its buffer", function()
    local binding = require "tidewheel.core.zlib"
    for power = 9, 17 do
      for length = (1 << power) - 2, (1 << power) + 2 do
        local text = ("tide "):rep(length):sub(1, length)
        assert.is_true(text == binding.inflate_message(deflate(text), length))
        assert.same({ nil, "too_long" }, { binding.inflate_message(deflate(text), length - 1) })
      end
    end
  end)
end)

describe("damaged frames", function()
  it("end in a close frame or the end of input, and leave nothing behind", function()
    local whole = frame(MORE_TEXT | COMPRESSED, deflate(("tide "):rep(300)))
      .. frame(PING, "?")
      .. frame(LAST, "")
      .. frame(TEXT, ("é"):rep(70))
    math.randomseed(6455)
    testing.with_app(http.websocket(websocket.echo), function(server)
      for _ = 1, 400 do
        local at = math.random(#whole)
        local input = whole:sub(1, at - 1) .. string.char(math.random(0, 255)) .. whole:sub(at + 1)
        local output = server:exchange(websocket.request("/", OFFER) .. input)
        assert.matches("^HTTP/1.1 101 ", output)
      end
    end, { virtual = true })
  end)
end)
