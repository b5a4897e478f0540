local bystander = require "spec.support.bystander"
local bytes = require "spec.support.bytes"
local daemon = require "spec.support.daemon"
local files = require "spec.support.files"
local http = require "spec.support.http"
local lfs = require "lfs"
local loop = require "spec.support.loop"
local peer = require "spec.support.peer"
local process = require "spec.support.process"
local protocols = require "spec.support.protocols"
local tw = require "tidewheel"
local wait = require "spec.support.wait"
local websocket = require "spec.support.websocket"

local it = loop.wrap(it)

local GATED = [[
app:get("/gated", function()
  io.open("entered", "w"):close()
  while not io.open "gate" do tw.await_sleep(5) end
  return 200, {}, "through"
end)
app:get("/big", function() return 200, {}, ("x"):rep(16 << 20) end)
app:post("/echo", function(req) return 200, {}, req:body() end)
]]

describe("a reload", function()
  it("gives new clients the new code, on the same sockets", function(t)
    local server = daemon.start(t, "workers = 2,")
    local old = server:workers(2)
    server:write("app.lua", daemon.app "two")
    assert.equal("reloaded: generation 2, 2 workers\n", server:run("reload").stdout)
    for _ = 1, 10 do
      assert.equal("two", server:fetch())
    end
    daemon.await_exit(old[1])
    daemon.await_exit(old[2])
  end)

  it("follows HUP", function(t)
    local server = daemon.start(t)
    server:write("app.lua", daemon.app "two")
    server.process:signal "HUP"
    server:expect_log "info reloaded"
    assert.equal("two", server:fetch())
  end)

  it("opens the listeners that were added, and closes those that were removed", function(t)
    local server = daemon.start(t)
    server:write("config.lua", daemon.config("", [[{ listen = "unix:s", protocol = "echo.lua" }]]))
    server:reload()
    assert.equal("hi", t:connect({ address = "unix:" .. server:path "s" }):ask "hi")

    server:write(
      "config.lua",
      ("return { control = 'control', servers = { %s } }"):format(daemon.WEB)
    )
    server:reload()
    assert.is_false(daemon.exists(server:path "s"))
    assert.is_nil(peer.connect(server[2].address))
    assert.equal("one", server:fetch())
  end)

  it("moves the control socket and the pid file", function(t)
    local server = daemon.start(t, "pid_file = 'a.pid',")
    server:write("config.lua", (daemon.config("pid_file = 'b.pid',"):gsub("'control'", "'other'")))
    server:reload()
    assert.same(
      { "app.lua", "b.pid", "config.lua", "echo.lua", "other" },
      files.list(server.folder.path)
    )
    assert.equal(0, process.tidewheel({ "status", server:path "other" }).status)
  end)

  it("finishes a request under way, and tells its client to close", function(t)
    local server = daemon.start(t, "", { ["app.lua"] = daemon.app("one", GATED) })
    local client = t:connect(server[1])
    client:write(http.head "GET /gated")
    wait.till("the handler", function() return daemon.exists(server:path "entered") end)
    server:reload()
    server:write("gate", "")
    local response = http.read(client)
    assert.same({ "through", "close" }, { response.body, response.headers.connection })
    assert.equal("", client:read_all())
  end)

  it("waits for the slow, the silent and the half sent, but closes the idle", function(t)
    local server = daemon.start(t, "", { ["app.lua"] = daemon.app("one", GATED) })
    local silent, slow, halfway = t:connect(server[1]), t:connect(server[1]), t:connect(server[1])
    slow:write(http.head "GET /big")
    halfway:write(http.post("/echo", "ab"):sub(1, -2))
    local idle = t:connect(server[1])
    local pid = daemon.pid_behind(idle)
    server:write("app.lua", daemon.app "two")
    server:reload()

    assert.equal("", idle:read_all())
    assert.equal("one", http.get(silent, "/").body)
    assert.equal("ab", http.exchange(halfway, "b").body)
    assert.equal(16 << 20, #http.read(slow).body)
    for _, client in ipairs { idle, silent, halfway, slow } do
      client:close()
    end
    daemon.await_exit(pid)
  end)

  it("answers all that a kept-alive client had on its way", function(t)
    local server = daemon.start(t)
    local client = t:connect(server[1])
    assert.equal("one", http.get(client, "/").body)
    server.process:signal "HUP"
    server:expect_log "info reloaded"
    client:write(http.head("GET /"):rep(3))
    for i = 1, 3 do
      local response = http.read(client)
      assert.same(
        { "one", i == 3 and "close" or nil },
        { response.body, response.headers.connection }
      )
    end
  end)

  it("tells a client to close though the app leaves its body unread", function(t)
    local server = daemon.start(t)
    local client = t:connect(server[1])
    client:write(http.post("/", "ab"):sub(1, 10))
    wait.till("the client", function() return server:status().workers[1].connections == 1 end)
    server:reload()
    assert.equal("close", http.exchange(client, http.post("/", "ab"):sub(11)).headers.connection)
  end)

  it("keeps a connection whose protocol has no goodbye, and then lets the old code go", function(t)
    local server = daemon.start(t)
    local first, client = server:workers(1)[1], t:connect(server[2])
    assert.equal("0", client:ask "0")
    for i = 1, 20 do
      server:write("app.lua", daemon.app(tostring(i)))
      server:reload()
      assert.equal(tostring(i), server:fetch())
      assert.equal(tostring(i), client:ask(tostring(i)))
    end
    assert.is_true(daemon.is_running(first))
    client:close()
    server:workers(1)
  end)

  it("calls on_drain at once, and goodbye when the connection is idle", function(t)
    local polite = protocols.ECHO_SOURCE:gsub(
      "return Echo",
      [[
      function Echo:on_drain(reason) self:write("draining for ", reason, "\r\n") end
      function Echo:goodbye(reason)
        self:write("bye for ", reason, "\r\n")
        require("tidewheel").await_sleep(250)
      end
      %0]]
    )
    local server = daemon.start(t, "", { ["echo.lua"] = polite })
    local client = t:connect(server[2])
    assert.equal("hi", client:ask "hi")
    client:write "half"
    server:reload()
    assert.equal("draining for reload", client:read_line())
    assert.equal("half a line", client:ask " a line")
    assert.equal("bye for reload\r\n", client:read_all())
  end)

  it("says 400 to a news reader and 1001 to a WebSocket, and resets nobody in 20", function(t)
    local news = [[{ listen = "127.0.0.1:0", protocol = "nntp", store = %q }]]
    local store = t:folder().path .. "/news.db"
    process.output { process.TIDEWHEEL, "news", "create", store, "demo.talk" }
    local route = "app:websocket('/ws', function(ws) for _ in ws:messages() do end end)"
    local server = daemon.start(t, "", {
      ["config.lua"] = daemon.config("", news:format(store)),
      ["app.lua"] = daemon.app("one", route),
    })
    t:baseline(server)
    local healthy = t:bystander(server[1], bystander.http(), { reconnect = true })
    local first, talker = server:workers(1)[1], websocket.open(t:connect(server[1]), "/ws")
    local reader, greeted = t:connect(server[3]), t:connect(server[3])
    assert.matches("^20", reader:read_line())
    assert.matches("^211", reader:ask "GROUP demo.talk")
    assert.matches("^20", greeted:read_line())
    for i = 1, 20 do
      server:write("app.lua", daemon.app(tostring(i)))
      server:reload()
      assert.equal(tostring(i), server:fetch())
      healthy:check()
    end
    assert.equal(1001, (websocket.read_close(talker)))
    talker:close()
    assert.matches("^400 ", reader:read_all())
    assert.matches("^400 ", greeted:read_all())
    daemon.await_exit(first)
  end)

  it("sends GOAWAY to an HTTP/2 client, and finishes its stream", function(t)
    local server = daemon.start(t, "", { ["app.lua"] = daemon.app("one", GATED) })
    t:baseline(server)
    local healthy = t:bystander(server[1], bystander.http(), { reconnect = true })
    local client =
      t:own(process.start { "nghttp", "--verbose", "http://" .. server[1].address .. "/gated" })
    wait.till("the handler", function() return daemon.exists(server:path "entered") end)
    server:reload()
    wait.till("GOAWAY", function() return client:stdout():find "recv GOAWAY" end)
    healthy:check()
    server:write("gate", "")
    assert.equal(0, client:wait())
    assert.matches("error_code=NO_ERROR.*through", client:stdout())
  end)

  it("cuts off stragglers at the deadline, and names them", function(t)
    local server = daemon.start(t, "drain_timeout = 100,")
    t:baseline(server)
    local healthy = t:bystander(server[1], bystander.http(), { reconnect = true })
    local client = t:connect(server[2])
    assert.equal("hi", client:ask "hi")
    server:reload()
    server:expect_log("cutting off echo 127.0.0.1:" .. select(2, client.socket:getsockname()))
    healthy:check()
    assert.equal("", client:read_all())
    server:workers(1)
  end)

  it("fails no request in 100 reloads under load, and leaks nothing", function(t)
    local body = bytes.noise(3000)
    local server = daemon.start(t, "", { ["app.lua"] = daemon.app("one", GATED) })
    t:baseline(server)
    local reloading, served = true, 0
    local function load(requests_per_connection)
      while reloading do
        local client <close> = assert(peer.connect(server[1].address))
        for _ = 1, requests_per_connection do
          local response = http.exchange(client, http.post("/echo", body))
          assert(response.body == body, "a reply was cut")
          served = served + 1
          if response.headers.connection == "close" or not reloading then break end
          tw.await_sleep(1)
        end
      end
    end
    tw.nursery(function(nursery)
      for _, requests in ipairs { 1, 1, 3, math.maxinteger, math.maxinteger } do
        nursery:spawn(load, requests)
      end
      local control <close> =
        require("tidewheel.internal.daemon.client").connect(server:path "control")
      for _ = 1, 100 do
        control:call "reload"
      end
      reloading = false
    end)
    assert.is_true(served > 100)
    assert.equal(101, server:status().generation)
    server:workers(1)
  end)

  it("follows a link to the next release", function(t)
    local releases = t:folder()
    local function release(name)
      for file, text in pairs(daemon.site("", { ["app.lua"] = daemon.app(name) })) do
        releases:write(name .. "/" .. file, text)
      end
      os.remove(releases.path .. "/current")
      assert(lfs.link(name, releases.path .. "/current", true))
    end
    release "one"
    local server = daemon.start(t, "", {}, { config = releases.path .. "/current/config.lua" })
    release "two"
    server.process:signal "HUP"
    server:expect_log "info reloaded"
    assert.equal("two", server:fetch())
  end)
end)

describe("a reload that fails", function()
  local function assert_changes_nothing(t, breakage, cause)
    local server = daemon.start(t, "workers = 2, start_timeout = '10s',")
    t:baseline(server)
    local workers = server:workers(2)
    local healthy = t:bystander(server[1], bystander.http(), { reconnect = true })
    server:write("app.lua", daemon.app "two")
    for name, text in pairs(breakage) do
      server:write(name, text)
    end
    local before = files.list(server.folder.path)

    local result = server:run "reload"
    healthy:check()
    assert.equal(1, result.status)
    assert.matches(cause, result.stderr)
    server:expect_log "reload failed"
    assert.matches(cause, server:status().reload_error)
    assert.equal("one", server:fetch())
    assert.same(workers, server:workers(2))
    assert.same(before, files.list(server.folder.path))
  end

  for name, case in pairs {
    ["a syntax error in a handler"] = { { ["echo.lua"] = "\nreturn +" }, "echo.lua:2:" },
    ["a syntax error in the file"] = { { ["config.lua"] = "\nreturn +" }, "config.lua:2:" },
    ["a module that raises"] = {
      { ["echo.lua"] = "require 'part'", ["part.lua"] = "error 'no luck'" },
      "part.lua:1: no luck",
    },
    ["a handler that exits"] = { { ["echo.lua"] = "os.exit(3, true)" }, "exited with status 3" },
    ["a script that spins"] = {
      { ["config.lua"] = daemon.config "start_timeout = 200,", ["echo.lua"] = "while true do end" },
      "did not finish loading in 0.2 s",
    },
    ["a script that waits"] = {
      {
        ["config.lua"] = daemon.config "start_timeout = 200,",
        ["echo.lua"] = "require('tidewheel').await_sleep(1e9)",
      },
      "did not finish loading",
    },
    ["a fault in the second worker only"] = {
      {
        ["echo.lua"] = "assert(require('tidewheel.internal.system.supervisor').slot == 1, 'unlucky')\n"
          .. protocols.ECHO_SOURCE,
      },
      "unlucky",
    },
    ["an unknown user"] = { { ["config.lua"] = daemon.config "user = 'no-such'," }, "no%-such" },
    ["a pid file that cannot be written"] = {
      { ["config.lua"] = daemon.config "pid_file = 'absent/pid'," },
      "absent/pid",
    },
    ["a log that cannot be opened"] = {
      { ["config.lua"] = daemon.config "log_file = 'absent/log'," },
      "absent/log",
    },
  } do
    it("changes nothing: " .. name, function(t) assert_changes_nothing(t, table.unpack(case)) end)
  end

  it("changes nothing: a port in use, after another that was free", function(t)
    local taken = t:listen(protocols.Echo).address
    local free, busy = [[{ listen = "unix:s", protocol = "echo.lua" }]], daemon.ECHO
    local config = daemon.config("", free, (busy:gsub("127.0.0.1:0", taken)))
    assert_changes_nothing(t, { ["config.lua"] = config }, taken .. ".* in use")
  end)

  it("keeps what the failing code has logged", function(t)
    local server = daemon.start(t)
    server:write("app.lua", "require('tidewheel.log').warn 'last words' error 'no luck'")
    server:run "reload"
    server:expect_log "reload failed"
    assert.matches("last words", server:log())
  end)

  it("leaves a worker that dies to come back with the last good code", function(t)
    local routes = [[
      local part, piece = require "lib.part", dofile "piece.lua"
      app:get("/all", function() return 200, {}, part .. piece .. require "tidewheel_late" end)]]
    local contents = {
      ["app.lua"] = daemon.app("one", routes),
      ["lib/part.lua"] = "return 'a'",
      ["piece.lua"] = "return 'b'",
      ["tidewheel_late.lua"] = "return 'c'", -- only its name is like ours
    }
    local server = daemon.start(t, "", contents)
    assert.equal("abc", server:fetch "/all")
    local pid = server:workers(1)[1]
    for name in pairs(daemon.site("", contents)) do
      server:write(name, "return +")
    end
    os.remove(server:path "lib/part.lua")
    assert.equal(1, server:run("reload").status)
    server:expect_log "reload failed"

    server:crash(pid)
    assert.equal("abc", server:fetch "/all")
    assert.equal("hi", t:connect(server[2]):ask "hi")
  end)

  it("leaves it the last good C modules and offloaded modules too", function(t)
    local routes = [[
      package.cpath = "./?.so"
      local lfs = require "lfs"
      app:get("/all", function() return 200, {}, lfs._VERSION .. tw.offload("job", "run") end)]]
    local server = daemon.start(t, "", {
      ["app.lua"] = daemon.app("one", routes),
      ["lfs.so"] = files.read(package.searchpath("lfs", package.cpath)),
      ["job.lua"] = "return { run = function() return (require 'tool') end }",
      ["tool.lua"] = "return '!'",
    })
    assert.equal(lfs._VERSION .. "!", server:fetch "/all")
    local pid = server:workers(1)[1]
    for _, name in ipairs { "lfs.so", "job.lua", "tool.lua" } do
      os.remove(server:path(name))
      server:write(name, "return +")
    end
    server:crash(pid)
    assert.equal(lfs._VERSION .. "!", server:fetch "/all")
  end)
end)

describe("a configuration that reads other files", function()
  it("never gives a new worker's server another's socket", function(t)
    local fickle = daemon.config():gsub("return", "local config =")
      .. "if io.open 'swap' then table.remove(config.servers, 1) end return config"
    local server = daemon.start(t, "", { ["config.lua"] = fickle })
    server:write("swap", "")
    server:crash(server:workers(1)[1])
    server:expect_log "cannot start a worker: .*lists other servers"
    os.remove(server:path "swap")
    assert.equal("one", server:fetch())
  end)
end)

describe("serve --watch", function()
  it("reloads when a module is saved, and gets over a mistake", function(t)
    local app = daemon.app(
      "one",
      [[local word = require "word"
      app:get("/word", function() return 200, {}, word end)]]
    )
    local contents = { ["app.lua"] = app, ["word.lua"] = "return 'a'" }
    local server = daemon.start(t, "", contents, { arguments = { "--watch" } })
    server:write("word.lua", "return require 'added'")
    server:write("added.lua", "return +")
    server:expect_log "reload failed"
    assert.equal("a", server:fetch "/word")
    server:write("added.lua", "return 'b'")
    server:expect_log "info reloaded"
    assert.equal("b", server:fetch "/word")
  end)

  it("shows a mistake in the terminal and in a browser, until it is mended", function(t)
    local server = daemon.start(t, "", {}, { arguments = { "--watch" } })
    local function browse()
      return process.curl("-HSec-Fetch-Dest: document", "http://" .. server[1].address).stdout
    end
    server:write("config.lua", daemon.config "log_file = 'log',")
    server:expect_log "reloaded"
    server:write("app.lua", "return +")
    server:expect_log "reload failed: .*app.lua:1:"
    assert.matches("did not load:.*app.lua:1:", browse())
    assert.equal("one", server:fetch())
    server:write("app.lua", daemon.app "two")
    wait.till("the new page", function() return browse() == "two" end)
  end)
end)
