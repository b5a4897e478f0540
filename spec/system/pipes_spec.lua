local certs = require "spec.support.certs"
local loop = require "spec.support.loop"
local socket = require "socket"
local system = require "tidewheel.core.system"
local tw = require "tidewheel"
local wait = require "spec.support.wait"

local it, code = loop.wrap(it), loop.code

local Upper = tw.protocol "upper"

function Upper:event_step()
  local line = self:read_line()
  if line then self:write(line:upper(), "\n") end
end

local function own_both(t, first, second) return t:own(first, second), t:own(second) end

describe("tw.pipe", function()
  it("carries lines, then the end of input", function(t)
    local reader, writer = own_both(t, tw.pipe())
    writer:write("one\n", "two\r\n")
    writer:close()
    assert.equal("one", reader:read_line())
    assert.equal("two", reader:read_line())
    assert.equal("eof", code(reader:read_line()))
  end)

  it("spools what does not fit, and sends files, in order", function(t)
    local reader, writer = own_both(t, tw.pipe())
    local expected = {}
    for i = 1, 3000 do
      expected[i] = tostring(i):rep(200)
      writer:write(expected[i])
    end
    writer:write_file(t:file "the end")
    writer:shutdown()
    wait.assert_idle()
    local text = table.concat(expected) .. "the end"
    assert.is_true(text == reader:read(#text))
    assert.equal("eof", code(reader:read_some()))
  end)

  it("tells the writer that the reader has gone", function(t)
    local reader, writer = own_both(t, tw.pipe())
    writer:write(("x"):rep(1 << 20))
    reader:close()
    assert.equal("reset", code(writer:flush()))
  end)

  it("steps its reader", function()
    local lines = tw.channel(1)
    local _, writer = tw.pipe { protocol = function(conn) lines:put(conn:read_line()) end }
    writer:write "stepped\n"
    assert.equal("stepped", lines:get())
    writer:close()
  end)
end)

describe("tw.socket_pair", function()
  it("serves a protocol with its options and limits", function(t)
    local client, server = tw.socket_pair { protocol = Upper, limits = { max_line = 9 }, tag = 7 }
    t:own(client):write "quiet\n"
    assert.equal("QUIET", client:read_line())
    assert.same({ 7, 9 }, { server.options.tag, server.limits.max_line })
  end)

  it("has a client and a server for TLS", function(t)
    local client, server = own_both(t, tw.socket_pair())
    tw.fiber(server.start_tls, server, certs.server())
    assert(client:start_tls { verify = false })
    client:write "secret\n"
    assert.equal("secret", server:read_line())
  end)
end)

describe("tw.adopt", function()
  it("leaves a pipe blocking for those who share it #linux", function(t)
    local pipe = t:own(io.popen "echo ebb")
    local conn = t:own(tw.adopt(pipe))
    local info <close> = io.open("/proc/self/fdinfo/" .. require("tidewheel.core").fileno(pipe))
    local O_NONBLOCK = 0x800
    assert.equal(0, tonumber(info:read("a"):match "flags:%s*(%d+)", 8) & O_NONBLOCK)
    assert.equal("ebb", conn:read_line())
    assert.equal("eof", code(conn:read_line()))
  end)

  it("takes over a descriptor number", function(t)
    local near, far = system.socket_pair()
    assert(tw.adopt(far, { protocol = Upper }))
    local client = t:own(tw.adopt(near))
    assert.equal("in_use", code(tw.adopt(near)))
    client:write "still open\n"
    assert.equal("STILL OPEN", client:read_line())
  end)

  it("copies another library's socket, and knows its peer", function(t)
    local listener = t:listen(Upper)
    local foreign = assert(socket.connect("127.0.0.1", listener.port))
    local conn = t:own(tw.adopt(foreign))
    foreign:close()
    conn:write "copied\n"
    assert.equal("COPIED", conn:read_line())
    assert.equal(listener.address, conn:peer())
  end)

  it("reads a regular file, as redirected input is", function(t)
    local conn = t:own(tw.adopt(t:own(io.open(t:file "a line\n"))))
    assert.equal("a line", conn:read_line())
    assert.equal("eof", code(conn:read_line()))
  end)

  it("refuses what is not a stream", function(t)
    assert.equal("io", code(tw.adopt(t:own(socket.udp4()))))
    assert.equal("io", code(tw.adopt(t:own(socket.bind("127.0.0.1", 0)))))
    assert.equal("closed", code(tw.adopt(999999)))
  end)
end)
