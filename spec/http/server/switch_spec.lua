local client_side = require "spec.support.http"
local loop = require "spec.support.loop"
local tw = require "tidewheel"
local wait = require "spec.support.wait"

local it = loop.wrap(it)
local head, post, read = client_side.head, client_side.post, client_side.read

local Greeter = tw.protocol "greeter"
Greeter.limits = { max_line = 10 }

function Greeter:init() self:write("hello ", self.path, "\r\n") end

function Greeter:event_step()
  local line, _, code = self:read_line()
  if code == "eof" then return self:close() end
  self:write(line or code, "\r\n")
end

local function switching_to(t, handler, options)
  return client_side.serve(t, function(req)
    req.conn.path = req.path
    return 101, { connection = "upgrade", upgrade = "greeter" }, handler
  end, options)
end

describe("a 101 reply", function()
  it("gives a class the connection, with its fields and unread input", function(t)
    local fibers = tw.stats().fibers
    local client = switching_to(t, Greeter)
    client:write(post("/moon", "skipped", "Connection: upgrade, close"), "early\r\n")
    assert.equal("upgrade", read(client).headers.connection)
    assert.same({ "hello /moon", "early" }, { client:read_line(), client:read_line() })
    assert.equal("too_long", client:ask "over ten bytes")
    assert.equal(fibers, tw.stats().fibers)
  end)

  it("gives it to a function, and closes it when that returns", function(t)
    local client = switching_to(t, function(conn) conn:write(conn:read_line()) end)
    client:write(head "GET /", "once\r\n")
    assert.same({ 101, "once" }, { read(client).status, client:read_all() })
  end)

  it("keeps the connection counted against its address until it ends", function(t)
    local client, listener = switching_to(t, Greeter, { limits = { max_per_address = 1 } })
    assert.equal(101, client_side.get(client, "/").status)
    assert.equal("", t:connect(listener):read_all())
    client:close()
    wait.till("the end", function() return tw.stats().connections == 0 end)
    assert.equal(101, client_side.get(t:connect(listener), "/").status)
  end)

  it("is a 500 without a handler, or to HTTP/1.0", function(t)
    assert.equal(500, client_side.get(switching_to(t, "text"), "/").status)
    t:expect_log "must be the handler"
    local client = switching_to(t, Greeter)
    assert.equal(500, client_side.exchange(client, "GET / HTTP/1.0\r\n\r\n").status)
    t:expect_log "cannot switch"
  end)
end)
