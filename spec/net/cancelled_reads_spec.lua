--- A read that is cancelled consumes nothing: every kind of read, cancelled at every split of its
--- input and then tried again, gives what it would have given undisturbed.
local certs = require "spec.support.certs"
local client = require "tidewheel.http.client"
local frames = require "spec.support.websocket"
local http = require "tidewheel.http"
local http2 = require "spec.support.http2"
local loop = require "spec.support.loop"
local side = require "spec.support.http"
local tw = require "tidewheel"
local websocket = require "tidewheel.websocket"
local zlib = require "zlib"

local it = loop.wrap(it)

local SEED, RANDOM_TRIALS = 13, 10

--- Turns between a write and the cancellation: before the bytes are seen, just as they wake the
--- reader, and when it has taken them in and waits again.
local DELAYS = { 0, 1, 2, 5 }

local token, cancelled

---Calls `read` until it has ended without being cancelled.
local function insist(read, ...)
  while true do
    local results = table.pack(pcall(tw.with_cancel, function(own, ...)
      token = own
      return read(...)
    end, ...))
    token = nil
    if results[1] then return table.unpack(results, 2, results.n) end
    if not tw.is_cancellation(results[2]) then error(results[2], 0) end
    cancelled = cancelled + 1
    tw.pace() -- raises if it is this whole fiber that is cancelled
  end
end

---Joins what `read` gives, up to nil or until it has `size` bytes.
local function gather(size, read, ...)
  local text = ""
  while #text ~= size do
    local piece = insist(read, ...)
    if not piece then break end
    text = text .. piece
  end
  return text
end

---`open(start)` makes the object, has `start(object)` called in the fiber that is to read it, and
---returns a function that sends it bytes, and something to close. `wire` is sent, cut at `cuts`.
local function trial(open, wire, consume, cuts, delay)
  local started, outcome = tw.future(), tw.future()
  local send, owned = open(function(object)
    started:resolve()
    outcome:resolve(select(2, pcall(consume, object)))
  end)
  local _owned <close> = loop.on_exit(function() owned:close() end)
  started:await()
  local sent = 0
  for _, cut in ipairs(cuts) do
    if cut > sent then send(wire:sub(sent + 1, cut)) end
    sent = cut
    for _ = 1, delay() do
      tw.yield()
    end
    if token then token:cancel() end
  end
  if sent < #wire then send(wire:sub(sent + 1)) end
  return outcome:await()
end

