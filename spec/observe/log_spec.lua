local baseline = require "spec.support.baseline"
local bystander = require "spec.support.bystander"
local files = require "spec.support.files"
local http = require "spec.support.http"
local json = require "tidewheel.json"
local log = require "tidewheel.log"
local loop = require "spec.support.loop"
local process = require "spec.support.process"
local support = require "spec.observe.support"
local system = require "tidewheel.core.system"
local tw = require "tidewheel"
local wait = require "spec.support.wait"

local virtually, it = loop.wrap(it, { virtual = true }), loop.wrap(it)

local function logged(t, code)
  local script = t:file('local log = require "tidewheel.log"\n' .. code)
  local result = process.tidewheel { "run", script }
  assert.equal(0, result.status)
  return result.stderr
end

local function untimed(text) return (text:gsub("%d+%-%d+%-%d+T%d+:%d+:%d+Z ", "")) end

local NOISE = [[
math.randomseed(7)
for _ = 1, 300 do
  local bytes = {}
  for i = 1, 40 do bytes[i] = math.random(2) == 1 and math.random(0, 255) or 0xC2 end
  log.info(string.char(table.unpack(bytes)))
end]]

describe("the log", function()
  it("has the levels from the one that is set", function(t)
    local text = logged(t, 'log.level = "warn"; log.info "a"; log.warn("%d%%", 5); log.error "9%"')
    assert.equal("warn 5%\nerror 9%\n", untimed(text))
  end)

  it("writes a table as fields, and loses no other argument", function(t)
    local text = logged(
      t,
      [[log.info("login", { user = 7, name = 'Ann "A"\nerror forged', tags = { "a", true } })
      log.info("%s left", "ann", { ms = 0.5 })
      log.info("100% done", { ok = false })
      log.info("user", 7, { a = 1 }, "x")
      log.info("%s", setmetatable({}, { __tostring = function() return "named" end }))
      log.info { alone = 1 }
      log.sparingly("info", "fog", "fog", { miles = 2 })]]
    )
    local expected = {
      [[info login name="Ann \"A\"\nerror forged" tags=["a",true] user=7]],
      "info ann left ms=0.5",
      "info 100% done ok=false",
      "info user 7 a=1 x",
      "info named",
      "info alone=1",
      "info fog miles=2\n",
    }
    assert.equal(table.concat(expected, "\n"), untimed(text))
  end)

  it("gives a JSON reader the fields, whatever they hold", function(t)
    local entry = json.decode(logged(
      t,
      [[log.format = "json"
      local ring = {}
      ring[1] = ring
      log.info("login", { user = 7, level = "gold", _level = 1, ring = ring, big = math.huge,
        third = 1 / 3, null = require("tidewheel.json").null, ['"\n'] = { a = "\xff" } })]]
    ))
    assert.same({
      time = entry.time,
      level = "info",
      message = "login",
      user = 7,
      _level = 1,
      __level = "gold",
      ring = { { { { "..." } } } },
      big = "inf",
      third = 1 / 3,
      null = json.null,
      ['"\n'] = { a = "\\xff" },
    }, entry)
  end)

  virtually("gives a subject that recurs one line in 10 s, and counts the rest", function(t)
    local lines, sink = {}, log.sink
    function log.sink(_, message) lines[#lines + 1] = message end
    t:defer(function() log.sink = sink end)
    for n = 1, 4 do
      log.sparingly("warn", "fog", "fog %d", n)
      if n == 2 then log.sparingly("warn", "gale", "100% gale") end
      tw.await_sleep(4000)
    end
    assert.same({ "fog 1", "100% gale", "fog 4 (and 2 more since the last such line)" }, lines)
  end)

  it("escapes what could drive a terminal or pass for another line", function(t)
    local text = logged(t, [[log.info "é\27[2J\r\0\u{9b}\u{202e}\xff\xc3\nerror forged\tend"]])
    assert.equal(
      [[info é\x1b[2J\x0d\x00\xc2\x9b\xe2\x80\xae\xff\xc3]] .. "\n  error forged  end\n",
      untimed(text)
    )
  end)

  it("cuts a message at 64 KiB", function(t)
    local text =
      logged(t, 'for _, n in ipairs { 65536, 65537, 1 << 24 } do log.info(("x"):rep(n)) end')
    local whole = "info " .. ("x"):rep(65536)
    assert.is_true(untimed(text) == whole .. "\n" .. (whole .. "...\n"):rep(2))
  end)

  it("keeps 4 MiB for a stalled pipe, and drops the rest", function(t)
    local script = t:file [[
      local log = require "tidewheel.log"
      local line, sent = ("x"):rep(1024 - #"2000-01-01T00:00:00Z info \n"), 0
      io.stderr:write(("y"):rep(1 << 16))
      log.info(line)
      log.flush() -- the thread now holds that one
      repeat log.info(line); sent = sent + 1 until log.dropped() > 0
      print(sent)]]
    local command = '"$0" run "$1" 2>"$2"'
    local pipe = support.stalled_pipe(t)
    assert.equal("4097\n", process.output { "sh", "-c", command, process.TIDEWHEEL, script, pipe })
  end)

  it(
    "names a level that it does not have",
    function() assert.matches("warning is not a level", loop.raised(log.write, "warning", "fog")) end
  )

  it("gives a JSON reader the message back", function(t)
    local entry = json.decode(logged(t, [[log.format = "json"; log.warn 'é"\\\n\t\0\u{85}\xff']]))
    assert.same({ time = entry.time, level = "warn", message = 'é"\\\n\t\0\u{85}\\xff' }, entry)
  end)

  it("is printable whatever the bytes", function(t)
    support.assert_printable(logged(t, NOISE))
    local text, count = logged(t, 'log.format = "json"\n' .. NOISE), 0
    support.assert_printable(text)
    for line in text:gmatch "[^\n]+" do
      count = count + (json.decode(line).level == "info" and 1 or 0)
    end
    assert.equal(300, count)
  end)

  it("has every line of a burst, in order, by the time the process has exited", function(t)
    local expected = {}
    for i = 1, 20000 do
      expected[i] = "info " .. i .. "\n"
    end
    assert.is_true(
      table.concat(expected) == untimed(logged(t, "for i = 1, 20000 do log.info(i) end os.exit(0)"))
    )
  end)

  it("leaves no part of a line on a full disk, and owns up once there is room", function(t)
    local path = t:file ""
    local script = t:file(([[
      local log = require "tidewheel.log"
      local function limit(n) assert(os.execute("prlimit --pid $PPID --fsize=" .. n .. ":")) end
      limit(45)
      for _ = 1, 3 do log.info "lost to the\nlimit on size" end
      log.flush()
      limit "unlimited"
      repeat log.info "kept"; log.flush() until io.lines(%q, "a")():find "dropped"
    ]]):format(path))
    process.output { "sh", "-c", '"$0" run "$1" 2>>"$2"', process.TIDEWHEEL, script, path }
    assert.matches("^info kept\n.*warn the log dropped 3 lines: ", untimed(files.read(path)))
  end)
end)

describe("a log that names a descriptor", function()
  for path, fd in pairs { ["/dev/stdout"] = 1, ["/dev/stderr"] = 2, ["/dev/fd/7"] = 7 } do
    it("can be a socket, as under systemd: " .. path, function(t)
      local config = [[return { log_file = %q, access_log = %q, servers = {
        { listen = "unix:http.sock", protocol = "http", app = function() return 204 end } } }]]
      local folder = t:folder { ["config.lua"] = config:format(path, path) }
      local ours, theirs = assert(system.socket_pair())
      local function shell(script, socket)
        local command = { "sh", "-c", script, process.TIDEWHEEL, folder.path }
        local child = t:own(assert(tw.child(command, { fds = { [3] = socket } })))
        system.close(socket)
        return child
      end
      local copy = shell('exec cat <&3 >"$1/out"', ours)
      local server = shell(('exec "$0" serve "$1/config.lua" %d>&3 3>&-'):format(fd), theirs)
      local function expect(text)
        wait.till(text, function()
          local out <close> = io.open(folder.path .. "/out")
          return out and out:read("a"):find(text, 1, true)
        end)
      end
      expect "listening on"
      server:kill "USR1"
      expect "reopened the logs"
      http.get(t:connect { address = "unix:" .. folder.path .. "/http.sock" }, "/seen")
      expect '"GET /seen HTTP/1.1" 204'
      server:kill "TERM"
      assert.is_true(server:await().ok)
      copy:await()
    end)
  end
end)

describe("a server whose logs cannot be written", function()
  local CONFIG = [[
    local function app(req)
      require("tidewheel.log").info(("x"):rep(8000))
      return 200, {}, "served"
    end
    return { control = "control", log_file = %q, metrics = "unix:metrics.sock",
      servers = { { listen = "unix:http.sock", protocol = "http", app = app, access_log = %q } } }
  ]]
  local REQUESTS = 1500

  local function serve_and_count(t, log_path, access_path)
    local folder = t:folder { ["config.lua"] = CONFIG:format(log_path, access_path) }
    local server = t:own(process.start { process.TIDEWHEEL, "serve", folder.path .. "/config.lua" })
    local function scrape()
      return process.curl(
        "--unix-socket",
        folder.path .. "/metrics.sock",
        "http://localhost/metrics"
      )
    end
    wait.till("the server", function() return scrape().status == 0 end)

    local listener = { address = "unix:" .. folder.path .. "/http.sock" }
    local await_baseline = baseline.take { folder = folder }
    local healthy, client = t:bystander(listener, bystander.http()), t:connect(listener)
    for _ = 1, REQUESTS do
      assert.equal("served", http.get(client, "/" .. ("y"):rep(8000)).body)
    end
    wait.till("lines of both logs to be counted as dropped", function()
      local samples = support.parse(scrape().stdout)
      return samples["tidewheel_log_dropped_lines_total log=stderr"] > REQUESTS / 4
        and samples["tidewheel_log_dropped_lines_total log=" .. access_path] > REQUESTS / 4
    end)
    healthy:check()
    healthy:stop()
    client:close()
    await_baseline()
    server:signal "TERM"
    assert.equal(0, server:wait())
  end

  it(
    "serves, counts and stops with its pipes stalled",
    function(t) serve_and_count(t, support.stalled_pipe(t), support.stalled_pipe(t)) end
  )

  it(
    "serves, counts and stops with its disk full",
    function(t) serve_and_count(t, "/dev/full", "/dev/full") end
  )
end)
