local bytes = require "spec.support.bytes"
local certs = require "spec.support.certs"
local files = require "spec.support.files"
local http = require "spec.support.http"
local loop = require "spec.support.loop"
local process = require "spec.support.process"
local protocols = require "spec.support.protocols"

local it = loop.wrap(it)

local APP = [[
local app = require("tidewheel.http").router()
app:get("/", function() return 200, {}, require "lib.greeting" end)
app:get("/fail", function() error "app failed" end)
return app
]]

local ECHO = [[{ listen = "127.0.0.1:0", protocol = "echo.lua" }]]
local WEB = [[{ listen = "127.0.0.1:0", protocol = "http", app = "app.lua" }]]

local function config(servers, top)
  return ("return {\n%s\nservers = {\n%s\n} }\n"):format(top or "", servers)
end

local SECURE_WEB = [[{ listen = "127.0.0.1:0", protocol = "http", app = "app.lua",
  tls = { cert = "keys/cert.pem", key = "keys/key.pem" } }]]

local function site(text, more)
  local contents, pair = more or {}, certs.server()
  contents["config.lua"], contents["app.lua"] = text, APP
  contents["echo.lua"], contents["lib/greeting.lua"] = protocols.ECHO_SOURCE, "return 'hello'"
  contents["keys/cert.pem"], contents["keys/key.pem"] = files.read(pair.cert), files.read(pair.key)
  return contents
end

local function fetch_securely(listener)
  return process.curl("--cacert", certs.ca(), "https://" .. listener.address).stdout
end

