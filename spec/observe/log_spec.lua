local baseline = require "spec.support.baseline"
local bystander = require "spec.support.bystander"
local files = require "spec.support.files"
local http = require "spec.support.http"
local json = require "tidewheel.json"
local log = require "tidewheel.log"
local loop = require "spec.support.loop"
local process = require "spec.support.process"
local support = require "spec.observe.support"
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

  it("starts a new line, and owns up, once a full disk has room again", function(t)
    local path = t:file ""
    local script = t:file(([[
      local log = require "tidewheel.log"
      local function limit(n) assert(os.execute("prlimit --pid $PPID --fsize=" .. n .. ":")) end
      limit(30)
      for _ = 1, 3 do log.info "lost to the limit" end
      log.flush()
      limit "unlimited"
      repeat log.info "kept"; log.flush() until io.lines(%q, "a")():find "dropped"
    ]]):format(path))
    process.output { "sh", "-c", '"$0" run "$1" 2>>"$2"', process.TIDEWHEEL, script, path }
    assert.matches(
      "^info lost\ninfo kept\n.*warn the log dropped 3 lines: ",
      untimed(files.read(path))
    )
  end)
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
