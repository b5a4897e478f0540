local bystander = require "spec.support.bystander"
local daemon = require "spec.support.daemon"
local http = require "spec.support.http"
local loop = require "spec.support.loop"
local process = require "spec.support.process"
local wait = require "spec.support.wait"

local it = loop.wrap(it)

local LIMITS = "runaway_warning = 40, runaway_timeout = 120,"

local function start(t, top, body)
  local route = ('app:get("/run", function() %s end)'):format(body)
  return daemon.start(t, top, { ["app.lua"] = daemon.app("one", route) })
end

describe("a handler that never waits", function()
  for name, body in pairs {
    ["a plain loop"] = "while true do end",
    ["inside pcall"] = "pcall(function() while true do end end) return 200",
    ["pcall in a loop"] = "while true do pcall(function() while true do end end) end",
    ["xpcall in a loop"] = "while true do xpcall(function() while true do end end, tostring) end",
    ["a coroutine"] = [[while true do
      coroutine.resume(coroutine.create(function() while true do end end)) end]],
    ["nested coroutines"] = [[local function nest(n)
      while true do if n > 0 then pcall(coroutine.wrap(nest), n - 1) end end end nest(3)]],
    ["a reader for load"] = "while true do load(function() while true do end end) end",
    ["a sort's comparison"] = "table.sort({ 1, 2 }, function() while true do end end)",
    ["a cleanup that spins too"] = [[local function spin() while true do end end
      local _c <close> = setmetatable({}, { __close = spin }) spin()]],
    ["calls into Tidewheel"] = "while true do tw.with_timeout(1, tw.now) end",
  } do
    it("has its stack logged, is stopped, and costs only its request: " .. name, function(t)
      local server = start(t, LIMITS, body)
      t:baseline(server)
      local healthy, client = t:bystander(server[1], bystander.http()), t:connect(server[1])
      local pid = daemon.pid_behind(client)
      assert.equal(500, http.get(client, "/run").status)
      server:expect_log "warn a handler has run for [%d.]+ s without waiting.-app.lua:[45]:"
      server:expect_log "app.lua:[45]: stopped after running for 0.12 s"
      healthy:check()
      assert.equal(pid, daemon.pid_behind(client))
    end)
  end

  it("still has its cleanup run, and spares the request behind it", function(t)
    local server = start(
      t,
      "runaway_warning = false, runaway_timeout = 200,",
      [[local function clean() io.open("cleaned", "w"):close() end
        local _c <close> = setmetatable({}, { __close = clean })
        if not io.open "cleaned" then while true do end end
        return 200, {}, select(2, pcall(error, "caught", 0))]]
    )
    local client = t:connect(server[1])
    client:write(http.head("GET /run"):rep(2))
    assert.equal(500, http.read(client).status)
    assert.equal("caught", http.read(client).body)
    server:expect_log "stopped after"
  end)

  it("is stopped during a profile and after it, though the two share a timer", function(t)
    local server = start(t, LIMITS .. 'control = "control",', "while true do end")
    local prompt = { process.TIDEWHEEL, "repl", server:path "control", "-e", ":profile 600ms" }
    local profile = require("tidewheel").fiber(process.output, prompt)
    repeat
      assert.equal(500, http.get(t:connect(server[1]), "/run").status)
      server:expect_log "app.lua:[45]: stopped after running for 0.12 s"
    until profile:is_done()
    assert.matches("app.lua", profile:await())
    assert.equal(500, http.get(t:connect(server[1]), "/run").status)
    server:expect_log "app.lua:[45]: stopped after running for 0.12 s"
  end)

  it("is only reported if it ends in time", function(t)
    local body = "local till = os.clock() + 0.15 while os.clock() < till do end return 204"
    local server = start(t, "runaway_warning = 40, runaway_timeout = false,", body)
    for _ = 1, 2 do
      assert.equal(204, http.get(t:connect(server[1]), "/run").status)
    end
    server:expect_log "without waiting.*without waiting"
  end)

  it("leaves alone one that works for long but paces itself, and sets no hook on it", function(t)
    local body = [[local till = os.clock() + 0.4
      while os.clock() < till do assert(not debug.gethook()) tw.pace() end
      return 204]]
    local server = start(t, "runaway_warning = 200, runaway_timeout = 250,", body)
    assert.equal(204, http.get(t:connect(server[1]), "/run").status)
    assert.not_matches("without waiting", server:log())
  end)
end)

