local bytecode = require "tidewheel.internal.repl.bytecode"
local daemon = require "spec.support.daemon"
local http = require "spec.support.http"
local loop = require "spec.support.loop"
local process = require "spec.support.process"
local support = require "spec.repl.support"
local tw = require "tidewheel"
local wait = require "spec.support.wait"

local it = loop.wrap(it)

---Sets a breakpoint, and sends a line that is to stop at it.
local function stop_at(t, server, place, line)
  local client, prompt = t:connect(server[3]), support.prompt(t, server)
  prompt:run(":break " .. place)
  client:write(line .. "\n")
  prompt:expect "stopped at "
  return client, prompt, prompt:output()
end

describe("a breakpoint", function()
  it("stops one connection while others go on, even through the same line", function(t)
    local server = support.shop(t)
    local client, prompt, shown = stop_at(t, server, "shop.lua:12", "21")
    assert.matches("^shop.lua:12 .*>   12    local total.*amount = 21", shown)
    assert.equal("8", t:connect(server[3]):ask "4")
    assert.equal("one", server:fetch())
    assert.is_true(client:is_silent(20))
    assert.matches("shop .* breakpoint", prompt:run ":connections")
    assert.matches("shop.lua +12 +2", prompt:run ":break")
    prompt:run ":continue"
    assert.equal("42", client:read_line())
  end)

  it("evaluates and assigns in a frame, from the local made by the line before", function(t)
    local client, prompt = stop_at(t, support.shop(t), "shop.lua:6", "21")
    assert.equal("42, 21, 2", prompt:run "doubled, amount, RATE")
    prompt:run "doubled = doubled + 1 RATE = 10"
    prompt:run ":frame 2"
    assert.equal('"21", nil', prompt:run "line, total")
    prompt:run ":delete"
    prompt:run ":c"
    assert.equal("43", client:read_line())
    assert.equal("10", client:ask "1")
  end)

  it("steps into calls, over them and out of them, to the fiber's end", function(t)
    local client, prompt = stop_at(t, support.shop(t), "shop.lua:11", "hurry")
    for _, step in ipairs {
      { ":step", 17 },
      { ":step", 21 }, -- where the closure is made
      { ":step", 17 },
      { ":step", 18 },
      { ":next", 19 },
      { ":next", 20 }, -- across a wait
      { ":finish", 12 },
      { ":next", 13 },
      { ":next", 14 },
    } do
      assert.matches("stopped at shop.lua:" .. step[2], prompt:run(step[1]))
    end
    assert.equal("2", client:read_line())
    assert.matches("fiber %d+ has ended", prompt:run ":next")
    assert.matches("no fiber is stopped", prompt:run ":next")
  end)

  it("stops only when its condition holds, and survives one that fails or loops", function(t)
    local server = support.shop(t)
    local client, prompt = t:connect(server[3]), support.prompt(t, server)
    prompt:run ":break shop.lua:5 if amount * RATE > 100"
    prompt:run ":break shop.lua:6 if amount.missing"
    prompt:run ":break shop.lua:13 if (function() while true do end end)()"
    assert.equal("100", client:ask "50")
    prompt:expect "breakpoint 2 was passed, as its condition failed"
    prompt:expect "breakpoint 3 was passed.*too long"
    client:write "51\n"
    prompt:expect "stopped at shop.lua:5.*amount = 51"
    prompt:close()
    assert.equal("102", client:read_line())
  end)

  for condition, cause in pairs {
    ["(function() while true do pcall(function() while true do end end) end end)()"] = "too long",
    ["coroutine.yield(true)"] = "cannot wait",
    ["require('tidewheel').await_sleep(1)"] = "await_sleep",
    ["error()"] = "nil",
  } do
    it("is passed when its condition is " .. condition, function(t)
      local server = support.shop(t)
      local prompt = support.prompt(t, server)
      prompt:run(":break shop.lua:5 if " .. condition)
      assert.equal("2", t:connect(server[3]):ask "1")
      prompt:expect("its condition failed.*" .. cause)
    end)
  end

  it("holds the fiber's timeouts and its connection's", function(t)
    local server = support.shop(t, "limits = { idle_timeout = 1000 }")
    local prompt = support.prompt(t, server)
    prompt:run ":break shop.lua:19"
    local client = t:connect(server[3])
    client:write "hurry\n"
    prompt:expect "stopped at"
    tw.await_sleep(1200)
    prompt:run ":continue"
    assert.equal("2", client:read_line())
    assert.equal("", client:read_all()) -- the idle deadline runs again
  end)

  it("holds the timeout around the nursery that the fiber is in", function(t)
    local server = support.shop(t)
    local prompt = support.prompt(t, server)
    prompt:run ":break shop.lua:19"
    prompt:type "tw.with_timeout(300, tw.nursery, function(n) n:spawn(hurry) end) return 6 * 7\r"
    prompt:expect "stopped at"
    tw.await_sleep(400)
    prompt:run ":continue"
    wait.till("the line's value", function() return prompt.raw:find "42\r" end)
  end)

  it("stops inside a coroutine, and in a fiber that was waiting before it was set", function(t)
    local server = support.shop(t)
    local client = t:connect(server[3])
    client:write "gene"
    local prompt = support.prompt(t, server)
    prompt:run ":break shop.lua:26"
    client:write "rate\n"
    prompt:expect "stopped at"
    prompt:output()
    assert.matches("#1 shop.lua:26.*inner = 20.*#3 shop.lua:11", prompt:run ":stack")
    prompt:run "inner = 30"
    assert.matches("stopped at shop.lua:12.*amount = 31", prompt:run ":next")
    prompt:run ":c"
    assert.equal("62", client:read_line())
  end)

  it("steps through calls with open arguments, collecting garbage at every stop", function(t)
    local server = daemon.start(t, nil, {
      ["sums.lua"] = [[
        local function spread(...) return ... end
        return function(...)
          local total, closing <close> = 0, setmetatable({}, { __close = spread })
          for _, n in ipairs { spread(
            spread(...)
          ) } do
            total = total + #("x"):rep(n)
          end
          return total, select("#",
            spread(...)
          )
        end]],
    })
    local prompt = support.prompt(t, server)
    prompt:run "f = require 'sums' function is_stopped(row) return row.wait == 'stopped' end"
    prompt:run ":break sums.lua:3"
    prompt:run "tw.fiber(function() result = { f(100, 200, 300) } end) tw.await_sleep(1e6)"
    local steps = 0
    repeat
      prompt:run "collectgarbage() local _ = repl.stack(repl.fibers { where = is_stopped }[1])"
      steps = steps + 1
    until prompt:run(":step"):find "has ended"
    assert.is_true(steps > 15)
    assert.equal("{ 600, 3 }", prompt:run "result")
  end)

  it("says so where a fiber cannot stop", function(t)
    local server = support.shop(t)
    local prompt = support.prompt(t, server)
    prompt:run ":break shop.lua:32"
    assert.equal("10", t:connect(server[3]):ask "sorting")
    prompt:expect "a fiber cannot stop there"
  end)

  it("moves to a line with code, and refuses a place that has none", function(t)
    local prompt = support.prompt(t, support.shop(t))
    assert.matches("shop.lua +9 ", prompt:run ":break shop.lua:8")
    assert.matches("has code from line 99", prompt:run ":break shop.lua:99")
    assert.matches("there is no file shp.lua", prompt:run ":break shp.lua:9")
    assert.matches("there is no file router.lua", prompt:run ":break router.lua:9")
    assert.matches(
      "tidewheel/http/apps/router.lua +%d",
      prompt:run ":break tidewheel/http/apps/router.lua:9"
    )
    assert.matches("condition:1:", prompt:run ":break shop.lua:9 if =")
  end)

  it("stops a line typed at the prompt, and an HTTP request, from a script too", function(t)
    local server = support.shop(t)
    local result = support.eval(
      server,
      ":break shop.lua:26",
      "generate()",
      "inner = 1",
      ":c",
      "tw.await_sleep(20)"
    )
    assert.matches("inner = 20\n2\n$", result.stdout)

    local prompt, client = support.prompt(t, server), t:connect(server[1])
    prompt:run ":break app.lua:2 if true"
    client:write(http.head "GET /")
    prompt:expect "stopped at app.lua:2"
    prompt:run ":c"
    assert.equal("one", http.read(client).body)
  end)

  for _, signal in ipairs { "KILL", "HUP" } do
    it("is cleared, and its fiber resumed, when the prompt dies of SIG" .. signal, function(t)
      local server = support.shop(t)
      local client, prompt = stop_at(t, server, "shop.lua:12", "21")
      prompt:signal(signal)
      assert.equal("42", client:read_line())
      assert.equal("2", client:ask "1")
      assert.equal("nil\n", support.eval(server, "tw.fiber(debug.gethook):await()").stdout)
    end)
  end

  it("catches a client in whichever worker it reaches", function(t)
    local server = daemon.start(t, "workers = 2,", { ["echo.lua"] = support.SHOP })
    server:workers(2)
    local lines = { ":worker all", ":break echo.lua:12", ":wait", ":next", "total = 7", ":c" }
    local script = tw.fiber(support.eval, server, table.unpack(lines))
    local client = t:connect(server[2])
    wait.till("the changed answer", function() return client:ask "1" == "7" end)
    assert.same({ 0, "" }, { script:await().status, script:await().stderr })
  end)

  it("keeps a fiber whose client has gone, and does not keep the server from stopping", function(t)
    local server = support.shop(t)
    local client, prompt = stop_at(t, server, "shop.lua:12", "21")
    client:reset()
    assert.equal("21", prompt:run "tw.await_sleep(20) return amount")
    server:stop()
  end)

  it("leaves the watchdog at work", function(t)
    local spin = daemon.app("one", 'app:get("/spin", function() while true do end end)')
    local server =
      daemon.start(t, "runaway_warning = 50, runaway_timeout = 200,", { ["app.lua"] = spin })
    local prompt, client = support.prompt(t, server), t:connect(server[1])
    prompt:run ":break app.lua:2"
    assert.equal(500, http.get(client, "/spin").status)
    server:expect_log "stopped after running"
    client:write(http.head "GET /")
    prompt:expect "stopped at app.lua:2"
    prompt:close()
  end)
end)

