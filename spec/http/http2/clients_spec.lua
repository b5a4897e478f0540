-- HTTP/2 through real clients, and through reloads.
local bytes = require "spec.support.bytes"
local certs = require "spec.support.certs"
local daemon = require "spec.support.daemon"
local files = require "spec.support.files"
local h2 = require "spec.support.http2"
local http = require "tidewheel.http"
local loop = require "spec.support.loop"
local process = require "spec.support.process"
local tw = require "tidewheel"
local upstream = require "spec.support.upstream"
local wait = require "spec.support.wait"

local it, long = loop.wrap(it), loop.wrap(it, { long = true })

local PAGE = [[<!doctype html><body><script>
const post = (n) => fetch("/echo", { method: "POST", body: "x".repeat(n * 1000) })
  .then(async (reply) => (await reply.text()).length / 1000)
const broken = fetch("/broken").then((reply) => reply.text()).catch(() => "cut")
Promise.all([broken, ...Array.from({ length: 150 }, (_, n) => post(n))]).then(([end, ...sizes]) => {
  const protocol = performance.getEntriesByType("navigation")[0].nextHopProtocol
  document.body.textContent = [protocol, end, sizes.reduce((a, b) => a + b)].join(" ")
})
</script>]]

local app = http.router()
app:get("/", function() return 200, { ["content-type"] = "text/html" }, PAGE end)
app:post("/echo", function(req) return 200, { ["x-version"] = req.version }, req:body() end)
app:post("/ignore", function() return 200, {}, "ignored" end)
app:get("/broken", function()
  local calls = 0
  return 200,
    {},
    function()
      calls = calls + 1
      tw.await_sleep(5)
      return assert(calls == 1 and "part", "midway")
    end
end)

local function url_of(t, tls) return upstream.app(t, app, { tls = tls }) end

describe("a real client", function()
  it("curl has a body echoed, by ALPN and by prior knowledge", function(t)
    local body = bytes.noise(bytes.MiB)
    local data = "@" .. t:file(body)
    for url, option in pairs {
      [url_of(t, certs.server())] = "--insecure",
      [url_of(t)] = "--http2-prior-knowledge",
    } do
      local result = process.curl("-v", option, "--data-binary", data, url .. "/echo")
      assert.matches("< x%-version: 2%.0", result.stderr)
      bytes.assert_equal(body, result.stdout)
    end
  end)

  it("curl gets a reply that comes while it is still sending", function(t)
    local url, data = url_of(t, certs.server()), "@" .. t:file(bytes.noise(3 * bytes.MiB))
    for path, reply in pairs { ["/echo"] = "Content Too Large\n", ["/ignore"] = "ignored" } do
      local result = process.curl("--insecure", "--data-binary", data, url .. path)
      assert.same({ 0, reply }, { result.status, result.stdout })
    end
  end)

  it("curl sees that a reply was cut off", function(t)
    local result = process.curl("--insecure", url_of(t, certs.server()) .. "/broken")
    assert.equal(92, result.status) -- "stream error in the HTTP/2 framing layer"
    t:expect_log "midway"
  end)

  it("nghttp gets a large reply through a tiny window", function(t)
    local body = bytes.noise(300000)
    local command = { "nghttp", "-w", "7", "-b", "20", "-d", t:file(body), url_of(t) .. "/echo" }
    bytes.assert_equal(body, process.output(command))
  end)

  it("h2load has all its requests answered, with more streams than are allowed", function(t)
    local url = url_of(t, certs.server()) .. "/echo"
    local report = process.output { "h2load", "-n4000", "-c4", "-m150", "-d", t:file "body", url }
    assert.matches("Application protocol: h2.* 4000 2xx.*%(16000%) data", report)
  end)

  it("Chromium posts 150 bodies at once, and sees that a reply was cut off", function(t)
    local page = process.chromium(url_of(t, certs.server()), "--ignore-certificate-errors")
    assert.matches("h2 cut 11175", page)
    t:expect_log "midway"
  end)
end)