describe("a worker stuck in C", function()
  local PATHOLOGICAL =
    [[io.open("entered", "w"):close() string.find(("a"):rep(300), ("a*"):rep(20) .. "b")]]

  local function get_stuck(t, top, wants_baseline)
    local server = start(t, top, PATHOLOGICAL)
    if wants_baseline then t:baseline(server) end
    local client = t:connect(server[1])
    local pid = daemon.pid_behind(client)
    client:write(http.head "GET /run")
    wait.till("the handler", function() return daemon.exists(server:path "entered") end)
    return server, pid
  end

  it("is replaced", function(t)
    local server, pid = get_stuck(t, "workers = 2, hang_timeout = '2s',", true)
    local healthy = t:bystander(server[1], bystander.http())
    healthy:check()
    server:expect_log(("worker %d has not turned its loop for 2 s"):format(pid))
    daemon.await_exit(pid)
    server:workers(2)
  end)

  it("shows as such, and does not outlive its master for long", function(t)
    local server, pid = get_stuck(t, "stop_timeout = 0,")
    assert.equal("stuck", server:status().workers[1].state)
    server.process:signal "KILL"
    server.process:wait()
    daemon.await_exit(pid)
  end)
end)

describe("a handler that exhausts", function()
  for name, case in pairs {
    ["memory bit by bit"] = {
      "local all = {} for i = 1, math.huge do all[i] = ('x'):rep(999) .. i end",
      "not enough memory",
    },
    ["memory at once"] = { "return 200, {}, ('x'):rep(1 << 30)", "not enough memory" },
    ["the Lua stack"] = { "local function dive() return 1 + dive() end dive()", "stack overflow" },
    ["the C stack"] = { "local function dive() ('x'):gsub('.', dive) end dive()", "stack overflow" },
  } do
    it(name .. " fails alone", function(t)
      local server = start(t, case[2]:find "memory" and "max_memory = '16MiB'," or "", case[1])
      t:baseline(server)
      local healthy, client = t:bystander(server[1], bystander.http()), t:connect(server[1])
      local pid = daemon.pid_behind(client)
      for _ = 1, 2 do
        assert.equal(500, http.get(client, "/run").status)
        healthy:check()
      end
      server:expect_log(case[2])
      assert.equal(pid, daemon.pid_behind(client))
    end)
  end

  it("the Lua stack again and again leaves no memory behind", function(t)
    local body = "local function dive(n) return 1 + dive(n + 1) end dive(1)"
    local server = start(t, "runaway_warning = '10ms', runaway_timeout = false,", body)
    local client = t:connect(server[1])
    local pid = daemon.pid_behind(client)
    for _ = 1, 9 do
      assert.equal(500, http.get(client, "/run").status)
      assert.equal(pid, daemon.pid_behind(client))
    end
    server:expect_log "app.lua:4: stack overflow"
    server:expect_log "stack overflow.-app.lua:4: in function 'dive'.-over 5000 calls deep"
    assert.is_true(server:status().workers[1].lua_bytes < 8 << 20)
    assert.is_nil((server:log():find "__gc"))
  end)

  it("the Lua stack under its own pcall leaves the stack to the collector", function(t)
    local body = [[local function dive(n) return 1 + dive(n + 1) end
      collectgarbage()
      if DIVED then return 200, {}, ("%d"):format(collectgarbage "count" // 1024) end
      DIVED = not pcall(dive, 1)
      return 204]]
    local server = start(t, "", body)
    assert.equal(204, http.get(t:connect(server[1]), "/run").status)
    assert.is_true(tonumber(server:fetch "/run") < 4)
  end)

  it("its time at the bottom of a deep stack is stopped", function(t)
    local body = [[local function dive(n) while n == 0 do tw.with_timeout(1, tw.now) end
      return 1 + dive(n - 1) end dive(150000)]]
    local server = start(t, LIMITS, body)
    assert.equal(500, http.get(t:connect(server[1]), "/run").status)
    server:expect_log "stopped after running"
    assert.equal("one", server:fetch())
  end)

  it("nearly all its memory for good has its worker drained and replaced", function(t)
    local body = [[HOARD = {}
      repeat HOARD[#HOARD + 1] = ("x"):rep(1 << 16) collectgarbage()
      until collectgarbage "count" > 0.97 * 8192
      return 204]]
    local server = start(t, "max_memory = '8MiB',", body)
    local client = t:connect(server[1])
    local pid = daemon.pid_behind(client)
    local healthy = t:bystander(server[1], bystander.http(), { reconnect = true })
    assert.equal(204, http.get(client, "/run").status)
    server:expect_log "holds nearly all of max_memory"
    healthy:check()
    daemon.await_exit(pid)
    assert.equal("one", server:fetch())
  end)

  it("memory for good has its worker replaced", function(t)
    local body = "while true do HOARD = { HOARD } end"
    local server = start(t, "workers = 2, max_memory = '8MiB', hang_timeout = '2s',", body)
    local healthy = t:bystander(server[1], bystander.http(), { pause = false })
    local spared, client, pid = daemon.pid_behind(healthy.client), nil, nil
    wait.till("a client of the other worker", function()
      client = t:connect(server[1])
      pid = daemon.pid_behind(client)
      return pid ~= spared
    end)
    table.insert(server.expected, "error")
    client:write(http.head "GET /run")
    wait.till("the worker to end", function()
      healthy:check()
      return not daemon.is_running(pid)
    end)
    assert.equal(spared, daemon.pid_behind(healthy.client))
    server:workers(2)
    assert.equal("one", server:fetch())
  end)
end)
