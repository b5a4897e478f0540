--- No field of a user's changes what the framework does.
local Connection = require "tidewheel.internal.net.connection"
local daemon = require "spec.support.daemon"
local fields = require "spec.support.fields"
local files = require "spec.support.files"
local frames = require "spec.support.websocket"
local http = require "tidewheel.http"
local loop = require "spec.support.loop"
local protocols = require "spec.support.protocols"
local side = require "spec.support.http"
local tw = require "tidewheel"
local websocket = require "tidewheel.websocket"
local zlib = require "zlib"

local it = loop.wrap(it)

local CLASS_MEMBERS = [[protocol_name configure while_listening init event_step on_drain goodbye
  on_half_close schema patient]]

--- What a middleware assigns in order to change the request that the apps within it see.
local REWRITABLE = "method path target headers query host peer scheme rest max_body"

for kind, value in pairs { ["a value that raises"] = fields.POISON, ["false"] = false } do
  ---Assigns every name, and returns the object's methods as they were.
  local function spoil(object, spared)
    local class = getmetatable(object)
    assert.same({}, fields.assign(object, value, spared))
    return class
  end

  describe(("with %s in every field,"):format(kind), function()
    it("a connection is stepped, reads, writes, changes its protocol and ends", function(t)
      local ended = tw.future()
      local function last(conn)
        spoil(conn)
        Connection.write(conn, Connection.lines(conn)(), "\r\n")
      end
      local Second = protocols.class {
        init = function(self) Connection.write(self, "second\r\n") end,
        event_step = function(self)
          local pieces = { Connection.read_block(self, 10) or "too long\r\n" }
          Connection.write_steps(self, function() return table.remove(pieces) end)
          Connection.become(self, last)
        end,
      }
      local client = t:serve(protocols.class {
        configure = function(class) spoil(class, CLASS_MEMBERS) end,
        init = function(self)
          spoil(self)
          Connection.defer(self, function() ended:resolve(true) end)
        end,
        event_step = function(self) Connection.become(self, Connection.read_line(self) and Second) end,
      })
      assert.equal("second", client:ask "next")
      assert.equal("too long", client:ask "over ten bytes\r\n.")
      assert.equal("last", client:ask "last")
      assert.equal("", client:read_all())
      assert.is_true(ended:await())
    end)

    it("a connection starts TLS in its own part", function(t)
      local certs = require "spec.support.certs"
      local client = t:serve(function(conn)
        spoil(conn)
        Connection.write(conn, "go\r\n")
        assert(Connection.start_tls(conn, certs.server()))
        Connection.write(conn, "secret\r\n")
      end)
      assert.equal("go", client:read_line())
      assert(client:start_tls())
      assert.equal("secret", client:read_line())
    end)

    it("a listener removes its own socket, and no other file", function(t)
      local folder = t:folder { kept = "data" }
      local listener = assert(tw.listen(("unix:%s/socket"):format(folder.path), protocols.Echo))
      local class = spoil(listener)
      listener.path = folder.path .. "/kept"
      class.close(listener)
      assert.is_false(daemon.exists(folder.path .. "/socket"))
      assert.equal("data", files.read(folder.path .. "/kept"))
    end)

    it("a watch, a signal, a datagram socket and a child are stepped", function(t)
      local events = tw.channel(4)
      local function report(self, event)
        getmetatable(self).close(self)
        events:put(event)
      end
      local Handler = { init = tw.pace, event_step = report }

      local far, near = t:peers()
      spoil(tw.watch(near, Handler))
      far:write "x"
      assert.equal("r", events:get())

      spoil(tw.signal("USR1", Handler))
      tw.execute { "sh", "-c", "kill -USR1 $PPID" }
      assert.equal("USR1", events:get())

      local socket = assert(tw.udp("127.0.0.1:0", Handler))
      local port = socket.port
      assert(spoil(socket).send(socket, "datagram", "localhost:" .. port))
      assert.equal("datagram", events:get())

      local child = assert(tw.child({ "cat" }, { stdin = "pipe", handler = Handler }))
      local stdin = child.stdin
      spoil(child)
      spoil(stdin).close(stdin)
      assert.same({ ok = true, code = 0 }, events:get())
    end)

    local function spoiling(app, spared)
      return function(req)
        local conn = req.conn
        for _, name in ipairs(fields.assign(conn, value)) do
          assert.is_function(getmetatable(conn)[name])
        end
        spoil(req, spared)
        return app(req)
      end
    end
    local request = require "tidewheel.http.server.request"

    side.both_versions(it)("a request is read, answered and logged", function(t)
      local function app(req)
        local body = request.body(req)
        return 200, {}, body ~= "fail" and body or error "on purpose"
      end
      local client = side.serve(t, spoiling(app, "max_body"))
      assert.equal("one", side.exchange(client, side.post("/", "one")).body)
      assert.equal(500, side.exchange(client, side.post("/fails", "fail")).status)
      t:expect_log "POST /fails.*on purpose"
      assert.equal(200, side.get(client, "/").status)
    end)

    side.both_versions(it)("a request passes through every built-in app #optional", function(t)
      local function echo(req) return 200, {}, req:body() end
      local upstream = t:own(http.listen("127.0.0.1:0", echo))
      local text = ("tide "):rep(1000)
      local app = http.router()
      app:get("/files/*", http.gzip(http.static(t:folder({ ["a b.txt"] = text }).path)))
      app:post("/proxy", http.proxy("http://" .. upstream.address))
      app:post("/form", http.gunzip(function(req) return 200, {}, request.form(req).a end))
      local client = side.serve(t, spoiling(http.hosts { ["example.org"] = app }, REWRITABLE))

      local packed = side.get(client, "/files/a%20b.txt", "Accept-Encoding: gzip").body
      assert.equal(text, (zlib.inflate()(packed)))
      assert.equal("tide", side.get(client, "/files/a%20b.txt", "Range: bytes=0-3").body)
      assert.equal("passed", side.exchange(client, side.post("/proxy", "passed")).body)
      local form = zlib.deflate(9, 31)("a=1", "finish")
      local TYPE = "Content-Type: application/x-www-form-urlencoded"
      local post = side.post("/form", form, TYPE, "Content-Encoding: gzip")
      assert.equal("1", side.exchange(client, post).body)
    end)

    it("a WebSocket works at both ends, and through the proxy", function(t)
      local function echo(ws)
        local class = spoil(ws)
        for data in class.messages(ws) do
          class.send(ws, data)
        end
      end
      local server = t:own(http.listen("127.0.0.1:0", spoiling(http.websocket(echo), REWRITABLE)))
      local proxy = spoiling(http.proxy("http://" .. server.address), REWRITABLE)
      for _, listener in ipairs { server, t:own(http.listen("127.0.0.1:0", proxy)) } do
        local ws = assert(websocket.connect("ws://" .. listener.address))
        local class = spoil(ws)
        assert.equal(1, websocket.broadcast({ ws }, "ahoy"))
        assert.equal("ahoy", class.receive(ws))
        class.close(ws, 4000)
        assert.equal("closed", loop.code(class.receive(ws)))
        assert.equal(4000, ws.close_code)
      end
    end)

    it("a client's response is read", function(t)
      local server =
        t:own(http.listen("127.0.0.1:0", function() return 200, { a = "b" }, "body" end))
      local get = require("tidewheel.http.client").get
      local response <close> = assert(get("http://" .. server.address, { stream = true }))
      local header = response.header
      spoil(response)
      assert.same({ "b", "body" }, { header(response, "a"), response() })
    end)
  end)
