local client = require "tidewheel.internal.daemon.client"
local daemon = require "spec.support.daemon"
local http = require "spec.support.http"
local lfs = require "lfs"
local loop = require "spec.support.loop"
local process = require "spec.support.process"
local tw = require "tidewheel"
local wait = require "spec.support.wait"

local it = loop.wrap(it)

local AS_ROOT = {
  LD_PRELOAD = "libuid_wrapper.so",
  UID_WRAPPER = 1,
  UID_WRAPPER_ROOT = 1,
  UID_WRAPPER_DISABLE_DEEPBIND = 1,
  ASAN_OPTIONS = "verify_asan_link_order=0:" .. (os.getenv "ASAN_OPTIONS" or ""),
}

describe("the control socket", function()
  it("is for its owner alone, whatever its mode is changed to", function(t)
    -- The client must be a stranger to the server. Root can become one. For anyone else,
    -- uid_wrapper makes the server believe that it is root.
    local own = require("tidewheel.core.daemon").uid()
    local stranger = own == 0 and 65534 or own
    local server = daemon.start(t, nil, nil, { env = own ~= 0 and AS_ROOT or nil })
    local path = server:path "control"
    assert.equal("rw-------", lfs.attributes(path).permissions)

    local stop = { "setpriv", "--reuid=" .. stranger, daemon.install(t), "stop", path }
    process.output { "chmod", "000", path }
    assert.matches("only the server's owner may use it", process.run(stop).stderr)
    process.output { "chmod", "666", path }
    assert.equal(1, process.run(stop).status)
    server:expect_log("refused a control connection from user " .. stranger)
    assert.equal("one", server:fetch())
  end)

  it("outlives clients that send nonsense, say nothing or leave early", function(t)
    local server = daemon.start(t)
    local socket = { address = "unix:" .. server:path "control" }
    t:connect(socket)
    for _, bytes in ipairs { "GET / HTTP/1.1\r\n\r\n", ("<s4"):pack "junk", ("<s4"):pack "" } do
      local stranger = t:connect(socket)
      stranger:write(bytes)
      assert.equal("", stranger:read_all())
    end
    local rpc <close> = client.connect(server:path "control")
    assert.equal("dance is not a command", loop.raised(rpc.call, rpc, "dance"))
    rpc:post "reload"
    rpc:close()
    server:expect_log "info reloaded"
  end)

  it('has a stop logged, to standard error if log_file is "stderr"', function(t)
    local server = daemon.start(t, "log_file = 'stderr',")
    assert.equal(0, server:run("stop").status)
    server:expect_log "info stopping on `tidewheel stop`"
    assert.is_false(daemon.exists(server:path "stderr"))
  end)

  it("takes reloads one at a time", function(t)
    local server = daemon.start(t)
    tw.nursery(function(nursery)
      for _ = 1, 4 do
        nursery:spawn(server.reload, server)
      end
    end)
    assert.equal(5, server:status().generation)
    server:workers(1)
  end)

  for _, command in ipairs { "status", "reload", "stop" } do
    it("is named by " .. command .. " if it is not there", function(t)
      local result = process.tidewheel { command, t:folder().path .. "/absent" }
      assert.equal(1, result.status)
      assert.matches(
        "cannot connect to .*absent: no such file.*is the server running",
        result.stderr
      )
    end)
  end

  it("joins a client to one worker by a stream of their own", function(t)
    local server = daemon.start(t, "workers = 2,", {
      ["app.lua"] = daemon.app(
        "one",
        [[require("tidewheel.internal.system.supervisor").streams.who = "who"]]
      ),
      ["who.lua"] = [[return function(fd, word)
        local conn <close> = require("tidewheel").adopt(fd)
        conn:write(word, " ", conn:read_line(), " ", require("tidewheel.core.process").id(), "\n")
      end]],
    })
    local rpc <close> = client.connect(server:path "control")
    local workers = server:workers(2)
    for _, pid in ipairs(workers) do
      local conn <close> = tw.adopt(rpc:call("attach", pid, "who", "this"))
      conn:write "is\n"
      assert.equal("this is " .. pid, conn:read_line())
    end
    assert.equal("what is not a service", loop.raised(rpc.call, rpc, "attach", workers[1], "what"))
    assert.equal("there is no worker 1", loop.raised(rpc.call, rpc, "attach", 1, "who"))
  end)
end)

