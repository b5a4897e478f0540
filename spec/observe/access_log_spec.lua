local certs = require "spec.support.certs"
local files = require "spec.support.files"
local http = require "spec.support.http"
local it = require("spec.support.loop").wrap(it)
local json = require "tidewheel.json"
local nntp = require "spec.nntp.support"
local process = require "spec.support.process"
local support = require "spec.observe.support"
local wait = require "spec.support.wait"

local APP = [[
local http, tw = require "tidewheel.http", require "tidewheel"
local app = http.router()
app:get("/", function(req) req.user = req.query.as; return 200, {}, "hello" end)
app:get("/pieces", function() return 200, {}, ("abc"):gmatch "." end)
app:get("/file", function() return 200, {}, http.file("app.lua", 0, 10) end)
app:get("/slow", function(req)
  require("tidewheel.log").info "waiting"
  tw.await_sleep(tonumber(req.query.ms))
  return 204
end)
app:get("/bad", function() return 200, { name = "\n" }, "" end)
return app
]]

local WEB = '{ listen = "127.0.0.1:0", protocol = "http", app = "app.lua" }'

local function serve(t, settings, servers)
  local config = 'return { access_log = "access.log", %s servers = { %s } }'
  return t:server {
    ["config.lua"] = config:format(settings or "", servers or WEB),
    ["app.lua"] = APP,
  }
end

local function entries(server, count)
  local list = {}
  for i, line in ipairs(support.lines(server, "access.log", count)) do
    list[i] = assert(json.decode(line))
  end
  return list
end

local function outcomes(server, count)
  local list = entries(server, count)
  for i, entry in ipairs(list) do
    list[i] = ("%s %s %s"):format(entry.request, entry.status, entry.bytes)
  end
  return list
end

local JSON_ACCESS = WEB:gsub(" }", ', access_log_format = "json" }')

