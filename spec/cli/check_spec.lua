local certs = require "spec.support.certs"
local files = require "spec.support.files"
local it = require("spec.support.loop").wrap(it)
local process = require "spec.support.process"
local protocols = require "spec.support.protocols"

local ECHO = '{ listen = "127.0.0.1:0", protocol = "echo.lua" }'

local function check(t, text, contents)
  contents = contents or {}
  contents["config.lua"], contents["echo.lua"] = text, protocols.ECHO_SOURCE
  local folder = t:folder(contents)
  return process.tidewheel { cwd = folder.path, "check", "config.lua" }, folder
end

local function top(settings) return ("return { %s, servers = { %s } }"):format(settings, ECHO) end

local function second(fields) return ("return { servers = { %s, { %s } } }"):format(ECHO, fields) end

local function echo(fields) return second('listen = "unix:a", protocol = "echo.lua", ' .. fields) end

describe("tidewheel check", function()
  it("passes beside a live server, and leaves nothing behind", function(t)
    local address = t:listen(protocols.Echo).address
    local settings = 'control = "c.sock", pid_file = "pid", log_file = "log", access_log = "access"'
    local result, folder = check(t, (top(settings):gsub("127.0.0.1:0", address)))
    assert.same({ 0, "" }, { result.status, result.stderr })
    assert.equal(address .. " (echo.lua)\nconfig.lua is valid\n", result.stdout)
    assert.same({ "config.lua", "echo.lua" }, files.list(folder.path))
  end)

  it("ends though a handler has started a fiber", function(t)
    local result = check(t, second 'listen = "unix:a", protocol = "busy.lua"', {
      ["busy.lua"] = 'local tw = require "tidewheel"; tw.fiber(tw.await_sleep, 1e9); return print',
    })
    assert.equal(0, result.status)
  end)

  it(
    "takes a limit at the top that only another protocol has",
    function(t)
      assert.equal(0, check(t, top 'limits = { max_body = "1MiB", max_article = "1MiB" }').status)
    end
  )

  it("takes each setting at its bound", function(t)
    local bounds =
      "workers = 1024, hang_timeout = 100, runaway_timeout = '10ms', max_memory = '1MiB'"
    assert.equal(0, check(t, top(bounds)).status)
  end)

  it("names the likely cause of a character in a handler that Lua cannot read", function(t)
    local contents = { ["odd.lua"] = "return\u{a0}print" }
    local result = check(t, second 'listen = "unix:a", protocol = "odd.lua"', contents)
    assert.matches("odd.lua:1: .*a no%-break space", result.stderr)
  end)

  it("shows a failing handler's own file, line and stack", function(t)
    local result = check(t, second 'listen = "unix:a", protocol = "http", app = "app.lua"', {
      ["app.lua"] = '\nrequire("helper").start()',
      ["helper.lua"] = "return { start = function()\n\nreturn #nil end }",
    })
    assert.equal(1, result.status)
    assert.equal(
      "tidewheel: config.lua: servers[2]: helper.lua:3: attempt to get length of a nil value\n"
        .. "stack traceback:\n\thelper.lua:3: in function 'start'\n\tapp.lua:2: in main chunk\n",
      (result.stderr:gsub("%S*/helper", "helper"))
    )
  end)

  it("names the likely cause of a character that Lua cannot read", function(t)
    for _, text in ipairs { top "workers =\u{a0}2", top "user = “www”", "\xff\xfer\0e\0" } do
      assert.matches("config.lua:1: .*no%-break space", check(t, text).stderr)
    end
  end)

  it("refuses a key that is not the certificate's", function(t)
    local tls = ("tls = { cert = %q, key = %q }"):format(
      certs.server().cert,
      certs.issue("other.example.org").key
    )
    local result = check(t, echo(tls))
    assert.equal(1, result.status)
    assert.matches("servers[2]", result.stderr, 1, true)
  end)

  it("warns of timeouts that were probably meant as seconds", function(t)
    local settings = "stop_timeout = 200, limits = { idle_timeout = 999, send_timeout = 1000 }"
    local result = check(t, top(settings))
    assert.equal(0, result.status)
    assert.equal(
      'tidewheel: config.lua: warning: limits.idle_timeout is only 999 ms (for seconds, write "999s")\n'
        .. 'tidewheel: config.lua: warning: stop_timeout is only 200 ms (for seconds, write "200s")\n',
      result.stderr
    )
  end)

  it("shows STARTTLS, and warns of a certificate only once it has expired", function(t)
    local function with(keys)
      return check(t, echo(("starttls = { cert = %q, key = %q }"):format(keys.cert, keys.key)))
    end
    local fresh, stale = with(certs.server()), with(certs.expired())
    assert.same({ 0, "", 0 }, { fresh.status, fresh.stderr, stale.status })
    assert.matches("unix:a (echo.lua, STARTTLS)", fresh.stdout, 1, true)
    assert.matches("warning: the certificate %S+ expired on %d+%-%d+%-%d+\n$", stale.stderr)
  end)

  for message, text in pairs {
    ["wokers is unknown (did you mean workers?)"] = top "wokers = 2",
    ['workers must be a whole number from 1 up to 1024 or "auto", not 0'] = top "workers = 0",
    ['or "auto", not 1025'] = top "workers = 1025",
    ['hang_timeout must be at least 100 ms; write its unit, as in "30s"'] = top "hang_timeout = '99ms'",
    ['start_timeout is 15, and a bare number is milliseconds: write "15s"'] = top "start_timeout = 15",
    ["runaway_warning must be at least 10 ms"] = top "runaway_warning = 0",
    ["runaway_timeout must be at least 10 ms"] = top "runaway_timeout = '9ms'",
    ["max_memory must be at least 1 MiB"] = top "max_memory = 512",
    ["idle_timeout belongs in limits"] = top 'idle_timeout = "3m"',
    ["servers[2]: idle_timeout belongs in limits"] = echo 'idle_timeout = "3m"',
    ["max_connections belongs at the top of the file"] = top "limits = { max_connections = 9 }",
    ["servers[2]: max_connections belongs at the top"] = echo "max_connections = 9",
    ["servers[2]: max_memory belongs at the top"] = echo 'limits = { max_memory = "1GiB" }',
    ["log_file: . is a directory"] = top 'log_file = "."',
    ['log_file must be a file or "stderr"'] = top 'log_file = "stdout"',
    ["control: echo.lua is a file"] = top 'control = "echo.lua"',
    ["returns a handler: name it as"] = protocols.ECHO_SOURCE,
    ["returns a handler: name it"] = 'return require("tidewheel.http").router()',
    ["servers[1] and metrics both listen on 127.0.0.1:9"] = top('metrics = "0.0.0.0:9"'):gsub(
      "1:0",
      "1:9"
    ),
    ["tls belongs in an entry of servers"] = top "tls = {}",
    ["limits.max_bdoy is unknown (did you mean max_body?)"] = top "limits = { max_bdoy = 1 }",
    ["there is no user named no-such-user"] = top 'user = "no-such-user"',
    ["pid_file: there is no folder gone/"] = top 'pid_file = "gone/pid"',
    ["access_log: there is no folder gone/"] = echo 'access_log = "gone/log"',
    ['metrics must be "host:port"'] = top 'metrics = "9100"',
    ["config.lua:1: tsl is not defined"] = "local tls = {}; " .. echo "tls = tsl",
    ["servers[2]: tsl is unknown (did you mean tls?)"] = echo "tsl = {}",
    ["servers[2]: [1] is unknown"] = echo '{ cert = "cert.pem" }',
    ["servers[2]: lisen is unknown (did you mean listen?)"] = second 'lisen = "a", protocol = "http"',
    ['protocol "HTTP" is unknown (did you mean "http"?)'] = second 'listen = "unix:a", protocol = "HTTP"',
    ["module 'chat' not found\n"] = second 'listen = "unix:a", protocol = "chat"',
    ['servers[2]: listen must be "host:port"'] = second 'listen = "8080", protocol = "echo.lua"',
    ["too long for a socket"] = second(
      ('listen = "unix:%s", protocol = "http"'):format(("x"):rep(200))
    ),
    ["servers must be a list"] = "return { servers = " .. ECHO .. " }",
    ["servers[1] and servers[2] both listen on unix:a"] = echo(""):gsub("127.0.0.1:0", "unix:a"),
  } do
    it("says: " .. message:gsub("\n", ""), function(t)
      local result = check(t, text)
      assert.same({ 1, "" }, { result.status, result.stdout })
      assert.matches("^tidewheel: config.lua: ", result.stderr)
      assert.matches(message, result.stderr, 1, true)
    end)
  end
end)
