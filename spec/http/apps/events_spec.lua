local client_of = require "spec.support.http"
local http = require "tidewheel.http"
local loop = require "spec.support.loop"
local process = require "spec.support.process"
local tw = require "tidewheel"

local it = loop.wrap(it)

local function serve(t, produce, options)
  return client_of.serve(t, function() return http.events(produce, options) end)
end

local function open(client)
  client:write(client_of.head "GET /")
  return client_of.read_head(client)
end

describe("server-sent events", function()
  it("reach Chromium's EventSource with their text intact", function(t)
    local page = [[<body><script>
      const source = new EventSource("/events"), seen = []
      source.onmessage = (e) => seen.push(e.data)
      source.addEventListener("last", (e) => {
        source.close()
        document.body.append("=" + JSON.stringify([...seen, e.data, e.lastEventId]))
      })
    </script>]]
    local app = http.router():get("/", function() return http.html(page) end)
    app:get("/events", function()
      return http.events(function(send)
        send " a\r\nb\revent: last\n\n"
        send ""
        send({ 1 }, "last", 7)
      end)
    end)
    local _, listener = client_of.serve(t, http.gzip(app))
    local expected = [==[=[" a\nb\nevent: last\n\n","","[1]","7"]]==]
    assert.matches(expected, process.chromium("http://" .. listener.address), 1, true)
  end)

  it("have a heartbeat, by which the producer of a client that left is cancelled", function(t)
    local ended = tw.event()
    local client = serve(t, function()
      local _end <close> = loop.on_exit(function() ended:send() end)
      tw.await_sleep(1e9)
    end, { heartbeat = "5ms", retry = "2s" })
    assert.equal("text/event-stream", open(client).headers["content-type"])
    assert.equal("d\r\nretry: 2000\n\n\r\n3\r\n:\n\n\r\n", client:read(26))
    client:close()
    ended:wait()
  end)

  it("hold the producer back while the client does not read", function(t)
    local sent = 0
    open((serve(t, function(send)
      while true do
        send(("x"):rep(16384))
        sent = sent + 1
      end
    end)))
    repeat
      local before = sent
      tw.await_sleep(50)
    until sent == before
    assert.is_true(sent < 2000)
    assert.equal(0, tw.stats().spool_bytes)
  end)

  it("are cut off by the producer's error, such as a name with a line break", function(t)
    local _, listener = serve(t, function(send) send("x", "a\ndata: forged") end)
    local result = process.curl(listener.address)
    assert.same({ 18, "" }, { result.status, result.stdout })
    t:expect_log "event name must be one line"
  end)

  it("end cleanly when the server stops", function(t)
    local server = t:server {
      ["config.lua"] = [[return { stop_timeout = "1h", servers = { {
        listen = "127.0.0.1:0", protocol = "http", app = function()
          local tw, http = require "tidewheel", require "tidewheel.http"
          return http.events(function() tw.await_sleep(1e9) end)
        end } } }]],
    }
    local client = t:connect(server[1])
    open(client)
    server:stop()
    assert.equal("0\r\n\r\n", client:read_all())
  end)
end)
