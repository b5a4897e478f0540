local daemon = require "spec.support.daemon"
local files = require "spec.support.files"
local loop = require "spec.support.loop"
local ports = require "spec.support.ports"
local process = require "spec.support.process"
local tw = require "tidewheel"
local unix = require "socket.unix"
local wait = require "spec.support.wait"

local it = loop.wrap(it)

---Runs the server under the real activator, which starts it when the first client comes.
local function activate(t, folder, ...)
  local argv = { "systemd-socket-activate", ... }
  for _, name in ipairs { "ASAN_OPTIONS", "UBSAN_OPTIONS", "TIDEWHEEL_IO" } do
    if os.getenv(name) then argv[#argv + 1] = "--setenv=" .. name end
  end
  table.move({ process.TIDEWHEEL, "serve", folder.path .. "/config.lua" }, 1, 3, #argv + 1, argv)
  local service = t:own(process.start(argv))
  wait.till("the sockets", function() return service:stderr():find "Listening on" end)
  return service
end

describe("socket activation", function()
  it("adopts sockets by address and by name, binds the rest, and keeps them all", function(t)
    local folder, web = t:folder(), { address = "127.0.0.1:" .. ports.free() }
    local named, unused = folder.path .. "/named", folder.path .. "/unused"
    local config = daemon.config("", [[{ listen = "systemd:lines", protocol = "echo.lua" }]])
    local app =
      daemon.app("one", [[assert(not os.getenv "LISTEN_FDS" and not os.getenv "LISTEN_PID")]])
    config = config:gsub("127.0.0.1:0", web.address, 1)
    for name, text in pairs(daemon.site("", { ["config.lua"] = config, ["app.lua"] = app })) do
      folder:write(name, text)
    end
    local service =
      activate(t, folder, "-l", web.address, "-l", named, "-l", unused, "--fdname=web:lines:spare")

    assert.equal("one", daemon.fetch(web))
    local client = t:connect { address = "unix:" .. named }
    assert.equal("hi", client:ask "hi")
    client:close()
    folder:write("app.lua", daemon.app "two")
    process.output { process.TIDEWHEEL, "reload", folder.path .. "/control" }
    assert.equal("two", daemon.fetch(web))

    service:signal "TERM"
    assert.equal(0, service:wait())
    assert.matches(
      "no server uses the activated socket unix:%S*unused %(systemd:spare%)",
      service:stderr()
    )
    assert.is_true(daemon.exists(named))
  end)

  it("refuses a socket that does not listen", function(t)
    local folder, path = t:folder(daemon.site()), t:folder().path .. "/datagrams"
    local service = activate(t, folder, "--datagram", "-l", path)
    t:own(unix.dgram()):sendto("wake up", path)
    assert.equal(1, service:wait())
    assert.matches("descriptor 3 is not a listening stream socket", service:stderr())
  end)

  it("ignores sockets that were meant for another process", function(t)
    local server = daemon.start(t, "", {}, { env = { LISTEN_PID = 1, LISTEN_FDS = 1 } })
    assert.equal("one", server:fetch())
  end)

  it("lists the names that were passed, if one is wanted that was not", function(t)
    local config = daemon.config("", [[{ listen = "systemd:lines", protocol = "echo.lua" }]])
    local folder = t:folder(daemon.site("", { ["config.lua"] = config }))
    local service = activate(t, folder, "-l", folder.path .. "/named", "--fdname=line")
    t:connect { address = "unix:" .. folder.path .. "/named" }
    assert.equal(1, service:wait())
    assert.matches("was passed in, only systemd:line\n", service:stderr())
  end)

  it("names a socket that was not passed", function(t)
    local config = daemon.config("", [[{ listen = "systemd:absent", protocol = "echo.lua" }]])
    local folder = t:folder(daemon.site("", { ["config.lua"] = config }))
    local result = process.tidewheel { "serve", folder.path .. "/config.lua" }
    assert.matches("cannot listen on systemd:absent: no socket of that name", result.stderr)
  end)
end)

describe("notices to systemd", function()
  local function start(t, top, watchdog)
    local path, manager = t:folder().path .. "/notify", t:own(unix.dgram())
    assert(manager:bind(path))
    manager:settimeout(0)
    local app = daemon.app("one", [[assert(not os.getenv "NOTIFY_SOCKET")]])
    local env = { NOTIFY_SOCKET = path, WATCHDOG_USEC = watchdog }
    local server = daemon.start(t, top, { ["app.lua"] = app }, { env = env })
    return server, function() return tw.await_read(manager) and manager:receive() end
  end

  it("tell of readiness, of each reload and its outcome, and of stopping", function(t)
    local server, next_notice = start(t)
    assert.matches("^READY=1\n", next_notice())
    server:reload()
    local microseconds = tonumber(next_notice():match "^RELOADING=1\nMONOTONIC_USEC=(%d+)\n$")
    assert.near(tw.now(), microseconds / 1000, wait.PATIENCE)
    assert.matches("^READY=1\nSTATUS=reloaded", next_notice())

    server:write("app.lua", "error 'first\\nMAINPID=1'")
    server:run "reload"
    server:expect_log "reload failed"
    assert.matches("^RELOADING=1\n", next_notice())
    assert.matches("^READY=1\nSTATUS=reload failed: [^\n]*first\n$", next_notice())
    server:stop()
    assert.equal("STOPPING=1\nEXTEND_TIMEOUT_USEC=40000000\n", next_notice())
  end)

  it("ask for as long as the stop may take", function(t)
    local server, next_notice = start(t, "stop_delay = '5ms', stop_timeout = '2m',")
    next_notice()
    server:stop()
    assert.equal("STOPPING=1\nEXTEND_TIMEOUT_USEC=130005000\n", next_notice())
  end)

  it("keep a unit's watchdog at bay", function(t)
    local _, next_notice = start(t, "", 200000)
    assert.matches("^READY=1\n", next_notice())
    for _ = 1, 3 do
      assert.equal("WATCHDOG=1\n", next_notice())
    end
  end)

  it("name the new master when the old one stops after an upgrade", function(t)
    local server, next_notice = start(t)
    next_notice()
    local successor = server:upgrade(t)
    server:stop()
    assert.equal(("MAINPID=%d\n"):format(successor), next_notice())
    server:run "stop"
    assert.matches("^STOPPING=1\n", next_notice())
  end)
end)

describe("the unit files", function()
  local function copy(t)
    local folder = t:folder()
    for _, name in ipairs(files.list "conf/systemd") do
      local text = files.read("conf/systemd/" .. name):gsub("/usr/bin/tidewheel", process.TIDEWHEEL)
      folder:write(name, text)
    end
    return folder.path
  end

  it("are valid", function(t)
    local path = copy(t)
    local units = { path .. "/tidewheel.service", path .. "/tidewheel.socket" }
    local result = process.run { "systemd-analyze", "verify", "--man=no", table.unpack(units) }
    assert.equal(0, result.status)
    assert.not_matches("tidewheel", result.stderr)
  end)

  it("name an account that systemd-sysusers makes", function(t)
    local root = t:folder().path
    local lines = files.read "conf/systemd/tidewheel.sysusers"
    local result =
      process.run { "systemd-sysusers", "--dry-run", "--root", root, "-", stdin = lines }
    local user = files.read("conf/systemd/tidewheel.service"):match "\nUser=(%w+)"
    assert.matches("Creating user '?" .. user, result.stderr)
  end)

  it("leave the service little exposed", function(t)
    local unit = copy(t) .. "/tidewheel.service"
    process.output { "systemd-analyze", "security", "--offline=true", "--threshold=20", unit }
  end)
end)
