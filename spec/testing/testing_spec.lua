local certs = require "spec.support.certs"
local http = require "tidewheel.http"
local log = require "tidewheel.log"
local raised = require("spec.support.loop").raised
local testing = require "tidewheel.testing"
local tw = require "tidewheel"

local VIRTUAL = { virtual = true }

local Shout = tw.protocol "shout"

function Shout:event_step()
  local line = self:read_line()
  if line == "fail" then error "handler failed" end
  if line then self:write(line:upper(), self.options.mark or "", "\n") end
end

describe("testing.run", function()
  it("returns the body's values, and lets its error out unchanged", function()
    assert.same({ 1, nil, 3 }, { testing.run(function() return 1, nil, 3 end) })
    local failure = {}
    assert.equal(failure, raised(testing.run, function() error(failure) end))
  end)

  it("fails on a leaked fiber and its timer, and says where it waits", function()
    local function leak() tw.await_sleep(60000) end
    local report = raised(testing.run, function() tw.fiber(leak) end, VIRTUAL)
    assert.matches(
      "left behind: fibers 1 %-> 2, timers 0 %-> 1\n.*await_sleep.*testing_spec",
      report
    )
  end)

  it("fails on a leaked descriptor, and names it", function()
    local file
    local report = raised(testing.run, function() file = io.open "/dev/null" end, VIRTUAL)
    file:close()
    assert.matches("left behind: descriptor %d+ %(/dev/null%)", report)
  end)

  it("fails on a listener that was left open", function()
    assert.matches(
      "watches 0 %-> 1",
      raised(testing.run, function() tw.listen("127.0.0.1:0", Shout) end, VIRTUAL)
    )
  end)

  it("waits for a fiber that is about to end", function()
    assert.is_true(testing.run(function() return tw.fiber(tw.await_sleep, 5) end):is_done())
  end)

  it("fails a test that hangs, and says where", function()
    local function hang(client) client:read_line() end
    local report = raised(testing.with_client, Shout, hang, { timeout = 100 })
    assert.matches("took more than 100 ms.*waiting in read_line.*testing_spec", report)
  end)

  it("makes every deferred call, the latest first, however the test ends", function()
    for _, ending in ipairs { type, error } do
      local order = {}
      raised(testing.run, function(t)
        t:defer(function() table.insert(order, "first") end)
        t:defer(error)
        t:own { close = function() table.insert(order, "second") end }
        ending "over"
      end)
      assert.same({ "second", "first" }, order)
    end
  end)

  it("fails on an error in the log, unless it is expected, and gives the log back", function()
    local sink = log.sink
    local function provoke(client) return client:write "fail\n" and client:read_line() end
    assert.matches(
      "unexpected error in the log.*handler failed",
      raised(testing.with_client, Shout, provoke)
    )
    testing.with_client(Shout, function(client, t)
      provoke(client)
      assert.matches("stack traceback", t:expect_log "handler failed")
      assert.matches("gave up", raised(t.expect_log, t, "never logged"))
    end, VIRTUAL)
    assert.same({ sink, "info" }, { log.sink, log.level })
  end)

  it("shows the log beside a failure", function()
    local report = raised(testing.with_client, Shout, function(client)
      client:write "fail\n"
      assert.equal("FAIL", client:read_line())
    end)
    assert.matches("Expected.*log: error.*handler failed", report)
  end)

  it("refuses an unknown option, and a test inside a test", function()
    assert.matches("virtal is not an option", raised(testing.run, print, { virtal = true }))
    assert.matches("inside a fiber", raised(testing.run, function() testing.run(print) end))
  end)
end)

describe("testing.with_client", function()
  local function ask(client)
    client:write "ahoy\n"
    return client:read_line(), client:is_secure()
  end

  it("gives the listener its options, TLS among them", function()
    assert.same({ "AHOY!", false }, { testing.with_client(Shout, ask, { mark = "!" }) })
    assert.same({ "AHOY", true }, { testing.with_client(Shout, ask, { tls = certs.server() }) })
  end)

  it("reaches the server's deadlines at once on the virtual clock", function()
    testing.with_client(Shout, function(client)
      client:write "unfinished"
      assert.is_nil((client:read_line()))
      assert.equal(60000, tw.now())
    end, VIRTUAL)
  end)

  it("leaves no socket file behind", function()
    local address = testing.run(function(t) return t:serve(Shout).address end)
    assert.is_nil((os.remove(address:match "^unix:(.*)")))
    assert.is_nil((os.remove(address:match "^unix:(.*)%.sock")))
  end)
end)