describe("the HTTP access log", function()
  it("is in the combined format, and then the seconds taken and the host", function(t)
    local server = serve(t)
    http.get(
      t:connect(server[1]),
      "/?as=a+b",
      "referer: http://example.org/",
      "USER-AGENT:\tspec/1"
    )
    local line = support.lines(server, "access.log", 1)[1]
    assert.equal(
      [[127.0.0.1 - a\x20b TIME "GET /?as=a+b HTTP/1.1" 200 5 "http://example.org/" "spec/1" TAKEN]],
      (
        line
          :gsub("%[%d%d/%u%l%l/%d+:%d%d:%d%d:%d%d %+0000%]", "TIME")
          :gsub("%d+%.%d%d%d host=example.org$", "TAKEN")
      )
    )
  end)

  it("names the host that a request was routed by, without its port", function(t)
    local server = serve(t, "", JSON_ACCESS)
    local client = t:connect(server[1])
    http.get(client, "http://a.test:81/?b://c")
    http.get(client, "/?b://c")
    http.exchange(client, "GET / HTTP/1.1\r\nHOST:\t[::1]:80\r\n\r\n")
    http.exchange(client, "GET / HTTP/1.0\r\n\r\n")
    local list = entries(server, 4)
    assert.same(
      { "a.test", "example.org", "[::1]" },
      { list[1].host, list[2].host, list[3].host, list[4].host }
    )
  end)

  it("has what was really answered, and the body's size", function(t)
    local server = serve(t, "", JSON_ACCESS)
    local client = t:connect(server[1])
    for _, target in ipairs { "/pieces", "/file", "/gone", "/bad", "/slow?ms=30" } do
      http.get(client, target)
    end
    client:write(http.head "HEAD /", "nonsense\r\n\r\n")
    server:expect_log "GET /bad"
    assert.same({
      "GET /pieces HTTP/1.1 200 3",
      "GET /file HTTP/1.1 200 10",
      "GET /gone HTTP/1.1 404 10",
      "GET /bad HTTP/1.1 500 22",
      "GET /slow?ms=30 HTTP/1.1 204 0",
      "HEAD / HTTP/1.1 200 0",
      "nil 400 12",
    }, outcomes(server, 7))
    assert.is_true(entries(server, 7)[5].ms >= 29)
  end)

  it("has HTTP/2 requests too, which the metrics also count", function(t)
    local config = [[return { access_log = "access.log", access_log_format = "json",
      metrics = "127.0.0.1:0", servers = { %s } }]]
    local pair = certs.server()
    local secure = WEB:gsub(" }", (", tls = { cert = %q, key = %q } }"):format(pair.cert, pair.key))
    local server = t:server(
      { ["config.lua"] = config:format(secure), ["app.lua"] = APP },
      { listeners = 2 }
    )
    process.curl(
      "--http2",
      "--cacert",
      certs.ca(),
      "-A",
      "spec",
      "https://" .. server[1].address .. "/pieces"
    )
    assert.same({ "GET /pieces HTTP/2.0 200 3" }, outcomes(server, 1))
    assert.equal("spec", entries(server, 1)[1].agent)
    assert.equal(1, support.scrape(server[2])["tidewheel_http_responses_total status=200"])
  end)

  it("has 499 for a client that left first", function(t)
    local server = serve(t, "", JSON_ACCESS)
    local client = t:connect(server[1])
    client:write(http.head "GET /slow?ms=1e9")
    server:expect_log "waiting"
    client:reset()
    assert.same({ "GET /slow?ms=1e9 HTTP/1.1 499 0" }, outcomes(server, 1))
  end)

  it("keeps a client's bytes inside their field", function(t)
    local server = serve(t)
    http.get(t:connect(server[1]), "/?as=%0a%1b", 'User-Agent: " \\\t\u{9b}\255é')
    local line = support.lines(server, "access.log", 1)[1]
    assert.matches([[ - \x0a\x1b []], line, 1, true)
    assert.matches([["-" "\x22 \x5c\x09\xc2\x9b\xffé" ]], line, 1, true)
  end)

  it("cuts a field at 8 KiB, however much its escapes take", function(t)
    local server = serve(t, "", JSON_ACCESS)
    local client = t:connect(server[1])
    for _, size in ipairs { 8192, 8193 } do
      http.get(client, "/", "User-Agent: " .. ("\255"):rep(size), "Referer: " .. ("="):rep(size))
    end
    for _, entry in ipairs(entries(server, 2)) do
      assert.same({ 4 * 8192, 8192 }, { #entry.agent, #entry.referer })
    end
  end)

  it("has no password, and nor has the error log", function(t)
    local server = serve(t, "", JSON_ACCESS)
    local target = "/bad?passenger=1&Password=hunter2&api_key=hunter2;x&b=2"
    http.get(
      t:connect(server[1]),
      "http://example.org" .. target,
      "Authorization: Basic hunter2",
      "Referer: https://me:hun@ter2@example.org/@me?token=hunter2"
    )
    local entry = entries(server, 1)[1]
    assert.equal(
      "GET http://example.org/bad?passenger=1&Password=*&api_key=*&b=2 HTTP/1.1",
      entry.request
    )
    assert.equal("https://*@example.org/@me?token=*", entry.referer)
    server:expect_log "Password=%*"
    assert.not_matches("ter2", server:log())
  end)

  it("is off for a server that says so", function(t)
    local server = serve(t, "", WEB .. "," .. WEB:gsub(" }", ", access_log = false }"))
    http.get(t:connect(server[2]), "/unlogged")
    http.get(t:connect(server[1]), "/logged")
    assert.matches("/logged", support.lines(server, "access.log", 1)[1])
  end)

  it("has each request of several workers once and whole, by the time they stop", function(t)
    local server = serve(t, "workers = 2,", JSON_ACCESS)
    for _ = 1, 6 do
      local client = t:connect(server[1])
      client:write(http.head("GET /"):rep(499), http.head("GET /", "Connection: close"))
      client:read_all()
      client:close()
    end
    server:stop()
    assert.equal(3000, #entries(server, 0))
  end)

  it("moves to a new file on USR1", function(t)
    local server = serve(t)
    local client, path = t:connect(server[1]), server.folder.path .. "/access.log"
    assert(os.rename(path, path .. ".1"))
    server.process:signal "USR1"
    wait.till("a line in the new file", function()
      http.get(client, "/")
      return select(2, pcall(files.read, path)):find "GET /"
    end)
  end)
end)

describe("the NNTP access log", function()
  it("has each command with its final answer, and no password", function(t)
    local store = t:folder().path .. "/news.db"
    process.output { process.TIDEWHEEL, "news", "create", store, "demo.one" }
    local server = serve(
      t,
      "",
      ([[{ listen = "127.0.0.1:0", protocol = "nntp", store = %q,
      access_log_format = "json", posting = true, cleartext_login = true,
      users = function(_, password) return password == "hunter2" end,
      peers = { upstream = { address = "127.0.0.0/8", groups = "demo.*" } } }]]):format(store)
    )
    local client, streamed = t:connect(server[1]), "TAKETHIS " .. nntp.id "s"
    client:write(
      "AUTHINFO USER keeper\r\nauthinfo pass hunter2\r\n\r\nhunter2\r\n",
      ("x"):rep(2000),
      "\r\n"
    )
    client:write(streamed, "\r\n", nntp.article "s", ".\r\nCHECK <new@example.org>\r\n")
    client:write("POST\r\n", nntp.article "p", ".\r\nLIST ACTIVE\r\nQUIT\r\n")
    local listed = client:read_all():match "\n215[^\n]*\n(.-\n)%.\r\n"
    assert.same({
      "AUTHINFO USER **** 381 0",
      "AUTHINFO PASS **** 281 0",
      "(unknown command) 500 0",
      "(unknown command) 501 0",
      streamed .. " 239 0",
      "CHECK <new@example.org> 238 0",
      "POST 240 0",
      "LIST ACTIVE 215 " .. #listed,
      "QUIT 205 0",
    }, outcomes(server, 9))
    assert.equal("keeper", entries(server, 9)[9].user)
  end)

  it("has a long answer that the client left in the middle of", function(t)
    local server = t:server {
      ["config.lua"] = [[
        require("tidewheel.nntp.commands").add {
          ENDLESS = function()
            return "200 Here", "", function() return ("x\r\n"):rep(1000) end
          end,
        }
        require("tidewheel.news").open("news.db", { create = true }):close()
        return { access_log = "access.log", access_log_format = "json",
          servers = { { listen = "127.0.0.1:0", protocol = "nntp", store = "news.db" } } }]],
    }
    local client = t:connect(server[1])
    client:write "ENDLESS\r\n"
    client:read(30000)
    client:reset()
    local entry = entries(server, 1)[1]
    assert.same({ "ENDLESS", 200, true }, { entry.request, entry.status, entry.bytes >= 27000 })
  end)
end)