describe("an app's helpers", function()
  local function curl(t, handler, path, ...)
    local listener = t:own(http.listen("127.0.0.1:0", handler))
    return process.curl("--http2-prior-knowledge", "http://" .. listener.address .. path, ...).stdout
  end

  it("serve a file, a range of it, and a compressed reply", function(t)
    local text = ("a line of text\n"):rep(50000)
    local static = http.static(t:folder({ ["a.txt"] = text }).path)
    bytes.assert_equal(text, curl(t, static, "/a.txt"))
    assert.equal("line", curl(t, static, "/a.txt", "--range", "2-5"))
    local inflated = curl(t, http.gzip(static), "/a.txt", "--compressed", "-w", "%{size_download}")
    bytes.assert_equal(text, inflated:sub(1, #text))
    assert.is_true(tonumber(inflated:sub(#text + 1)) < #text / 10)
  end)

  it("take a form", function(t)
    local function greet(req) return 200, {}, "hello " .. req:form().name end
    assert.equal("hello moon", curl(t, greet, "/", "--form", "name=moon"))
  end)

  it("send events, until the stream is reset", function(t)
    local ended
    local client = h2.serve(t, function()
      return http.events(function(send)
        local _note <close> = loop.on_exit(function() ended = true end)
        send "tide"
        tw.await_sleep(60000)
      end)
    end)
    local stream = client:start "GET /"
    client:await(function() return table.concat(stream.pieces):find "data: tide\n\n" end)
    client:send(h2.reset(stream.id))
    wait.till("the producer to end", function() return ended end)
  end)
end)

describe("the access log", function()
  it("has what was answered, refused and given up", function(t)
    local server = daemon.start(t, "access_log = 'access.log',", {
      ["app.lua"] = daemon.app("one", [[app:get("/never", function() tw.await_sleep(600000) end)]]),
    })
    local client = h2.client(t:connect(server[1]))
    local never = client:start "GET /never"
    client:get "/"
    client:get "/%00"
    client:send(h2.reset(never.id))
    local lines = '"GET / HTTP/2.0" 200 3 .* 400 .*"GET /never HTTP/2.0" 499'
    wait.till("three lines", function() return files.read(server:path "access.log"):find(lines) end)
  end)
end)

describe("a reload", function()
  local MORE = [[
app:get("/slow", function() tw.await_sleep(5) return 200, {}, "slow" end)
app:get("/never", function() tw.await_sleep(600000) end)
app:post("/echo", function(req) return 200, {}, req:body() end)
]]

  local function start(t, top)
    return daemon.start(t, top, { ["app.lua"] = daemon.app("one", MORE) })
  end

  it("warns, takes what was on its way, finishes it, and only then closes", function(t)
    local server = start(t)
    local client = h2.client(t:connect(server[1]), 2)
    local unread, unsent = client:start "GET /", client:open "POST /echo"
    client:sync()
    server.process:signal "HUP"
    client:await(function() return client.goaways[1] end)
    local late = client:start "GET /"
    client:await(function() return client.goaways[2] end)
    assert.same({ (1 << 31) - 1, late.id }, { client.goaways[1].last, client.goaways[2].last })

    client:upload(unsent, "up", true)
    assert.equal("up", client:response(unsent).body)
    tw.await_sleep(1500) -- an idle connection would have been closed by now
    client:send(h2.window(unread.id, 10), h2.window(late.id, 10))
    assert.same({ "one", "one" }, { client:response(unread).body, client:response(late).body })
    assert.equal("NO_ERROR", client:ending())
  end)

  it("cuts a straggler off at the deadline", function(t)
    local server = start(t, "drain_timeout = 200,")
    local client = h2.client(t:connect(server[1]))
    local stream = client:start "GET /never"
    client:sync()
    server:reload()
    assert.same({ "NO_ERROR" }, { client:ending(), stream.ended })
    server:expect_log "cutting off"
  end)

  long("loses no request of clients under load, a hundred times over", function(t)
    local server, reloading, goaways = start(t), true, 0
    ---Keeps eight requests going until it is told to go away.
    local function use_connection()
      local client, streams = h2.client(t:connect(server[1])), {}
      repeat
        while #streams < 8 and reloading and not client.goaways[1] do
          table.insert(streams, client:start "GET /slow")
        end
        if streams[1] then assert.equal("slow", client:response(table.remove(streams, 1)).body) end
      until not streams[1]
      goaways = goaways + (client.goaways[1] and 1 or 0)
      client:close()
    end
    tw.nursery(function(nursery)
      for _ = 1, 4 do
        nursery:spawn(function()
          while reloading do
            use_connection()
          end
        end)
      end
      for _ = 1, 100 do
        server:reload()
      end
      reloading = false
    end)
    assert.is_true(goaways >= 100)
  end)
end)
