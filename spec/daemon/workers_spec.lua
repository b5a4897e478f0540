local bystander = require "spec.support.bystander"
local certs = require "spec.support.certs"
local daemon = require "spec.support.daemon"
local files = require "spec.support.files"
local http = require "spec.support.http"
local lfs = require "lfs"
local loop = require "spec.support.loop"
local peer = require "spec.support.peer"
local process = require "spec.support.process"
local tw = require "tidewheel"
local wait = require "spec.support.wait"

local it = loop.wrap(it)

local IS_ROOT = require("tidewheel.core.daemon").uid() == 0

local function is_asleep(pid) return files.read(("/proc/%d/stat"):format(pid)):find "%) S " end

describe("the master", function()
  it("runs none of the configuration", function(t)
    local note =
      [[assert(io.open("pids", "a")):write(require("tidewheel.core.process").id(), " "):close()]]
    local server = daemon.start(t, "", { ["config.lua"] = note .. "\n" .. daemon.config() })
    assert.equal(server:workers(1)[1] .. " ", files.read(server:path "pids"))
  end)

  it("deals connections to idle workers in turn", function(t)
    local server = daemon.start(t, "workers = 3,")
    local workers, counts = server:workers(3), {}
    for _ = 1, 30 do
      for _, pid in ipairs(workers) do
        wait.till("an idle worker", function() return is_asleep(pid) end)
      end
      local pid = daemon.pid_behind(t:connect(server[1]))
      counts[pid] = (counts[pid] or 0) + 1
    end
    for _, pid in ipairs(workers) do
      assert.near(10, counts[pid], 4)
    end
  end)

  it(
    "starts a worker for each core",
    function(t) daemon.start(t, "workers = 'auto',"):workers(tonumber(process.output { "nproc" })) end
  )

  it(
    "adds a worker on TTIN, drops one on TTOU but never the last, and resets on a reload",
    function(t)
      local server = daemon.start(t)
      server:write("app.lua", daemon.app "unloaded")
      server.process:signal "TTIN"
      server:crash(server:workers(2)[1])
      assert.equal("one", server:fetch())
      server:workers(2)
      server.process:signal "TTOU"
      local last = server:workers(1)
      server.process:signal "TTOU"
      assert.same(last, server:workers(1))
      server.process:signal "TTIN"
      server:workers(2)
      server:reload()
      server:workers(1)
    end
  )

  it("replaces a worker that crashes, which takes only its own connections", function(t)
    local server = daemon.start(t, "workers = 2,")
    t:baseline(server)
    local survivor
    local healthy = t:bystander(
      server[1],
      function(client) survivor = daemon.pid_behind(client) end
    )
    local doomed = wait.till("a client on the other worker", function()
      local client = t:connect(server[1])
      return daemon.pid_behind(client) ~= survivor and client
    end)
    server:crash(daemon.pid_behind(doomed))
    healthy:check()
    assert.equal("", doomed:read_all())
    assert.equal(survivor, server:workers(2)[1])
  end)

  it("backs off while a worker keeps failing, and keeps clients waiting meanwhile", function(t)
    local config = [[assert(not io.open "broken", "not now") ]] .. daemon.config()
    local server = daemon.start(t, "", { ["config.lua"] = config })
    t:baseline(server)
    server:write("broken", "")
    server:crash(server:workers(1)[1])
    server:expect_log "cannot start a worker: .*not now"
    server:expect_log "in 0%.1 s.*in 0%.2 s.*in 0%.4 s"
    local client = t:connect(server[1])
    os.remove(server:path "broken")
    assert.equal("one", http.get(client, "/").body)
  end)

  for name, fault in pairs { fails = "error 'not now'", hangs = "tw.await_sleep(1e9)" } do
    it("has the other servers served while one " .. name .. " as it loads", function(t)
      local app = daemon.app("one", ("if io.open 'broken' then %s end"):format(fault))
      local server = daemon.start(t, "start_timeout = '3s',", { ["app.lua"] = app })
      t:baseline(server)
      server:write("broken", "")
      server:crash(server:workers(1)[1])
      server:expect_log "cannot start a worker: "
      local stand_in = tonumber(server:expect_log "worker (%d+) has the other servers")
      local healthy, waiting = t:bystander(server[2]), t:connect(server[1])
      assert.equal("partial", server:status().workers[1].state)
      healthy:check()

      os.remove(server:path "broken")
      assert.equal("one", http.get(waiting, "/").body)
      healthy:stop()
      daemon.await_exit(stand_in)
    end)
  end

  it("replaces a worker all of whose servers are slow to load", function(t)
    local server = daemon.start(t, "start_timeout = '3s',", { -- a second for each
      ["slow.lua"] = "if io.open 'slow' then require('tidewheel').await_sleep(1100) end",
      ["app.lua"] = daemon.app("one", "require 'slow'"),
      ["echo.lua"] = "require 'slow'\n" .. daemon.site()["echo.lua"],
    })
    server:write("slow", "")
    server:crash(server:workers(1)[1])
    server:expect_log "cannot start a worker: "
    server:expect_log "worker %d+ started"
    assert.equal("one", server:fetch())
  end)

  it("shows no archive from a worker that lacks the news server that guards it", function(t)
    local store = t:folder().path .. "/news.db"
    process.output { process.TIDEWHEEL, "news", "create", store, "demo.hidden" }
    local news = [[{ listen = "127.0.0.1:0", protocol = "nntp", store = %q, users = "users",
      cleartext_login = true, rights = { { groups = "*", read = "nobody" } } }]]
    local server = daemon.start(t, "", {
      ["config.lua"] = daemon.config("", news:format(store)),
      ["app.lua"] = ("return require('tidewheel.http').archive(%q)"):format(store),
      users = "",
    })
    assert.equal(404, http.get(t:connect(server[1]), "/demo.hidden/").status)
    os.remove(server:path "users")
    server:crash(server:workers(1)[1])
    server:expect_log "cannot start a worker: .*users"
    assert.equal(503, http.get(t:connect(server[1]), "/demo.hidden/").status)
    server:expect_log "cannot tell which groups are public"
  end)

  it("replaces a worker that is sent TERM, which drains", function(t)
    local server = daemon.start(t)
    local pid = server:workers(1)[1]
    for _, name in ipairs { "HUP", "USR1", "USR2" } do
      daemon.signal(pid, name)
    end
    assert.equal(tostring(pid), server:fetch "/pid")
    daemon.signal(pid, "TERM")
    daemon.await_exit(pid)
    assert.equal("one", server:fetch())
  end)

  it("leaves workers that drain if it is killed, and nothing that stops a new one", function(t)
    local routes = [[app:post("/echo", function(req) return 200, {}, req:body() end)]]
    local config =
      daemon.config("pid_file = 'pid',", [[{ listen = "unix:s", protocol = "echo.lua" }]])
    local old =
      daemon.start(t, "", { ["app.lua"] = daemon.app("one", routes), ["config.lua"] = config })
    local client = t:connect(old[1])
    local pid = daemon.pid_behind(client)
    client:write(http.post("/echo", "ab"):sub(1, -2))
    old.process:signal "KILL"
    old.process:wait()
    old:expect_log "the master has gone"

    old:write("config.lua", (config:gsub("127.0.0.1:0", old[1].address, 1)))
    local new = daemon.start(t, "", {}, { config = old:path "config.lua", listeners = 3 })
    t:baseline(old) -- by the control socket, which is the new master's now
    local healthy = t:bystander(new[1], bystander.http())
    assert.equal(new.process.pid, daemon.read_pid(old:path "pid"))
    healthy:check()
    assert.equal("ab", http.exchange(client, "b").body)
    client:close()
    daemon.await_exit(pid)
  end)

  it("refuses to start over one that is running, and leaves its files alone", function(t)
    local server = daemon.start(t, "pid_file = 'pid',")
    local result = process.tidewheel { "serve", server:path "config.lua" }
    assert.equal(1, result.status)
    assert.matches("unix:control.* in use", result.stderr)
    assert.equal(server.process.pid, daemon.read_pid(server:path "pid"))
    assert.equal(server.process.pid, server:status().pid)
  end)

  it("reopens the log on USR1, for itself and its workers", function(t)
    local routes = [[app:get("/log", function(req)
      require("tidewheel.log").info("said %s", req.query.word)
      return 204
    end)]]
    local server = daemon.start(t, "", { ["app.lua"] = daemon.app("one", routes) })
    local function await_in(name, text)
      wait.till(
        text,
        function()
          return daemon.exists(server:path(name)) and files.read(server:path(name)):find(text)
        end
      )
    end
    server:write("config.lua", daemon.config "log_file = 'log',")
    server:reload()
    server:fetch "/log?word=before"
    await_in("log", "said before")
    assert(os.rename(server:path "log", server:path "log.1"))
    server.process:signal "USR1"
    await_in("log", "reopened")
    wait.till("the worker to follow", function()
      server:fetch "/log?word=meanwhile"
      return files.read(server:path "log"):find "said meanwhile"
    end)
    server:fetch "/log?word=after"
    await_in("log", "said after")
    assert.not_matches("after", files.read(server:path "log.1"))
  end)
end)