describe("tidewheel status", function()
  local ROUTES = [[
    app:get("/block", function() os.execute "sleep 0.7" return 204 end)]]
  local FLOOD = [[return function(conn) for _ = 1, 16 << 10 do conn:write(("x"):rep(1000)) end end]]

  it("shows what each worker holds, and how late its loop has been", function(t)
    local server =
      daemon.start(t, "", { ["app.lua"] = daemon.app("one", ROUTES), ["echo.lua"] = FLOOD })
    local web = t:connect(server[1])
    http.get(web, "/block")
    t:connect(server[2])
    local worker = wait.till("the spool", function()
      local row = server:status().workers[1]
      return (row.spool_bytes or 0) > 1 << 20 and row
    end)
    assert.same({ daemon.pid_behind(web), 2 }, { worker.pid, worker.connections })
    assert.is_true(worker.loop_lag_ms >= 200)
    assert.is_true(worker.fibers > 0 and worker.memory_bytes > worker.lua_bytes)

    local text = server:run("status").stdout
    assert.matches("listening on " .. server[1].address .. " (http)", text, 1, true)
    assert.matches(
      "PID +GENERATION +STATE +UP +CONNECTIONS +FIBERS +MEMORY +LUA +SPOOL +LAG\n",
      text
    )
    assert.matches(worker.pid .. " +1 +serving +%d+s +2 +%d+ +[%d.]+ MiB .* MiB +[%d.]+ ms\n", text)
  end)

  it("gives valid JSON though a failed reload's message is not UTF-8", function(t)
    local server = daemon.start(t)
    server:write("app.lua", [[error "caf\xe9 \27[2J"]])
    assert.not_matches("\27", server:run("reload").stderr)
    server:expect_log "reload failed"
    assert.matches("caf", server:status().reload_error)
    assert.not_matches("\27", server:run("status").stdout)
  end)
end)

describe("the master keeps for its workers", function()
  local ROUTES = [[
    local supervisor, count = require "tidewheel.internal.system.supervisor", 0
    function supervisor.tally()
      return { counters = { hits = { all = count } }, gauges = { alive = { all = 1 } } }
    end
    app:get("/hit", function() count = count + 1 return 204 end)
    app:get("/totals", function()
      local sums = supervisor.totals()
      return 200, {}, sums.counters.hits.all .. " hits, " .. sums.gauges.alive.all .. " alive"
    end)
    app:get("/note", function(req)
      local file <close> = io.open("/proc/self/fd/" .. supervisor.memory("notes", 4), "r+")
      local before = file:read "a"
      file:seek "set"
      file:write(req.query.text):flush()
      return 200, {}, before
    end)
    app:get("/log", function() return 200, {}, select(2, pcall(supervisor.log_file, "x")) end)]]

  local function start(t)
    return daemon.start(t, "workers = 2,", { ["app.lua"] = daemon.app("one", ROUTES) })
  end

  it("counters, through reloads and crashes", function(t)
    local server = start(t)
    for _ = 1, 2 do
      for _ = 1, 5 do
        server:fetch "/hit"
      end
      server:reload()
    end
    server:fetch "/hit"
    local workers = server:workers(2)
    assert.equal("11 hits, 2 alive", server:fetch "/totals")
    for _, pid in ipairs(workers) do
      server:crash(pid)
    end
    server:workers(2)
    assert.equal("11 hits, 2 alive", server:fetch "/totals")
  end)

  it("memory, through reloads and upgrades", function(t)
    local server = start(t)
    assert.equal("\0\0\0\0", server:fetch "/note?text=ebb.")
    server:reload()
    assert.equal("ebb.", server:fetch "/note?text=flow")
    server:upgrade(t)
    server:stop()
    assert.equal("flow", server:fetch "/note?text=tide")
  end)

  it("no file that a handler names", function(t)
    local server = start(t)
    assert.equal("a log must be named by the configuration", server:fetch "/log")
    assert.is_false(daemon.exists(server:path "x"))
  end)
end)
