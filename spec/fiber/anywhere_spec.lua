local loop = require "spec.support.loop"
local process = require "spec.support.process"
local tw = require "tidewheel"

local in_real_time = loop.wrap(it)
local it, on_exit, parked, raised =
  loop.wrap(it, { virtual = true }), loop.on_exit, loop.parked, loop.raised

---Defines a module for the length of a spec.
local function module(t, name, loader)
  package.preload[name] = loader
  t:defer(function()
    package.preload[name], package.loaded[name] = nil, nil
  end)
end

local function lines_of(conn)
  return coroutine.wrap(function()
    for line in function() return conn:read_line() end do
      coroutine.yield(line)
    end
  end)
end

describe("require", function()
  it("runs a module that waits once, and gives it to all who ask meanwhile", function(t)
    local runs, healthy = 0, t:bystander(nil, nil, { pause = false })
    module(t, "slow", function(name)
      runs = runs + 1
      package.loaded[name] = "half made"
      tw.await_sleep(10)
      return { name = name }
    end)
    local first, second = parked(require, "slow"), parked(require, "slow")
    healthy:check()
    assert.is_false(first:is_done() or second:is_done())
    assert.same({ { name = "slow" }, ":preload:" }, { first:await() })
    assert.equal(first:await(), second:await())
    assert.equal(1, runs)
  end)

  it("lets the next fiber load a module whose loader was cancelled", function(t)
    module(t, "slow", function() tw.await_sleep(10) end)
    local first, second = parked(require, "slow"), parked(require, "slow")
    first:cancel()
    assert.is_true((second:await()))
  end)

  it("names a cycle, within a fiber or across two", function(t)
    for name, needs in pairs { hen = "egg", egg = "hen" } do
      module(t, name, function()
        tw.await_sleep(1)
        return require(needs)
      end)
    end
    assert.matches("hen -> egg -> hen", raised(require, "hen"), 1, true)
    local other = parked(raised, require, "egg")
    assert.matches("need each other", raised(require, "hen"))
    assert.matches("need each other", other:await())
  end)

  it("allows a cycle through a module that registers itself early", function(t)
    module(t, "egg", function() return { hen = require "hen" } end)
    module(t, "hen", function()
      package.loaded.hen = {}
      package.loaded.hen.egg = require "egg"
    end)
    local hen = require "hen"
    assert.equal(hen, hen.egg.hen)
  end)

  it("lists the places that it tried, and blames its caller", function()
    local failure = raised(function() return (require "no.such") end)
    assert.matches(
      "anywhere_spec.lua:%d+: module 'no.such' not found:\n\tno field package",
      failure
    )
    assert.matches("string expected, got nil", raised(require))
  end)
end)

