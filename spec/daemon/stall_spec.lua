local daemon = require "spec.support.daemon"
local http = require "spec.support.http"
local loop = require "spec.support.loop"
local process = require "spec.support.process"
local tw = require "tidewheel"
local wait = require "spec.support.wait"

local it = loop.wrap(it)

local LIMIT = "blocked_warning = 40,"

---`body` is line 4 of app.lua.
local function start(t, top, body)
  local route = ('app:get("/run", function() %s end)'):format(body)
  local server = daemon.start(t, top, { ["app.lua"] = daemon.app("one", route) })
  return server, t:connect(server[1])
end

---Asks until the stall is logged, since a busy machine may not run the watching thread in time.
local function provoke(server, client, pattern)
  return wait.till("a report", function()
    local reply = http.get(client, "/run")
    return server:log():find(pattern) and reply
  end)
end

describe("a call that blocks the loop", function()
  it("is logged on every system", function(t)
    local server, client = start(t, LIMIT, 'os.execute "sleep 0.15" return 204')
    assert.equal(204, provoke(server, client, "warn .*a call blocked the loop for about").status)
  end)
end)

describe("a call that blocks the loop, where its stack can be read #linux", function()
  it("is logged with the app's line and the remedy, from inside a library", function(t)
    local slow = t:listen(function(conn)
      tw.await_sleep(150)
      conn:write "HTTP/1.0 200 OK\r\ncontent-length: 2\r\n\r\nok"
    end)
    local body = ('return 200, {}, (require("socket.http").request "http://%s/")'):format(
      slow.address
    )
    local server, client = start(t, LIMIT, body)
    local pattern =
      "warn %S*app.lua:4: a call blocked the loop.*compat.luasocket.*socket/http.lua:%d"
    assert.equal("ok", provoke(server, client, pattern).body)
  end)

  it("is found inside a coroutine", function(t)
    local body = 'coroutine.wrap(function()\nos.execute "sleep 0.15" end)() return 204'
    local server, client = start(t, LIMIT, body)
    provoke(server, client, "app.lua:5: a call blocked .*use tw.execute.*app.lua:4")
  end)

  it("sleeps on undisturbed, which a signal would not let it do", function(t)
    local body = [[local function sleeps()
        local status <close> = io.open "/proc/thread-self/status"
        return status:read("a"):match "\nvoluntary_ctxt_switches:%s*(%d+)"
      end
      local sleep, before = require("socket").sleep, sleeps()
      sleep(0.15)
      return 200, {}, tostring(sleeps() - before)]]
    local server, client = start(t, LIMIT, body)
    provoke(server, client, "use tw.await_sleep")
    wait.till("a single sleep", function() return http.get(client, "/run").body == "1" end)
  end)

  it("is logged while it lasts, before the master kills the worker", function(t)
    local top = LIMIT .. 'hang_timeout = "6s",'
    local folder = t:folder()
    process.output { "mkfifo", folder.path .. "/gate" }
    local server, client =
      start(t, top, ("io.open(%q):close() return 204"):format(folder.path .. "/gate"))
    client:write(http.head "GET /run")
    server:expect_log "Z warn a call is still blocking the loop, at %S*app.lua:4"
    assert(io.open(folder.path .. "/gate", "w")):close()
    assert.equal(204, http.read(client).status)
  end)
end)

describe("the loop", function()
  it("is not called blocked while it computes, is stopped or is idle", function(t)
    local body = [[io.open("began", "w"):close() repeat until io.open "done" return 204]]
    local server, client = start(t, "blocked_warning = 100, runaway_timeout = false,", body)
    local pid = daemon.pid_behind(client)
    tw.await_sleep(200)
    client:write(http.head "GET /run")
    wait.till("the handler", function() return os.remove(server:path "began") end)
    tw.await_sleep(200)
    process.output { "kill", "-STOP", pid }
    tw.await_sleep(300)
    process.output { "kill", "-CONT", pid }
    tw.await_sleep(50)
    assert(io.open(server:path "done", "w")):close()
    assert.equal(204, http.read(client).status)
    server:stop()
    assert.not_matches("blocked", server:log())
  end)

  it("has its lag measured, also with the warning off", function(t)
    local body = [[os.execute "sleep 0.06" tw.await_sleep(1)
      return 200, {}, require("tidewheel.metrics").render()]]
    local server, client = start(t, "blocked_warning = false,", body)
    local page = http.get(client, "/run").body
    local quick = page:match '\ntidewheel_loop_lag_seconds_bucket{le="0.05"} (%d+)'
    assert.is_true(
      tonumber(quick) < tonumber(page:match "\ntidewheel_loop_lag_seconds_count (%d+)")
    )
    assert.not_matches("blocked", server:log())
  end)
end)