end

describe("a connection that is shared with a built-in protocol", function()
  it("refuses a field that would hide a method", function(t)
    local client = side.serve(t, function(req)
      return 200, {}, loop.raised(function() req.conn.write = true end)
    end)
    assert.matches("'write' is a method of this connection", side.get(client, "/").body)
  end)
end)

describe("a reload", function()
  local SPOIL = ([[
    local function spoil(object)
      for name in (%q):gmatch "%%S+" do
        pcall(function() object[name] = "mine" end)
      end
    end
  ]]):format(table.concat(fields.names(), " "))

  it("lets clients finish and takes leave of them, whatever their fields hold", function(t)
    local server = daemon.start(t, "workers = 1,", {
      ["echo.lua"] = SPOIL .. [[
        local Echo = require("tidewheel").protocol "echo"
        local read_line, write, close = Echo.read_line, Echo.write, Echo.close
        function Echo:event_step()
          spoil(self)
          local line = read_line(self)
          if not line then return close(self) end
          write(self, line, "\r\n")
        end
        function Echo:on_drain() write(self, "draining\r\n") end
        function Echo:goodbye() write(self, "goodbye\r\n") end
        return Echo
      ]],
      ["app.lua"] = SPOIL .. [[
        local upgrade = require("tidewheel.http").websocket(function(ws)
          local receive = ws.receive
          spoil(ws)
          receive(ws)
        end)
        return function(req)
          spoil(req.conn)
          if req.path == "/ws" then return upgrade(req) end
          return 200, {}, req:body()
        end
      ]],
    })
    local echo, web = t:connect(server[2]), t:connect(server[1])
    local ws = frames.open(t:connect(server[1]), "/ws")
    assert.equal("hello", echo:ask "hello")
    web:write(side.head("POST /", "Content-Length: 4", "Expect: 100-continue"))
    assert.equal(100, side.read_head(web).status)

    server:reload()
    assert.equal("draining", echo:read_line())
    assert.equal(1001, (frames.read_close(ws)))
    assert.equal("late", side.exchange(web, "late").body)
    assert.equal("goodbye\r\n", echo:read_all())
  end)
end)
