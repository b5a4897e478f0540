-- A FIN comes both from a client that has left and from one that still waits for its reply.
local daemon = require "spec.support.daemon"
local certs = require "spec.support.certs"
local files = require "spec.support.files"
local http = require "tidewheel.http"
local loop = require "spec.support.loop"
local side = require "spec.support.http"
local tw = require "tidewheel"
local upstream = require "spec.support.upstream"
local wait = require "spec.support.wait"

local it = loop.wrap(it)

local CHUNKED = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
local EVENTS = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n"
local OLD = "GET / HTTP/1.0\r\n\r\n"

---Runs the cases side by side, since each spends its time waiting for a probe.
local function together(cases)
  local fibers = {}
  for name, case in pairs(cases) do
    fibers[name] = tw.fiber(pcall, case)
  end
  for name, fiber in pairs(fibers) do
    local ok, problem = fiber:await()
    assert(ok, name .. ": " .. tostring(problem))
  end
end

---Reads up to `text`. A close with input unread would be a reset, which needs no probe.
local function read_past(client, text)
  local got = ""
  while not got:find(text, 1, true) do
    got = got .. assert(client:read_some())
  end
end

for name, tls in pairs { ["in clear"] = false, ["over TLS"] = true } do
  local options = { tls = tls and certs.server() or nil }

  ---A client that has read all that TLS sends after the handshake.
  local function serve(t, app)
    local client = side.serve(t, function(req)
      if req.path == "/first" then return 204 end
      return app(req)
    end, options)
    side.get(client, "/first")
    return client
  end

  it("ends the quiet work of a client that has left, " .. name, function(t)
    local function proxied(start, request)
      local asked, ended = tw.future(), tw.future()
      local url = upstream.scripted(t, {
        function(conn)
          conn:defer(function() ended:resolve() end)
          conn:write(start)
          asked:resolve()
          conn:read_some()
        end,
      })
      local client = serve(t, http.proxy(url))
      client:write(request or side.head "GET /")
      asked:await()
      if start ~= "" then read_past(client, "first\r\n") end
      client:close()
      ended:await()
    end

    local function events(request, wrap, start)
      local ended = tw.future()
      local function app()
        return http.events(function(send)
          local _end <close> = loop.on_exit(function() ended:resolve() end)
          send "first"
          tw.await_sleep(math.huge)
        end, { heartbeat = false })
      end
      local client = serve(t, wrap and wrap(app) or app)
      client:write(request)
      read_past(client, start or "first\n\n")
      client:close()
      ended:await()
    end

    local function command(output)
      local path = t:file ""
      local argv = { "sh", "-c", 'echo $$ >"$0"; printf "$1"; exec sleep 100', path, output }
      local client = serve(t, function() return 200, {}, http.command(argv) end)
      client:write(side.head "GET /")
      local pid = wait.till("the child", function() return tonumber(files.read(path)) end)
      if output ~= "" then read_past(client, "first\r\n") end
      client:close()
      daemon.await_exit(pid)
    end

    together {
      ["a long poll"] = function() proxied "" end,
      ["a proxied stream"] = function() proxied(CHUNKED .. "5\r\nfirst\r\n") end,
      ["proxied events for HTTP/1.0"] = function() proxied(EVENTS .. ":first\r\n", OLD) end,
      ["events"] = function() events(side.head "GET /") end,
      ["events for HTTP/1.0"] = function() events(OLD) end,
      ["a silent child"] = function() command "" end,
      ["a child that has spoken"] = function() command "first" end,
    }
  end)

  it("answers a client that has only half-closed, " .. name, function(t)
    ---The app is given a function that waits until the client has had a probe.
    local function ask(request, app, before_probe)
      local probed = tw.future()
      local listener = t:own(http.listen("127.0.0.1:0", function(req)
        return app(req, function() probed:await() end)
      end, options))
      local client =
        t:own(tw.connect(listener.address, { tls = tls and { ca = certs.ca() } or nil }))
      client:write(request)
      client:shutdown()
      if before_probe then before_probe(client) end
      assert(client:peek())
      probed:resolve()
      return client
    end

    local function long_poll(req, await_probe)
      local _for_the_client <close> = http.dispensable()
      await_probe()
      return 200, {}, req.path .. req:body()
    end

    local function two_pieces(_, await_probe)
      local function produce()
        coroutine.yield "first"
        await_probe()
        coroutine.yield "last"
      end
      return 200, {}, coroutine.wrap(produce)
    end

    local function first_piece(client) read_past(client, "first\r\n") end

    together {
      ["pipelined requests"] = function()
        local client = ask(side.head "GET /a" .. side.head "GET /b", long_poll)
        assert.same({ "/a", "/b" }, { side.read(client).body, side.read(client).body })
        assert.equal("eof", loop.code(client:read_some()))
      end,
      ["an interim reply"] = function()
        local client = ask(side.post("/a", "body", "Expect: 100-continue"), long_poll)
        assert.same({ 100, "/abody" }, { side.read(client).status, side.read(client).body })
      end,
      ["chunks"] = function()
        local client = ask(side.head "GET /", two_pieces, first_piece)
        assert.matches("^0+4$", client:read_line())
        assert.equal("last\r\n0\r\n\r\n", client:read(11))
        assert.equal("eof", loop.code(client:read_some()))
      end,
    }
  end)
end

it("resets a reply that fails after a probe, whose zero could pass for its end", function(t)
  local probed, pieces = tw.future(), 0
  local _, listener = side.serve(t, function()
    return 200,
      {},
      function()
        pieces = pieces + 1
        if pieces == 1 then return "first" end
        probed:await()
        error "no more"
      end
  end)
  local client = t:own(tw.connect(listener.address))
  client:write(side.head "GET /")
  client:shutdown()
  repeat
  until client:read_line() == "first"
  assert.equal("0", client:read(1))
  probed:resolve()
  assert.equal("reset", loop.code(client:read(100)))
  t:expect_log "no more"
end)

it("lets any other handler finish, though its client has left", function(t)
  local began, other_ended, finished = tw.future(), tw.future(), tw.future()
  local client, listener = side.serve(t, function(req)
    if req.method == "GET" then
      local _end <close> = loop.on_exit(function() other_ended:resolve() end)
      local _for_the_client <close> = http.dispensable()
      tw.await_sleep(math.huge)
    end
    do
      local _for_the_client <close> = http.dispensable()
    end
    began:resolve()
    other_ended:await() -- by then this one would have had its probe
    finished:resolve()
    return 204
  end)
  client:write(side.post("/", "order"))
  began:await()
  client:close()
  local later = t:connect(listener)
  later:write(side.head "GET /")
  later:close()
  finished:await()
end)