local function check(open, wire, consume, expected)
  cancelled = 0
  for cut = 0, #wire do
    for _, turns in ipairs(DELAYS) do
      local got = trial(open, wire, consume, { cut }, function() return turns end)
      assert.same(expected, got, ("cut at %d, cancelled %d turns later"):format(cut, turns))
    end
  end
  assert.is_true(cancelled >= #wire)

  math.randomseed(SEED)
  for _ = 1, RANDOM_TRIALS do
    local cuts = { 0 }
    while cuts[#cuts] < #wire do
      cuts[#cuts + 1] = math.min(cuts[#cuts] + math.random(0, 4), #wire)
    end
    local got = trial(open, wire, consume, cuts, function() return math.random(0, 5) end)
    assert.same(expected, got, "cut at " .. table.concat(cuts, " "))
  end
end

local function writer_to(far)
  return function(bytes) assert(far:write(bytes)) end
end

local function halves(body) return body:sub(1, #body // 2), body:sub(#body // 2 + 1) end

local function both(first, second)
  return {
    close = function()
      first:close()
      second:close()
    end,
  }
end

---Two ends of a TLS session, and the two sockets between them, which pass nothing on by themselves.
local function tapped_tls(t)
  local near, to_near = tw.socket_pair()
  local from_far, far = tw.socket_pair()
  for _, conn in ipairs { near, to_near, from_far, far } do
    t:own(conn)
  end
  local function relay(from, to)
    while to:write((from:read_some())) do
    end
  end
  local identity = certs.server()
  tw.nursery(function(n)
    n:spawn(relay, to_near, from_far)
    n:spawn(relay, from_far, to_near)
    n:spawn(function() assert(far:start_tls(identity) and far:write "ready\n") end)
    assert(near:start_tls { ca = certs.ca(), host = "localhost" })
    assert.equal("ready", near:read_line())
    n.token:cancel()
  end)
  return near, to_near, from_far, far
end

describe("a cancelled read of", function()
  local WIRE = "one\r\n1234..a\r\nb\r\n.\r\ntoo long\r\n.\r\nfor a line\ntwo\nrest"
  local EXPECTED = { "one", "1", "1234", ".a\r\nb\r\n", "too_long", "too_long", "two", "rest" }

  local function consume(conn)
    return {
      (insist(conn.read_line, conn)),
      (insist(conn.peek, conn, 1)),
      (insist(conn.read, conn, 4)),
      (insist(conn.read_block, conn, 100)),
      (select(3, insist(conn.read_block, conn, 3))),
      (select(3, insist(conn.read_line, conn, 4))),
      (insist(conn:lines())),
      gather(4, conn.read_some, conn),
    }
  end

  local KINDS = {
    ["a connection"] = function(t) return t:pair() end,
    ["a pipe"] = function() return tw.pipe() end,
    ["a socket pair"] = function() return tw.socket_pair() end,
  }
  for name, make in pairs(KINDS) do
    it(name .. " loses nothing", function(t)
      check(function(start)
        local near, far = make(t)
        tw.fiber(start, near)
        return writer_to(far), both(near, far)
      end, WIRE, consume, EXPECTED)
    end)
  end

  it("a TLS connection loses nothing, wherever its records are cut", function(t)
    local near, to_near, from_far, far = tapped_tls(t)
    local function encrypted()
      for _, record in ipairs { WIRE:sub(1, 12), WIRE:sub(13) } do
        assert(far:write(record) and far:flush())
      end
      return from_far:read_some()
    end
    local sample = encrypted()
    to_near:write(sample)
    assert.equal(WIRE, near:read(#WIRE))

    check(function(start)
      local unsent = encrypted() -- as long as the sample, but never the same bytes
      assert.equal(#sample, #unsent)
      tw.fiber(start, near)
      local function send(bytes)
        assert(to_near:write(unsent:sub(1, #bytes)))
        unsent = unsent:sub(#bytes + 1)
      end
      return send, { close = tw.pace }
    end, sample, consume, EXPECTED)
  end)

  it("a compressed connection loses nothing #optional", function()
    check(function(start)
      local near, far = tw.socket_pair()
      assert(near:start_deflate())
      tw.fiber(start, near)
      return writer_to(far), both(near, far)
    end, zlib.deflate(9, -15)(WIRE, "sync"), consume, EXPECTED)
  end)

  it("a child's output loses nothing", function(t)
    local cat = t:own(tw.child({ "cat" }, { stdin = "pipe", stdout = "pipe" }))
    check(function(start)
      tw.fiber(start, cat.stdout)
      return writer_to(cat.stdin), { close = tw.pace }
    end, WIRE, consume, EXPECTED)
  end)

  it("a block leaves it for any other read", function(t)
    local conn, far = t:pair()
    far:write "..first\r\n"
    conn:peek()
    local reader = loop.parked(conn.read_block, conn, 100)
    reader:cancel()
    loop.raised(reader.await, reader)
    assert.equal("..first", conn:read_line())
  end)

  it("a datagram socket loses nothing", function(t)
    local near = t:own(tw.udp "127.0.0.1:0")
    local far = t:own(tw.udp("127.0.0.1:0", nil, { peer = near.address }))
    check(function(start)
      tw.fiber(start, near)
      return function(bytes) assert(far:send(bytes)) end, { close = tw.pace }
    end, "datagrams", function() return gather(9, near.receive, near) end, "datagrams")
  end)

  for _, capacity in ipairs { 0, 2 } do
    local function open(start)
      local channel = tw.channel(capacity)
      tw.fiber(start, channel)
      return function(bytes) channel:put(bytes) end, { close = tw.pace }
    end
    local function selected(channel) return (select(2, tw.select { { channel, "get" } })) end

    it(("a channel of %d loses nothing"):format(capacity), function()
      check(open, "values", function(channel) return gather(6, channel.get, channel) end, "values")
      check(open, "values", function(channel) return gather(6, selected, channel) end, "values")
    end)
  end
end)

describe("a wait that has no splits, cancelled after any number of turns, loses", function()
  ---Calls `read` until it gets through, giving it one more turn at each try.
  local function harried(read, ...)
    cancelled = 0
    local reader, turns = tw.fiber(insist, read, ...), 0
    while not reader:is_done() do
      turns = turns + 1
      for _ = 1, turns do
        tw.yield()
      end
      if token then token:cancel() end
    end
    assert.is_true(cancelled > 0)
    return reader:await()
  end

  it("nothing of a file", function(t)
    local content = ("tide"):rep(1 << 20)
    assert.is_true(content == harried(tw.read_file, t:file(content)))
  end)

  it("no child's status", function(t)
    local child = t:own(tw.child({ "sh", "-c", "read line; exit 3" }, { stdin = "pipe" }))
    local status = harried(function()
      if cancelled > 0 then child.stdin:close() end
      return child:await()
    end)
    assert.equal(3, status.code)
  end)

  it("no signal", function(t)
    local signal = t:own(tw.signal "USR1")
    local sender = tw.fiber(tw.execute, { "sh", "-c", "kill -USR1 $PPID" })
    assert.equal("USR1", harried(signal.await, signal))
    sender:await()
  end)
end)

describe("a cancelled receive on a WebSocket loses nothing,", function()
  local function wire_of(frame)
    return frame(0x01, "hi") .. frame(0x89, "?") .. frame(0x80, "gh") .. frame(0x82, "water")
  end
  local function consume(ws) return { insist(ws.receive, ws), (insist(ws.receive, ws)) } end

  it("on a server", function(t)
    local start
    local listener = t:own(http.listen("127.0.0.1:0", http.websocket(function(ws) start(ws) end)))
    check(function(given)
      start = given
      local far = frames.open(t:connect(listener))
      return writer_to(far), far
    end, wire_of(frames.frame), consume, { "high", "water" })
  end)

  it("of a compressed message #optional", function(t)
    local start
    local listener = t:own(http.listen("127.0.0.1:0", http.websocket(function(ws) start(ws) end)))
    local first, second = halves(zlib.deflate(9, -15)("high", "sync"):sub(1, -5))
    local wire = frames.frame(0x41, first)
      .. frames.frame(0x80, second)
      .. frames.frame(0x81, "sea")
    local OFFER = "Sec-WebSocket-Extensions: permessage-deflate"
    check(function(given)
      start = given
      local far = frames.open(t:connect(listener), "/", OFFER)
      return writer_to(far), far
    end, wire, consume, { "high", "sea" })
  end)

  it("on a client", function(t)
    local accepted = tw.channel(1)
    local app = http.websocket(frames.echo)
    local listener = t:own(http.listen("127.0.0.1:0", function(req)
      local status, headers = app(req)
      return status,
        headers,
        function(conn)
          accepted:put(conn)
          repeat
          until not conn:read_some()
        end
    end))
    check(function(start)
      local ws = assert(websocket.connect("ws://" .. listener.address))
      tw.fiber(start, ws)
      local far = accepted:get()
      return writer_to(far), far
    end, wire_of(frames.unmasked), consume, { "high", "water" })
  end)
end)

local function chunked(body)
  local first, second = halves(body)
  return ("%x\r\n%s\r\n%x\r\n%s\r\n0\r\nA: b\r\n\r\n"):format(#first, first, #second, second)
end

describe("a cancelled read of a request's body #optional", function()
  ---Each sends a head, and returns the bytes that are to follow it.
  local FRAMINGS = {
    ["a length"] = function(body, ...)
      return side.head("POST /", "Content-Length: " .. #body, ...), body
    end,
    ["chunks"] = function(body, ...)
      return side.head("POST /", "Transfer-Encoding: chunked", ...), chunked(body)
    end,
    ["HTTP/2"] = function(body, field)
      local name, value = field:match "^(.-): (.*)"
      local first, second = halves(body)
      local head = http2.headers(1, http2.request("POST /", name, value), true)
      return http2.PREFACE .. http2.frame("SETTINGS", 0, 0, "") .. head,
        http2.frame("DATA", 0, 1, first) .. http2.frame("DATA", http2.END_STREAM, 1, second)
    end,
  }

  local function body(req) return insist(req.body, req) end
  local function pieces(req) return gather(nil, req.read, req) end
  local function fields(req)
    local form = insist(req.form, req)
    return { form.a, form.b.file and form.b.file:read "a" or form.b }
  end

  ---Starts with `body`, and goes on with `read` once that has been cancelled.
  local function changes_its_mind(req)
    local tries = 0
    local text = insist(function()
      tries = tries + 1
      return tries == 1 and req:body() or ""
    end)
    return tries == 1 and text or pieces(req)
  end

  local PLAIN, GZIP = "content-type: text/plain", "content-encoding: gzip"
  local PACKED = zlib.deflate(9, 31)("AAAABBBB", "finish")
  local PARTS = '--x\r\ncontent-disposition:form-data;name="a"\r\n\r\nAA\r\n'
    .. '--x\r\ncontent-disposition:form-data;name="b";filename="f"\r\n\r\nBB\r\n--x--\r\n'
  local READS = {
    body = { "AAAABBBB", PLAIN, body, "AAAABBBB" },
    read = { "AAAABBBB", PLAIN, pieces, "AAAABBBB" },
    ["body and then read"] = { "AAAABBBB", PLAIN, changes_its_mind, "AAAABBBB" },
    json = { "[12,345]", PLAIN, function(req) return insist(req.json, req) end, { 12, 345 } },
    form = {
      "a=AA&b=BB",
      "content-type: application/x-www-form-urlencoded",
      fields,
      { "AA", "BB" },
    },
    ["form, with a file"] = {
      PARTS,
      "content-type: multipart/form-data; boundary=x",
      fields,
      { "AA", "BB" },
    },
    ["body, gunzipped"] = { PACKED, GZIP, body, "AAAABBBB" },
    ["read, gunzipped"] = { PACKED, GZIP, pieces, "AAAABBBB" },
  }

  for framing, frame in pairs(FRAMINGS) do
    for name, read in pairs(READS) do
      it(("loses nothing: %s, by %s"):format(name, framing), function(t)
        local start
        local app = http.gunzip(function(req)
          start(req)
          return 204
        end)
        local listener = t:own(http.listen("127.0.0.1:0", app))
        local head, wire = frame(read[1], read[2])
        check(function(given)
          start = given
          local far = assert(tw.connect(listener.address))
          far:write(head)
          return writer_to(far), far
        end, wire, read[3], read[4])
      end)
    end
  end
end)

describe("a cancelled read of a response's body", function()
  local FRAMINGS = {
    ["a length"] = { "Content-Length: 8\r\n", "AAAABBBB" },
    ["chunks"] = { "Transfer-Encoding: chunked\r\n", chunked "AAAABBBB" },
    ["the close"] = { "", "AAAABBBB", 8 },
  }
  for framing, case in pairs(FRAMINGS) do
    it("loses nothing, by " .. framing, function(t)
      local accepted = tw.channel(1)
      local listener = t:listen(function(conn)
        repeat
        until conn:read_line() == ""
        conn:write("HTTP/1.1 200 OK\r\nConnection: close\r\n", case[1], "\r\n")
        accepted:put(conn)
        conn:read_some()
      end)
      local function consume(response) return gather(case[3], response.read, response) end
      check(function(start)
        local response = assert(client.get("http://" .. listener.address, { stream = true }))
        tw.fiber(start, response)
        local far = accepted:get()
        return writer_to(far), both(response, far)
      end, case[2], consume, "AAAABBBB")
    end)
  end
end)