describe("tidewheel serve", function()
  it("serves every listener, with paths and modules relative to the file", function(t)
    local module = [[{ listen = "unix:echo.sock", protocol = "echo" }]]
    local server = t:server(site(config(table.concat({ ECHO, WEB, SECURE_WEB, module }, ","))))
    assert.equal("line", t:connect(server[1]):ask "line")
    assert.equal("hello", process.curl("http://" .. server[2].address).stdout)
    assert.equal("hello", fetch_securely(server[3]))
    local address = "unix:" .. server.folder.path .. "/echo.sock"
    assert.equal("line", t:connect({ address = address }):ask "line")
  end)

  it("reads files saved with a BOM and CRLF, keys included", function(t)
    local contents = site(config(SECURE_WEB))
    for name, text in pairs(contents) do
      contents[name] = "\u{FEFF}" .. text:gsub("\n", "\r\n")
    end
    assert.equal("hello", fetch_securely(t:server(contents)[1]))
  end)

  it("applies limits from the top of the file, unless a server has its own", function(t)
    local roomy =
      [[{ listen = "127.0.0.1:0", protocol = "echo.lua", limits = { max_line = "2KiB" } }]]
    local server = t:server(
      site(config(ECHO .. "," .. roomy, [[limits = { max_line = "1KiB", idle_timeout = "30s" },]]))
    )
    local line = ("x"):rep(1500)
    assert.is_nil(t:connect(server[1]):ask(line))
    assert.equal(line, t:connect(server[2]):ask(line))
  end)

  for _, signal in ipairs { "TERM", "INT" } do
    it("exits with 0 on " .. signal .. ", though a client is connected", function(t)
      local server = t:server(site(config(ECHO)))
      local client = t:connect(server[1])
      assert.equal("line", client:ask "line")
      server:stop(signal)
      assert.equal("", client:read_all())
    end)
  end

  it("logs a handler's failure with its place, and goes on", function(t)
    local server = t:server(site(config(WEB)))
    assert.equal(500, http.get(t:connect(server[1]), "/fail").status)
    assert.equal("hello", http.get(t:connect(server[1]), "/").body)
    assert.matches("logged an error", loop.raised(server.check_log, server))
    server:expect_log "app.lua:3: app failed"
  end)

  it("outlives clients that leave during a write or a sendfile", function(t)
    local server = t:server(site(config [[{ listen = "127.0.0.1:0", protocol = "send.lua" }]], {
      big = bytes.noise(bytes.STALL),
      ["send.lua"] = [[return function(conn)
        if conn:read_line() == "file" then return conn:write_file "big" end
        conn:write(("x"):rep(8 << 20))
      end]],
    }))
    for _, request in ipairs { "file\n", "text\n" } do
      for _, size in ipairs { 0, 1, 100000 } do
        local client = t:connect(server[1])
        client:write(request)
        client:shutdown()
        client:read(size)
        client:close()
      end
    end
    local last = t:connect(server[1])
    last:write "file\n"
    assert.equal(bytes.STALL, #last:read_all())
  end)
end)

describe("a mistake in the configuration", function()
  local function server_with(fields)
    return config(("{ listen = '127.0.0.1:0', %s }"):format(fields))
  end

  local function assert_refused(t, text, ...)
    local folder = t:folder(site(text, { ["broken.lua"] = "\nreturn +", ["empty.lua"] = "" }))
    local result = process.tidewheel { cwd = folder.path, "serve", "config.lua" }
    assert.equal(1, result.status)
    assert.not_matches("traceback", result.stderr)
    for _, part in ipairs { ... } do
      assert.matches(part, result.stderr, 1, true)
    end
  end

  for name, case in pairs {
    ["a syntax error"] = { "return {\nservers = = }", "config.lua:2:" },
    ["no return"] = { "local servers = {}", "config.lua", "return" },
    ["no servers"] = { "return {}", "config.lua", "servers" },
    ["a misspelt key"] = { config(ECHO, "log_levl = 'info',"), "config.lua", "log_levl" },
    ["a bad log level"] = { config(ECHO, "log_level = 'loud',"), "config.lua", "log_level" },
    ["a bad size"] = { config(ECHO, "max_total_spool = 'lots',"), "max_total_spool", "lots" },
    ["a missing spool folder"] = { config(ECHO, "spool_dir = 'nowhere',"), "nowhere" },
    ["no address"] = { config "{ protocol = 'echo.lua' }", "config.lua", "listen" },
    ["a bad address"] = {
      config "{ listen = '127.0.0.1:99999', protocol = 'echo.lua' }",
      "127.0.0.1:99999",
    },
    ["no protocol"] = { server_with "", "config.lua", "protocol" },
    ["an unknown protocol"] = { server_with "protocol = 'htpp'", "htpp" },
    ["a missing handler"] = { server_with "protocol = 'gone.lua'", "gone.lua" },
    ["a broken handler"] = { server_with "protocol = 'broken.lua'", "broken.lua:2:" },
    ["an empty handler"] = {
      server_with "protocol = 'empty.lua'",
      "empty.lua",
      "return",
    },
    ["HTTP with no app"] = { server_with "protocol = 'http'", "app" },
    ["a misspelt tls"] = { server_with "protocol = 'http', app = 'app.lua', tsl = {}", "tsl" },
    ["a missing certificate"] = {
      server_with "protocol = 'echo.lua', tls = { cert = 'gone.pem', key = 'gone.pem' }",
      "gone.pem",
    },
    ["a bad limit"] = {
      server_with "protocol = 'echo.lua', limits = { idle_timeout = '5 parsecs' }",
      "idle_timeout",
      "5 parsecs",
    },
  } do
    it(
      "is named, with no traceback: " .. name,
      function(t) assert_refused(t, table.unpack(case)) end
    )
  end

  it("is named when a port is taken", function(t)
    local address = t:listen(protocols.Echo).address
    assert_refused(t, config(ECHO .. "," .. ECHO:gsub("127.0.0.1:0", address)), address, "in use")
  end)

  it("is named when the file is missing", function(t)
    local result = process.tidewheel { "serve", t:folder().path .. "/absent.lua" }
    assert.equal(1, result.status)
    assert.matches("absent.lua", result.stderr)
  end)
end)
