local loop = require "spec.support.loop"
local process = require "spec.support.process"
local tw = require "tidewheel"
local wait = require "spec.support.wait"

local on_exit, parked, raised = loop.on_exit, loop.parked, loop.raised

local HOUR = 3600000
local VIRTUAL = { virtual = true }

local function forever() tw.event():wait() end

describe("a deadlock", function()
  it("is raised with each parked fiber, which is then unwound", function()
    local channel, unwound = tw.channel(0), false
    local function stuck()
      local _cleanup <close> = on_exit(function() unwound = true end)
      channel:get()
    end
    local report = raised(tw.run, function()
      tw.fiber(stuck)
      tw.select { { channel, "get" } }
    end)
    assert.matches("deadlock.*waiting in select.*waiting in get", report)
    assert.matches("run_spec.lua:" .. debug.getinfo(stuck).linedefined + 2, report, 1, true)
    assert.same({ true, 0, 0 }, { unwound, channel:waiting(), #tw.dump_fibers() })
    assert.equal("fine", tw.run(function() return tw.await_sleep(1) or "fine" end))
  end)

  it("is found under a time limit and on the virtual clock too", function()
    assert.matches("deadlock", raised(tw.run, { timeout = HOUR }, forever))
    assert.matches("deadlock", raised(tw.run, VIRTUAL, forever))
  end)

  it("is not found while a listener is open", function()
    for _, virtual in ipairs { false, true } do
      local report = raised(tw.run, { timeout = "20ms", virtual = virtual }, function()
        assert(tw.listen("127.0.0.1:0", print))
        forever()
      end)
      assert.matches("took more than 20 ms.*waiting in wait", report)
    end
  end)

  it("lists only so many fibers", function()
    local report = raised(tw.run, function()
      for _ = 1, 60 do
        tw.fiber(forever)
      end
    end)
    assert.matches("and 10 more$", report)
  end)
end)

describe("the fiber dump", function()
  it("gives each fiber's state, wait, place, parent and start", function()
    loop.run(function()
      local function descend(depth)
        return depth > 0 and (descend(depth - 1)) or (tw.await_sleep(HOUR))
      end
      local function start() coroutine.wrap(descend)(10) end
      tw.nursery(function(nursery)
        local waiter, yielder = nursery:spawn(start), parked(tw.yield)
        local dump = tw.dump_fibers()
        assert.same(
          { "running", "waiting", "ready" },
          { dump[1].state, dump[2].state, dump[3].state }
        )
        assert.same({ yielder.id }, { dump[3].id, dump[3].wait })

        local info = dump[2]
        assert.same(
          { waiter.id, "await_sleep", tw.current().id },
          { info.id, info.wait, info.parent }
        )
        assert.matches("run_spec.lua$", info.file)
        assert.equal(debug.getinfo(descend).linedefined + 1, info.line)
        assert.equal(info.file .. ":" .. debug.getinfo(start).linedefined, info.started)
        assert.same({ 6, 2 }, { #info.frames, #info.threads })
        assert.same({ "depth", 0 }, { debug.getlocal(info.thread, 1, 1) })
        assert.matches("waiting in await_sleep, started at", tostring(dump))
        nursery.token:cancel()
      end)
    end)
    assert.equal(0, #tw.dump_fibers())
  end)

  it("names the connection of a waiting handler on a running server", function()
    loop.run(function(t)
      local function handler(conn)
        conn:write "ready\r\n"
        conn:read_line()
      end
      t:serve(handler):read_line()
      local info = tw.dump_fibers()[2]
      assert.equal("read_line", info.wait)
      assert.matches("^127%.0%.0%.1:", info.owner:peer())
      assert.matches(":" .. debug.getinfo(handler).linedefined .. "$", info.started)
    end)
  end)
end)

describe("a run that has failed", function()
  local function fail_beside(cleanup)
    local failure = raised(tw.run, { timeout = wait.PATIENCE }, function()
      parked(function()
        local _cleanup <close> = on_exit(cleanup)
        forever()
      end)
      error("root failed", 0)
    end)
    assert.same({ "root failed", 0, 0 }, { failure, tw.stats().fibers, tw.stats().watches })
  end

  it("ends though cleanup starts a fiber or a listener", function()
    fail_beside(function() tw.fiber(tw.await_sleep, HOUR) end)
    fail_beside(function() assert(tw.listen("127.0.0.1:0", print)) end)
  end)

  it("leaves alone the fibers that shielded cleanup waits for", function()
    local result
    local function helper() return tw.await_sleep(5) or "helped" end
    fail_beside(function()
      result = tw.shield(
        HOUR,
        tw.nursery,
        function(nursery) return nursery:spawn(helper):await() end
      )
    end)
    assert.equal("helped", result)
  end)

  it("ends though cleanup deadlocks behind a shield without a limit", function()
    fail_beside(function() pcall(tw.shield, math.huge, forever) end)
  end)

  it("ends though a fiber always restarts itself", function()
    local refusal
    local function phoenix()
      local _restart <close> = on_exit(function() refusal = select(2, pcall(tw.fiber, phoenix)) end)
      tw.await_sleep(HOUR)
    end
    fail_beside(function() tw.fiber(phoenix) end)
    assert.matches("the loop is stopping", refusal)
  end)
end)

describe("virtual time", function()
  it("starts at 0 in each run, and passes an hour at once", function()
    for _ = 1, 2 do
      assert.same(
        { 0, HOUR },
        { tw.run(VIRTUAL, function() return tw.now(), tw.await_sleep(HOUR) or tw.now() end) }
      )
    end
    assert.matches("needs virtual time", raised(tw.advance, 1))
  end)

  it("stands still while any fiber can run", function()
    tw.run(VIRTUAL, function()
      tw.fiber(tw.await_sleep, 10)
      for _ = 1, 100 do
        tw.yield()
      end
      assert.equal(0, tw.now())
    end)
  end)

  it(
    "is kept going for ever by a ticker",
    function()
      assert.matches(
        "took more than",
        raised(tw.run, { virtual = true, timeout = "20ms" }, tw.ticker, HOUR)
      )
    end
  )

  it("advances by hand, and queues what is due up to and including the new time", function()
    tw.run(VIRTUAL, function()
      local due, later = parked(tw.await_sleep, 100), parked(tw.await_sleep, 101)
      tw.advance(100)
      assert.same({ 100, false }, { tw.now(), due:is_done() })
      tw.yield()
      assert.same({ true, false }, { due:is_done(), later:is_done() })
      assert.matches("negative", raised(tw.advance, -1))
      assert.matches("too far", raised(tw.advance, math.huge))
    end)
    assert.matches("needs virtual time", raised(tw.run, tw.advance, 1))
  end)

  it("lets megabytes cross a TCP connection before it moves", function()
    loop.run(function(t)
      local payload = ("x"):rep(8 << 20)
      local listener = t:listen(function(conn) conn:write(conn:read(#payload)) end)
      local conn = t:own(tw.connect(listener.address))
      conn:write(payload)
      assert.is_true(payload == tw.with_timeout(1, conn.read, conn, #payload))
      assert.equal(0, tw.now())
    end, VIRTUAL)
  end)

  it("waits for the thread pool", function()
    loop.run(function(t)
      local path = t:file "tide tables"
      assert.equal("tide tables", tw.with_timeout(1, tw.read_file, path))
      assert.equal(0, tw.now())
    end, VIRTUAL)
  end)

  it("fires timers of many lengths in order, whichever are stopped meanwhile", function()
    tw.run(VIRTUAL, function()
      local sleepers, mistimed = {}, 0
      for i = 1, 2000 do
        sleepers[i] = tw.fiber(function()
          for turn = 1, 5 do
            local length = 1 + (i * 7919 + turn * 31) % 130
            local due = tw.now() + length
            tw.await_sleep(length)
            if tw.now() ~= due then mistimed = mistimed + 1 end
            if (i + turn) % 11 == 0 then sleepers[i * 37 % 2000 + 1]:cancel() end
          end
        end)
      end
      tw.await_sleep(1000)
      assert.same({ 0, 0 }, { mistimed, tw.stats().timers })
    end)
  end)

  it("drives a connection's deadlines", function()
    loop.run(function(t)
      local listener = t:listen(
        function(conn) conn:read_line() end,
        { limits = { idle_timeout = "5m" } }
      )
      assert.is_nil((t:own(tw.connect(listener.address)):read_line()))
      assert.equal(300000, tw.now())
    end, VIRTUAL)
  end)

  it("keeps memory flat over 100,000 short sleeps", function()
    local function heap_after(sleeps)
      for _ = 1, sleeps do
        tw.await_sleep(1)
      end
      collectgarbage()
      return collectgarbage "count"
    end
    loop.run(function(t)
      local healthy = t:bystander(nil, nil, { pause = false })
      local before, sleeper = heap_after(100), tw.fiber(heap_after, 100000)
      tw.await_sleep(50000)
      healthy:check()
      assert.is_true(sleeper:await() < before + 16)
    end, VIRTUAL)
  end)

  it("cannot begin inside a real run, and is one of few options", function()
    assert.matches("inside another run", raised(tw.run, tw.run, VIRTUAL, print))
    assert.matches("virtal is not an option", raised(tw.run, { virtal = true }, print))
    assert.matches("timeout cannot be %-1", raised(tw.run, { timeout = -1 }, print))
  end)
end)

describe("the shutdown option", function()
  local it = loop.wrap(it)

  ---`ready()` tells the spec to send its signal.
  local function start(t, code)
    local prelude = [[
      local tw = require "tidewheel"
      io.stdout:setvbuf "no"
      local function ready() print "ready" end
      local function on_exit(fn) return setmetatable({}, { __close = fn }) end
    ]]
    local child = t:own(process.start { "lua5.4", "-e", prelude .. code })
    function child.expect(text)
      return wait.till(text, function() return child:stdout():match(text) end)
    end
    child.expect "ready"
    return child
  end

  for signal, status in pairs { INT = 130, TERM = 143 } do
    it("unwinds every fiber on SIG" .. signal .. ", and returns its status", function(t)
      local child = start(
        t,
        [[
        local function sleep()
          local _cleanup <close> = on_exit(function(_, err) print(err.kind) end)
          tw.await_sleep(60000)
        end
        print(tw.run({ shutdown = true }, function() tw.fiber(sleep) tw.fiber(ready) sleep() end))
      ]]
      )
      child:signal(signal)
      assert.equal(0, child:wait())
      assert.equal(("ready\ncancelled\ncancelled\n%d\n"):format(status), child:stdout())
    end)

    it("lets a second SIG" .. signal .. " kill the process", function(t)
      local child = start(
        t,
        [[
        tw.run({ shutdown = true }, function()
          ready()
          pcall(tw.await_sleep, 60000)
          print "stuck"
          while true do pcall(function() while true do end end) end
        end)
      ]]
      )
      child:signal(signal)
      child.expect "stuck"
      child:signal(signal)
      assert.equal(status, child:wait())
    end)
  end

  it("lets other errors out, and puts the old handlers back", function(t)
    local child = start(
      t,
      [[
      print(pcall(tw.run, { shutdown = true }, function()
        local _cleanup <close> = on_exit(function() error("cleanup failed", 0) end)
        ready()
        tw.await_sleep(60000)
      end))
      while true do end
    ]]
    )
    child:signal "INT"
    child.expect "false\tcleanup failed"
    child:signal "INT"
    assert.equal(1, child:wait())
    assert.matches("interrupted!", child:stderr())
  end)

  it("leaves the handlers alone when it is absent or nested", function(t)
    local child =
      start(t, "tw.run(tw.run, { shutdown = true }, function() ready() tw.await_sleep(60000) end)")
    child:signal "TERM"
    assert.equal(143, child:wait())
  end)

  it(
    "stops accepting, serves on for the grace period, and then lets handlers say goodbye",
    function(t)
      local child = start(
        t,
        [[
      print(tw.run({ shutdown = 1000 }, function()
        print(assert(tw.listen("127.0.0.1:0", function(conn)
          local _bye <close> = on_exit(function() tw.shield(100, conn.write, conn, "bye\r\n") end)
          for line in function() return conn:read_line() end do conn:write(line, "\r\n") end
        end)).address)
        ready()
      end))
    ]]
      )
      local address = child.expect "^%S+"
      local client = t:connect { address = address }
      assert.equal("before", client:ask "before")
      child:signal "TERM"
      wait.till("a refusal", function()
        local conn <close> = tw.connect(address)
        return not conn
      end)
      assert.equal("during", client:ask "during")
      assert.equal("bye", client:read_line())
      client:close()
      child.expect "143\n$"
    end
  )

  it("ends after the grace period though a client is idle and has no fiber", function(t)
    local child = start(
      t,
      [[
      local Echo = tw.protocol "echo"
      function Echo:event_step() self:write(self:read_line(), "\r\n") end
      print(tw.run({ shutdown = 200 }, function()
        print(assert(tw.listen("127.0.0.1:0", Echo)).address)
        ready()
      end))
    ]]
    )
    assert.equal("hello", t:connect({ address = child.expect "^%S+" }):ask "hello")
    child:signal "TERM"
    child.expect "143\n$"
  end)

  it(
    "is not needed to exit from inside a fiber",
    function(t)
      assert.equal(7, start(t, "tw.run(function() ready() tw.yield() os.exit(7, true) end)"):wait())
    end
  )
end)