describe("stopping", function()
  local BACKGROUND = [[
    local function in_background(name, fn)
      tw.fiber(function()
        local _cleanup <close> = setmetatable({}, { __close = function()
          tw.shield(5000, tw.await_sleep, 1)
          io.open(name, "w"):close()
        end })
        fn()
      end)
    end
    in_background("poller", function() while true do tw.await_sleep(20) end end)
    in_background("waiter", function() tw.channel(1):get() end)
    app:get("/big", function() return 200, {}, ("x"):rep(16 << 20) end)
    app:get("/never", function() io.open("entered", "w"):close() tw.await_sleep(1e9) end)
  ]]

  local function start(t, top)
    return daemon.start(t, top, { ["app.lua"] = daemon.app("one", BACKGROUND) })
  end

  local function hang(t, server)
    local client = t:connect(server[1])
    client:write(http.head "GET /never")
    wait.till("the handler", function() return daemon.exists(server:path "entered") end)
    return client
  end

  it("finishes a download, closes the idle, and lets background fibers clean up", function(t)
    local server = start(t, "pid_file = 'pid',")
    local idle, download = t:connect(server[2]), t:connect(server[1])
    assert.equal("hi", idle:ask "hi")
    download:write(http.head "GET /big")
    http.read_head(download)
    local stop = tw.fiber(server.run, server, "stop")

    assert.equal("", idle:read_all())
    assert.is_nil(peer.connect(server[1].address))
    assert.equal("stopping", server:status().state)
    assert.is_false(stop:is_done())
    assert.equal(16 << 20, #download:read_all())
    assert.equal(0, stop:await().status)
    assert.same(
      { "app.lua", "config.lua", "echo.lua", "poller", "waiter" },
      files.list(server.folder.path)
    )
    assert.equal(0, server.process:wait())
    server:check_log()
  end)

  it("closes a plain function's connection once it has gone quiet", function(t)
    local echo = [[return function(conn)
      conn:write(conn:read_line(), "\r\n")
      conn:read_line()
    end]]
    local server = daemon.start(t, "", { ["echo.lua"] = echo })
    local client = t:connect(server[2])
    assert.equal("hi", client:ask "hi")
    server:stop()
    assert.not_matches("deadline", server:log())
  end)

  it("names the stragglers at the deadline, and resets them", function(t)
    local server = start(t, "stop_timeout = 100,")
    local client = hang(t, server)
    server:stop "QUIT"
    assert.matches(
      "cutting off http 127.0.0.1:" .. select(2, client.socket:getsockname()),
      server:log()
    )
    assert.same({ nil, "closed" }, { client:read_some() })
    assert.is_true(daemon.exists(server:path "poller"))
  end)

  it("hurries the workers of earlier reloads too", function(t)
    local server = daemon.start(t)
    local client, pid = t:connect(server[2]), server:workers(1)[1]
    assert.equal("hi", client:ask "hi")
    server:reload()
    server:stop()
    assert.is_false(daemon.is_running(pid))
  end)

  it("is immediate on a second signal", function(t)
    local server = start(t, "stop_timeout = '1h',")
    hang(t, server)
    server.process:signal "INT"
    server:expect_log "stopping on SIGINT"
    tw.await_sleep(100)
    server:stop "INT"
  end)

  it("interrupts a reload", function(t)
    local server = daemon.start(t)
    server:write("echo.lua", "io.open('loading', 'w'):close() while true do end")
    local reload = tw.fiber(server.run, server, "reload")
    wait.till("the reload", function() return daemon.exists(server:path "loading") end)
    server:stop()
    assert.matches("the server is stopping", reload:await().stderr)
  end)
end)

describe("user and group", function()
  local IDS = [[
    local ids = io.open("/proc/self/status"):read("a"):match "Uid:.-Groups:[^\n]*"
    print(ids)
    app:get("/ids", function() return 200, {}, ids end)]]

  it("apply before any handler loads, or stop the start if they cannot", function(t)
    local secure = daemon.WEB:gsub("}$", ", tls = { cert = 'secret/cert', key = 'secret/key' } }")
    local contents = {
      ["config.lua"] = daemon.config(IS_ROOT and "user = 'nobody'," or "user = 'root',", secure),
      ["app.lua"] = daemon.app("one", IDS),
      ["secret/cert"] = files.read(certs.server().cert),
      ["secret/key"] = files.read(certs.server().key),
    }
    local folder = t:folder(daemon.site("", contents)).path
    process.output { "chmod", "-R", "a+rX", folder }
    process.output { "chmod", "700", folder .. "/secret" }
    if not IS_ROOT then
      local result = process.tidewheel { "serve", folder .. "/config.lua" }
      return assert.matches("cannot change user or group.*starting as root", result.stderr)
    end

    local options = { config = folder .. "/config.lua", program = daemon.install(t) }
    local checked = process.output { options.program, "check", options.config }
    assert.matches("Uid:\t[1-9].*is valid", checked)
    local keep = "--securebits=+no_setuid_fixup" -- root's capabilities would outlive the change
    local kept = process.run { "setpriv", keep, options.program, "check", options.config }
    assert.matches("cannot change user for good", kept.stderr)
    local server = daemon.start(t, "", contents, options)
    local uid, gid =
      process.output { "id", "-u", "nobody" }, process.output { "id", "-g", "nobody" }
    local ids = server:fetch "/ids"
    assert.matches("Uid:" .. ("\t" .. tonumber(uid)):rep(4), ids)
    assert.matches("Gid:" .. ("\t" .. tonumber(gid)):rep(4), ids)
    assert.not_matches("%f[%d]0%f[%D]", ids:match "Groups:.*")
    assert.equal("one", http.get(t:connect(server[3], true), "/").body)
    assert.equal(0, lfs.attributes(folder .. "/control").uid)

    assert.not_matches("can change it", server:log())
    process.output { "chown", "nobody", folder .. "/config.lua" }
    server.process:signal "HUP"
    server:expect_log "config.lua runs as root .* nobody can change it"

    process.output { "chmod", "700", options.program:match "^(.*)/" }
    server.process:signal "HUP"
    server:expect_log "reload failed: .*nobody must be able to read Tidewheel's modules"
  end)
end)

describe("the wall clock", function()
  it("moves no deadline when it jumps a day either way", function(t)
    local offset = t:file "+0"
    local library = process.output({ "faketime", "now", "printenv", "LD_PRELOAD" }):match "[^\n]+"
    local server = daemon.start(t, "limits = { idle_timeout = '2s' },", {}, {
      env = {
        LD_PRELOAD = library,
        ASAN_OPTIONS = (os.getenv "ASAN_OPTIONS" or "") .. ":verify_asan_link_order=0",
        FAKETIME_TIMESTAMP_FILE = offset,
        FAKETIME_NO_CACHE = 1,
        FAKETIME_DONT_FAKE_MONOTONIC = 1,
      },
    })
    t:baseline(server)
    local workers, client = server:workers(1), t:connect(server[1])
    local healthy, dates = t:bystander(server[2]), {}
    for _, jump in ipairs { "+0", "+1d", "-1d" } do
      assert(os.rename(files.write(offset .. ".new", jump), offset))
      dates[http.get(client, "/").headers.date:sub(1, 3)] = true
      assert.is_true(client:is_silent(50))
      healthy:check()
    end
    assert.is_not_nil(next(dates, next(dates)))
    assert.equal("", client:read_all())
    assert.same(workers, server:workers(1))
  end)
end)
