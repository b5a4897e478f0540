local daemon = require "spec.support.daemon"
local files = require "spec.support.files"
local json = require "tidewheel.json"
local loop = require "spec.support.loop"
local support = require "spec.repl.support"
local tw = require "tidewheel"
local wait = require "spec.support.wait"

local it = loop.wrap(it)
local value = support.value

local function await_row(server, line)
  return wait.till(line, function() return value(server, line)[1] end)
end

local function napper(t, server)
  local client = t:connect(server[3])
  client:write "nap\n"
  return client, await_row(server, ':connections where wait == "await_sleep"')
end

local AGE_GRAIN = 68 -- a connection's age is rounded up by as many milliseconds

describe("looking", function()
  it("lists connections with what they hold and wait for", function(t)
    local server = support.shop(t)
    local began = tw.now()
    local quiet, slow, partial = t:connect(server[2]), t:connect(server[3]), t:connect(server[3])
    slow:write "flood\n"
    partial:write "12"
    await_row(server, ':connections where protocol ~= "shop" and age >= 200')
    assert.equal("x", quiet:ask "x")

    local stuck = await_row(server, ":connections where spooled > 0")
    assert.equal("127.0.0.1:" .. select(2, slow.socket:getsockname()), stuck.peer)
    assert.same({ "shop", "output", false }, { stuck.protocol, stuck.wait, stuck.tls })
    assert.is_true(stuck.unsent > 1 << 20)
    local reading = await_row(server, ':connections where wait == "read_line" and idle >= 100')
    assert.equal(2, reading.buffered)
    assert.is_true(reading.age >= reading.idle and reading.age <= tw.now() - began + AGE_GRAIN)
    local fresh = await_row(server, ':connections where wait == "input"')
    assert.is_true(fresh.idle < fresh.age - 50)

    assert.equal(stuck.id, value(server, ":connections by unsent limit 1")[1].id)
    assert.equal(stuck.id, value(server, ":connections by -unsent")[3].id)
    assert.equal(stuck.peer, value(server, ":connections by spooled", "_[1].conn:peer()"))
    assert.matches(
      "^ID  PEER +PROTOCOL.*%d MiB .* output",
      support.eval(server, ":connections").stdout
    )
    assert.matches("the fields are id, peer", support.eval(server, ":connections by size").stderr)
  end)

  it("sorts and filters by every field, and names one that is misspelt", function(t)
    local server = support.shop(t)
    t:connect(server[3])
    t:connect(server[3]):write "123"
    await_row(server, ":connections where unread == 3")
    assert.equal(3, value(server, ":connections by unread")[1].unread)
    assert.is_number(value(server, ":fibers by parent")[1].parent)
    assert.equal(1, #value(server, "fiber, least = 1, 0", ":conn where fiber and idle >= least"))
    local slip = support.eval(server, ':connections where protcol == "shop"')
    assert.matches("there is no field protcol: the fields are id, peer, protocol", slip.stderr)
  end)

  it("knows the idle time of a connection that has no idle deadline", function(t)
    local server = support.shop(t, "limits = { idle_timeout = false }")
    local client = t:connect(server[3])
    await_row(server, ":connections where age >= 200")
    client:ask "1"
    local row = value(server, ":connections")[1]
    assert.is_true(row.idle < row.age - 100)
  end)

  it("sorts a long list, and shows its start", function(t)
    local server = support.shop(t)
    local spawn =
      "for i = 1, 500 do tw.fiber(tw.await_sleep, 1e6 + i * 7919 % 500 * 1e3) end tw.yield()"
    local timers = value(server, spawn, ":timers where due > 9e5")
    assert.equal(500, #timers)
    for i = 2, #timers do
      assert.is_true(timers[i - 1].due <= timers[i].due)
    end
    assert.matches("\nand 450 more", support.eval(server, ":timers where due > 9e5").stdout)
  end)

  it("lists every fiber once, though many end while it looks", function(t)
    local spawn = [[for i = 1, 6000 do
      tw.fiber(function() for _ = 1, i % 3 == 0 and 0 or i // 400 do tw.yield() end
        if i % 3 == 0 then tw.channel(0):get() end end)
    end]]
    local count = [[seen, count = {}, 0
      for _, row in ipairs(repl.fibers()) do
        assert(not seen[row.id])
        seen[row.id] = true
        if row.at == "prompt:3" and row.wait:find "get" then count = count + 1 end
      end
      return count]]
    local line = spawn .. " tw.yield() " .. count
    assert.equal(2000, support.value(support.shop(t), line))
  end)

  it("shows fibers as a tree, and counted by where they started", function(t)
    local server = support.shop(t)
    for _ = 1, 3 do
      t:connect(server[3]):write "nap\n"
    end
    local group = await_row(server, ":origins where count == 3 and at == 'shop.lua:15'")
    assert.same({ "shop.lua:8", "await_sleep" }, { group.started, group.wait })
    local nest =
      "f = tw.fiber(tw.nursery, function(n) n:spawn(nap) end) tw.await_sleep(5) return f.id"
    local shown = support.eval(server, nest, ":fibers").stdout
    assert.matches("\n" .. shown:match "^%d+" .. " +nursery[^\n]*\n  %d+ +await_sleep", shown)
  end)

  it("shows a waiting fiber's timers, stack and variables, and leaves it waiting", function(t)
    local server = support.shop(t)
    local client, row = napper(t, server)
    local timers = value(server, ":timers where fiber == " .. row.fiber)
    assert.same({ "await_sleep", "with_timeout" }, { timers[1].kind, timers[2].kind })
    assert.near(300000, timers[1].due, 60000)

    local stack = value(server, ":stack " .. row.fiber)
    assert.same(
      { 15, "tired", 11, "nap" },
      { stack[1].line, stack[1].locals.reason, stack[2].line, stack[2].locals.line }
    )
    assert.equal("function shop.lua:4", stack[2].upvalues.double)
    local prompt = support.prompt(t, server)
    prompt:run(":stack " .. row.fiber)
    assert.equal('"TIRED"', prompt:run "reason:upper()")
    assert.matches('>   11    local amount.*line = "nap".*upvalue double', prompt:run ":frame 2")
    assert.is_true(client:is_silent(20))
    prompt:run(":cancel " .. row.fiber)
    assert.equal("", client:read_all())
    assert.matches("has left that frame\nnil", prompt:run "line")
  end)

  it("keeps the latest errors with a bounded copy of their locals", function(t)
    local app = daemon.app(
      "one",
      [[
      app:get("/fail", function(req)
        local big, list = ("x"):rep(1e6), { req.query.n }
        local _later <close> = setmetatable({}, { __close = function() list[1] = "changed" end })
        error "it broke"
      end)
      app:get("/refuse", function() require("tidewheel.http").fail(403) end)]]
    )
    local server = daemon.start(t, nil, { ["app.lua"] = app })
    for n = 1, 25 do
      server:fetch("/fail?n=" .. n)
      server:fetch "/refuse"
    end
    server:expect_log "it broke"
    assert.equal(20, #value(server, ":errors"))
    local shown = support.eval(server, ":error").stdout
    assert.matches(
      '^app.lua:7: it broke\nat .*GET /fail%?n=25.*#1 app.lua:7.*list = { "25" }',
      shown
    )
    assert.matches('big = "x+"%.%.%. %(1000000 bytes%)', shown)
    assert.is_true(#shown < 1000)

    t:connect(server[2]):close()
    assert.matches("there is no error 2", support.eval(server, ":error 2").stderr)
  end)

  it("keeps the locals of a protocol's error too", function(t)
    local server = support.shop(t)
    t:connect(server[3]):write "unknown\n"
    server:expect_log "attempt to call a nil value"
    assert.matches('#1 shop.lua:11.*line = "unknown"', support.eval(server, ":error").stdout)
  end)

  it("takes no copies, and loads nothing, without a control socket", function(t)
    local route = [[app:get("/loaded", function()
      local witness = require("tidewheel.internal.fiber.errors").witness
      return 200, {}, tostring(witness or package.loaded["tidewheel.core.hook"])
    end)]]
    local config = daemon.config():gsub("control = 'control',", "")
    local server =
      daemon.start(t, nil, { ["config.lua"] = config, ["app.lua"] = daemon.app("", route) })
    assert.equal("nil", server:fetch "/loaded")
    assert.is_nil(files.read(("/proc/%s/maps"):format(server:fetch "/pid")):find "libedit")
  end)

  it("gives an overview, and saves it", function(t)
    local server = support.shop(t)
    assert.equal("2", t:connect(server[3]):ask "1")
    assert.equal(0, support.eval(server, ":status", ":save " .. server:path "saved.json").status)
    local status = json.decode(files.read(server:path "saved.json"))
    assert.same({ server:workers(1)[1], 1 }, { status.pid, status.connections })
    assert.is_true(status.descriptors > 6 and status.lua_bytes > 0 and status.loop_lag_ms >= 0)
  end)
end)

describe("acting", function()
  it("refuses the slips that would end or block the worker", function(t)
    local server = support.shop(t)
    local client = t:connect(server[3])
    for _, line in ipairs { ":cancel 1", ":cancel 2", "os.exit()", "io.read()", "debug.debug()" } do
      assert.matches("insists", support.eval(server, line).stderr)
      assert.equal("2", client:ask "1")
    end
    assert.equal("1970", value(server, 'os.date("!%Y", 0)'))
    assert.matches("getenv = ", support.eval(server, "os").stdout)
  end)

  it("writes to a connection, and closes one that is stuck", function(t)
    local server = support.shop(t)
    local client, row = napper(t, server)
    assert.equal(0, support.eval(server, (':write %d "wake " .. "up\\r\\n"'):format(row.id)).status)
    assert.equal("wake up", client:read_line())
    assert.same({}, value(server, ":close " .. row.id, "tw.await_sleep(5)", ":connections"))
    assert.is_nil((client:read_line()))
    assert.matches("there is no connection", support.eval(server, ":close " .. row.id).stderr)
  end)
end)

describe("a condition", function()
  it("takes units, leaves strings alone, and explains a slip", function(t)
    local server = daemon.start(t)
    t:connect(server[2]):ask "x"
    assert.equal(1, #value(server, ":connections where age < 1h and unsent <= 1.5KiB"))
    assert.equal(0, #value(server, ":connections where age > 1h"))
    assert.equal(1, #value(server, ':connections where #"=5s" == 3'))
    assert.matches("a condition is Lua", support.eval(server, ":connections where id = 1").stderr)
  end)
end)

describe(":memory", function()
  local HOARDER = [[
    local tw, hoarder, seen = require "tidewheel", { cache = {} }, {}
    local function text(mebibytes) return ("x"):rep(1024):rep(mebibytes << 10) end
    function hoarder.fill(conn)
      local shared = text(8)
      seen[1], seen[2], seen[3] = shared, { shared, seen }, text(8)
      for i = 1, 40000 do hoarder.cache[i] = { i } end
      STRAY, conn.upload = text(2), { text(1) }
      local pending = { text(6) }
      tw.await_sleep(600000)
    end
    return hoarder
  ]]

  it("names the variables that hold the heap, and counts each value once", function(t)
    local route = 'app:get("/fill", function(req) require("hoarder").fill(req.conn) end)'
    local site = { ["app.lua"] = daemon.app("one", route), ["hoarder.lua"] = HOARDER }
    local server = daemon.start(t, "stop_timeout = 0,", site)
    table.insert(server.expected, "deadline for draining")
    t:connect(server[1]):write "GET /fill HTTP/1.1\r\nHost: a\r\n\r\n"
    assert.equal(
      "hoarder.lua:9",
      await_row(server, ':fibers where connection and wait == "await_sleep"').at
    )

    local found = {}
    for i, row in ipairs(value(server, ":memory where size >= 1MiB")) do
      found[i] = ("%s, %s: %d"):format(row.holder, row.place, row.size >> 20)
    end
    assert.same({
      "seen, hoarder.lua: 16",
      "pending (in fibers), hoarder.lua: 6",
      "cache, hoarder: 3",
      "STRAY, _G: 2",
      "(fields of connections), http: 1",
    }, found)
  end)
end)