describe("testing.replay", function()
  it(
    "returns the output of a handler that does not mind where its input is cut",
    function() assert.equal("ONE\nTWO\n", testing.replay(Shout, "one\r\ntwo\n")) end
  )

  it("really cuts after every byte", function()
    local seen = {}
    testing.replay(function(conn)
      local pieces = {}
      for piece in function() return conn:read_some() end do
        pieces[#pieces + 1] = piece
      end
      seen[#seen + 1] = table.concat(pieces, "|")
    end, "abcd")
    assert.same({ "abcd", "a|bcd", "ab|cd", "abc|d", "a|b|c|d" }, seen)
  end)

  it("names the cut that changes the output", function()
    local function careless(conn)
      for piece in function() return conn:read_some() end do
        conn:write((piece:gsub("\r\n", "\n")))
      end
    end
    assert.matches(
      "cut after byte 3, the output differs at byte 3",
      raised(testing.replay, careless, "ab\r\nc")
    )
  end)

  it("copes with a server that closes early or says a great deal", function()
    local flood = ("x"):rep(1 << 20)
    assert.is_true(flood == testing.replay(function(conn) conn:write(flood) end, "abc"))
  end)
end)

describe("testing.with_app", function()
  local app = http.router()
  app:get(
    "/agent",
    function(req) return 200, { ["set-cookie"] = { "a=1", "b=2" } }, req.headers["user-agent"] end
  )
  app:post(
    "/echo",
    function(req) return 201, { ["content-type"] = req.headers["content-type"] }, req:body() end
  )
  app:get("/nothing", function() return 204 end)
  app:get("/slow", function(req)
    return 200,
      {},
      coroutine.wrap(function()
        for _, piece in ipairs { "a", "b" } do
          tw.await_sleep(60000)
          coroutine.yield(piece)
        end
        assert(not req.query.fail, "body failed")
      end)
  end)

  it("sends headers, bodies and JSON, and reads the responses", function()
    testing.with_app(app, function(server)
      local response = server:get("/agent", { headers = { ["User-Agent"] = "spec" } })
      assert.same(
        { 200, "spec", { "a=1", "b=2" } },
        { response.status, response.body, response.cookies }
      )
      response = server:post("/echo", { json = { n = 1 }, headers = { expect = "100-continue" } })
      assert.same({ 201, { n = 1 } }, { response.status, response:json() })
      assert.equal("application/json", response.headers["content-type"])
      assert.equal(
        "",
        server:request("HEAD", "/agent", { headers = { ["user-agent"] = "x" } }).body
      )
      assert.equal(204, server:get("/nothing").status)
      assert.equal(413, server:post("/echo", { body = ("x"):rep(101) }).status)
      assert.matches("line break", raised(server.get, server, "/a\r\nb"))
    end, { limits = { max_body = 100 } })
  end)

  it("sends forms with lists and files, and keeps each visitor's cookies", function()
    local forms = http.router()
    forms:post("/", function(req)
      local first, all = req:form()
      local file = first.file and { first.file.filename, first.file.type, first.file.file:read "a" }
      local headers = { ["set-cookie"] = http.cookie("seen", first.seen or false) }
      return http.json({ tags = all.tags, file = file, seen = req.cookies.seen }, 200, headers)
    end)
    testing.with_app(forms, function(server)
      local ann, tags = server:visitor(), { "a&b", "c\r\nd" }
      local function send(visitor, form) return visitor:post("/", { form = form }):json() end
      assert.same({ tags = tags }, send(ann, { tags = tags, seen = "once" }))
      assert.same({}, send(server:visitor(), {}))
      local file = { filename = "a b.txt", type = "text/plain", content = "\0--\r\n" }
      assert.same(
        { tags = tags, file = { "a b.txt", "text/plain", "\0--\r\n" }, seen = "once" },
        send(ann, { tags = tags, file = file })
      )
      assert.same({}, send(ann, {}))
    end)
  end)

  it("reads a streamed body on the virtual clock, and raises if it is cut short", function()
    testing.with_app(app, function(server, t)
      assert.same({ "ab", 120000 }, { server:get("/slow").body, tw.now() })
      assert.matches("cut short", raised(server.get, server, "/slow?fail=1"))
      t:expect_log "body failed"
    end, VIRTUAL)
  end)

  it("replays a request, without what varies", function()
    testing.with_app(app, function(server)
      local function undated(output) return (output:gsub("[Dd]ate: [^\r]*", "")) end
      local request = "POST /echo HTTP/1.1\r\nHost: x\r\nContent-Length: 4\r\n\r\nahoy"
      assert.matches("^HTTP/1.1 201.*ahoy$", server:replay(request, undated))
    end, VIRTUAL)
  end)
end)

describe("testing.replay's normalize", function()
  it("masks what differs from one connection to the next", function()
    local count = 0
    local function counts(conn)
      count = count + 1
      conn:write(conn:read_line(), count)
    end
    local function mask(output) return (output:gsub("%d+", "N")) end
    assert.equal("idN", testing.replay(counts, "id\n", { normalize = mask }))
  end)
end)

describe("a test of an application with a database", function()
  it("does not take the connections that SQLite adds for leaks", function()
    local db <close> = assert(require("tidewheel.sqlite").open ":memory:")
    local slow = [[WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 200000)
      SELECT count(*) AS count FROM n]]
    testing.run(function()
      assert(db:script "CREATE TABLE tides (height float8)")
      assert.equal(200000, db:query(slow)[1].count)
    end)
  end)
end)
