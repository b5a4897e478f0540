local daemon = require "spec.support.daemon"
local files = require "spec.support.files"
local loop = require "spec.support.loop"
local process = require "spec.support.process"
local wait = require "spec.support.wait"

local it = loop.wrap(it)

local CONFIG = daemon.config("pid_file = 'pid',", [[{ listen = "unix:s", protocol = "echo.lua" }]])

local function start(t, options) return daemon.start(t, "", { ["config.lua"] = CONFIG }, options) end

local function assert_in_charge(t, server, pid, version)
  wait.till("the pid file", function() return daemon.read_pid(server:path "pid") == pid end)
  assert.equal(pid, server:status().pid)
  assert.is_false(daemon.exists(server:path "pid.oldbin"))
  assert.equal(version, server:fetch())
  local client <close> = t:connect { address = "unix:" .. server:path "s" }
  assert.equal("hi", client:ask "hi")
end

describe("USR2", function()
  it("starts the program that is on disk now, which takes over when the old one stops", function(t)
    local program = daemon.install(t)
    local server = start(t, { program = program })
    process.output { "cp", program, program .. ".new" }
    assert(os.rename(program .. ".new", program))
    server:write("app.lua", daemon.app "two")
    local old, new = server.process.pid, server:upgrade(t)

    assert.equal(program .. "\n", process.output { "readlink", ("/proc/%d/exe"):format(new) })
    assert.equal(old, daemon.read_pid(server:path "pid.oldbin"))
    server.process:signal "USR2"
    server:expect_log "an upgrade is under way"
    server:stop "QUIT"
    assert_in_charge(t, server, new, "two")

    server:reload()
    assert.equal(0, server:run("stop").status)
    assert.same({ "app.lua", "config.lua", "echo.lua" }, files.list(server.folder.path))
  end)

  it("is undone by stopping the new master", function(t)
    local server = start(t)
    server:write("app.lua", daemon.app "two")
    daemon.signal(server:upgrade(t), "QUIT")
    server:expect_log "the upgrade is off"
    assert_in_charge(t, server, server.process.pid, "one")
    server:reload()
  end)

  it("changes nothing if the new master cannot start", function(t)
    local server = start(t)
    server:write("app.lua", "return +")
    server.process:signal "USR2"
    server:expect_log "upgrade failed: .*app.lua:1:"
    assert_in_charge(t, server, server.process.pid, "one")
  end)

  it("changes nothing if the program is gone", function(t)
    local program = daemon.install(t)
    local server = start(t, { program = program })
    os.remove(program)
    server.process:signal "USR2"
    server:expect_log "upgrade failed: cannot run"
    assert_in_charge(t, server, server.process.pid, "one")
  end)
end)