describe("a coroutine", function()
  it("yields only its own items while it waits, and others run meanwhile", function(t)
    local healthy, conn, peer = t:bystander(nil, nil, { pause = false }), t:pair()
    tw.fiber(function()
      for _, line in ipairs { "a\n", "b\n", "c\n" } do
        tw.await_sleep(20)
        healthy:check()
        peer:write(line)
      end
      peer:close()
    end)
    local seen = {}
    for line in lines_of(conn) do
      seen[#seen + 1] = line .. math.floor(tw.now())
    end
    assert.same({ "a20", "b40", "c60" }, seen)
  end)

  it("passes values both ways around waits, three levels deep and in pcall", function()
    local function level(depth, value)
      if depth == 0 then return pcall(tw.await_sleep, 5) and value end
      local co = coroutine.create(function(first)
        local second = coroutine.yield(level(depth - 1, first), nil)
        tw.yield()
        return second
      end)
      assert.same({ true, value, nil, n = 3 }, table.pack(coroutine.resume(co, value)))
      return select(2, coroutine.resume(co, value))
    end
    assert.same({ "x", 5 }, { level(3, "x"), tw.now() })
  end)

  for name, run in pairs {
    wrap = function(body) coroutine.wrap(body)() end,
    resume = function(body) error(select(2, coroutine.resume(coroutine.create(body)))) end,
  } do
    it("unwinds at both levels when cancelled in " .. name .. ", and is not resumed", function(t)
      local healthy, conn, peer = t:bystander(nil, nil, { pause = false }), t:pair()
      local order, timers = {}, tw.stats().timers
      local fiber = parked(function()
        local _outer <close> = on_exit(function() table.insert(order, "outer") end)
        run(function()
          local _inner <close> = on_exit(function() table.insert(order, "inner") end)
          table.insert(order, tw.with_timeout(5000, conn.read_line, conn))
        end)
      end)
      healthy:check()
      fiber:cancel()
      assert.equal("read_line", raised(fiber.await, fiber).wait)
      collectgarbage()
      collectgarbage()
      assert.equal(timers, tw.stats().timers)
      peer:write "late\n"
      healthy:check()
      assert.equal("late", conn:read_line())
      assert.same({ "inner", "outer" }, order)
    end)
  end

  it("can wait in its cleanup when it is cancelled", function()
    raised(
      tw.with_timeout,
      5,
      coroutine.wrap(function()
        local _goodbye <close> = on_exit(function() tw.shield(100, tw.await_sleep, 10) end)
        tw.await_sleep(1000)
      end)
    )
    assert.equal(15, tw.now())
  end)

  it("cannot be resumed or closed by hand while it waits, nor can its fiber", function()
    local threads = {}
    local function note_and(fn)
      table.insert(threads, (coroutine.running()))
      return fn()
    end
    local inner = coroutine.wrap(function()
      return note_and(function() return tw.await_sleep(5) or "woke" end)
    end)
    local fiber = parked(note_and, coroutine.wrap(function() return note_and(inner) end))
    assert.equal(3, #threads)
    for _, thread in ipairs(threads) do
      assert.equal("normal", coroutine.status(thread))
      assert.same({ false, "cannot resume non-suspended coroutine" }, { coroutine.resume(thread) })
      assert.matches("cannot close a normal", raised(coroutine.close, thread))
    end
    assert.matches("non%-suspended", raised(inner))
    assert.equal("woke", fiber:await())
  end)

  it("keeps its deadline to itself while it is suspended, even across fibers", function()
    local generator = coroutine.wrap(function()
      tw.with_timeout(10, function()
        tw.await_sleep(1)
        coroutine.yield()
        tw.await_sleep(1000)
      end)
    end)
    generator()
    assert.equal(0, tw.stats().timers)
    tw.await_sleep(50)
    assert.equal("timeout", tw.fiber(raised, generator):await().kind)
    assert.equal(51, tw.now())
  end)

  it("keeps its stack, but not its deadline, when it fails", function()
    local function culprit() error "failed" end
    local co = coroutine.create(function()
      tw.with_timeout(10, function() culprit() end)
    end)
    assert.is_false(coroutine.resume(co))
    tw.await_sleep(50)
    assert.matches("culprit", debug.traceback(co))
    assert.matches("failed", select(2, coroutine.close(co)))
  end)

  it("gets an error that names the call when a C function resumed it", function()
    local sleep = coroutine.wrap(function() tw.await_sleep(1) end)
    assert.matches("await_sleep cannot wait", raised(string.gsub, "a", ".", sleep))
    assert.equal(0, tw.stats().timers)
  end)

  it("sees a fiber as the main thread, where a yield raises at the call", function()
    assert.same({ true, false }, { select(2, coroutine.running()), coroutine.isyieldable() })
    assert.is_true(coroutine.wrap(coroutine.isyieldable)())
    local failure = raised(function() coroutine.yield(1, 2) end)
    assert.matches("anywhere_spec.lua:%d+: coroutine.yield was called in a fiber", failure)
    tw.await_sleep(1)
  end)
end)

describe("the patched library", function()
  local TOUR = [[
    local function show(...) print((string.rep("%s ", select("#", ...)):format(...))) end
    local function noisy() return setmetatable({}, { __close = function(_, e) show(e) end }) end
    local co = coroutine.create(function(...)
      local _ <close> = noisy()
      show(coroutine.status((coroutine.running())), coroutine.resume((coroutine.running())))
      error(coroutine.yield(...))
    end)
    show(coroutine.status(co), coroutine.resume(co, 1, nil))
    show(coroutine.resume(co, "bad"))
    show(coroutine.status(co), coroutine.resume(co))
    show(coroutine.close(co))
    show(coroutine.close(co))
    local fn = coroutine.wrap(function() local _ <close> = noisy() error "wrapped" end)
    show(pcall(function() fn() end))
    show(pcall(function() fn() end))
    show(select("#", coroutine.wrap(table.unpack)({}, 1, 5000)))
    show(pcall(function() coroutine.resume(1) end))
    show(pcall(function() coroutine.wrap {} end))
    show(pcall(function() coroutine.close((coroutine.running())) end))
    local function deeper() return coroutine.wrap(deeper)() + 1 end
    show(select(2, pcall(deeper)):match "C stack overflow")
    show(pcall(function() require "no.such" end))
    show(require "string" == string, coroutine.isyieldable(), select(2, coroutine.running()))
  ]]
  local WAITS = [[
    local tw = require "tidewheel"
    package.preload.slow = function() tw.await_sleep(1) end
    tw.run(function()
      print(pcall(require, "slow"))
      print(pcall(coroutine.wrap(function() tw.await_sleep(1) end)))
      print(pcall(coroutine.yield))
    end)
  ]]
  local PATCH = 'require("tidewheel").patch_stdlib()'

  in_real_time(
    "behaves as the stock one where nothing waits",
    function()
      assert.equal(
        process.output { "lua5.4", "-e", TOUR },
        process.output { "lua5.4", "-e", PATCH, "-e", TOUR }
      )
    end
  )

  in_real_time("stops coroutines that close one another without end", function(t)
    local script = t:file [[
      local last
      for _ = 1, 50000 do
        local inner = last
        last = coroutine.create(function()
          local function close() return inner and assert(coroutine.close(inner)) end
          local _ <close> = setmetatable({}, { __close = close })
          coroutine.yield()
        end)
        coroutine.resume(last)
      end
      print(coroutine.close(last))
    ]]
    assert.matches("^false\t.*overflow", process.output { process.TIDEWHEEL, "run", script })
  end)

  in_real_time("is not needed to survive a waiting stack that is closed by hand", function()
    local script = [[
      local tw = require "tidewheel"
      tw.on_error(function() end)
      local function get() tw.channel(0):get() end
      local function read() tw.read_file "/proc/self/status" end
      tw.run(function()
        for _, wait in ipairs { get, read } do
          local thread
          local fiber = tw.fiber(function() thread = coroutine.running() wait() end)
          tw.yield()
          coroutine.close(thread)
          collectgarbage()
          fiber:cancel()
          local next_fiber = tw.fiber(error, "plain", 0)
          print((pcall(fiber.await, fiber)), select(2, pcall(next_fiber.await, next_fiber)))
        end
      end)
    ]]
    assert.equal(("false\tplain\n"):rep(2), process.output { "lua5.4", "-e", script })
  end)

  in_real_time("is there under the command, and after one call in stock Lua", function(t)
    local works = "^true\ttrue\t:preload:\ntrue\nfalse\t.*use tw.yield"
    assert.matches(works, process.tidewheel({ "run", t:file(WAITS) }).stdout)
    assert.matches(works, process.output { "lua5.4", "-e", PATCH, "-e", WAITS })
    assert.matches(
      "await_sleep cannot wait here.*await_sleep cannot wait.*patch_stdlib.*use tw.yield",
      process.output { "lua5.4", "-e", WAITS }
    )
  end)
end)