describe("bytecode", function()
  it("gives the lines that Lua itself does, for every function of a large module", function()
    local count = 0
    for _, fn in pairs(require "tidewheel.schema") do
      if type(fn) == "function" and not debug.getinfo(fn, "u").isvararg then
        assert.same(debug.getinfo(fn, "L").activelines, bytecode.read(fn).lines)
        count = count + 1
      end
    end
    assert.is_true(count > 3)
    local long = load("local x = 1.5" .. ("\n"):rep(300) .. ("x = x + 1e100\n"):rep(300))
    assert.is_true(bytecode.read(long).lines[600])
  end)
end)

describe("a script for all workers", function()
  local function run_at_stop(t, request, ...)
    local entry = '{ listen = "127.0.0.1:0", protocol = "shop.lua" }'
    local config = daemon.config("workers = 2,", entry)
    local server = daemon.start(t, nil, { ["shop.lua"] = support.SHOP, ["config.lua"] = config })
    local script = tw.fiber(function(...)
      local argv = { process.TIDEWHEEL, "repl", server:path "control", "--worker", "all" }
      for _, line in ipairs { ... } do
        argv[#argv + 1] = "--eval=" .. line
      end
      return process.run(argv)
    end, ...)
    server:expect_log ":wait"
    t:connect(server[3]):write(request)
    return script:await(), server
  end

  it("runs Lua, :stack and :frame only where a fiber has stopped", function(t)
    local lines =
      { ":break shop.lua:5", ":wait", ":stack", ":frame 1", "amount + 1000", ":continue" }
    local result = run_at_stop(t, "21\n", table.unpack(lines))
    assert.equal(0, result.status, result.stderr)
    assert.matches("%] 1021\n", result.stdout)
  end)

  it("can wait for an uncaught error, and look at its frame", function(t)
    local result, server = run_at_stop(t, "missing\n", ":catch", ":wait", "line:upper()")
    assert.matches('when it failed: .*"MISSING"', result.stdout)
    server:expect_log "attempt to call a nil value"
  end)
end)
