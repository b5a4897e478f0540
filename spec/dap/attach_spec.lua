local daemon = require "spec.support.daemon"
local dap = require "spec.dap.support"
local http2 = require "spec.support.http2"
local it = require("spec.support.loop").wrap(it)
local process = require "spec.support.process"
local repl = require "spec.repl.support"
local wait = require "spec.support.wait"
local websocket = require "spec.support.websocket"

---A client of the shop whose request for 21 has stopped at `line`.
local function stopped_at(t, line)
  local server = repl.shop(t)
  local editor, client = dap.attach(t, server), t:connect(server[3])
  editor:break_at(server:path "shop.lua", line)
  client:write "21\n"
  return editor, editor:stop(), client, server
end

describe("an editor that has attached", function()
  it("stops one connection, named by protocol and peer, while others are served", function(t)
    local editor, stop, client, server = stopped_at(t, 5)
    assert.same({ "breakpoint", false }, { stop.reason, stop.allThreadsStopped })
    assert.same({ "double", 5 }, { stop.frame.name, stop.frame.line })
    assert.equal(server:path "shop.lua", stop.frame.source.path)
    assert.equal("8", t:connect(server[3]):ask "4")
    local names = {}
    for _, thread in ipairs(editor:ask("threads").threads) do
      names[thread.id] = thread.name
    end
    assert.equal("shop 127.0.0.1:" .. select(2, client.socket:getsockname()), names[stop.threadId])
    editor:ask("continue", { threadId = stop.threadId })
    assert.equal("42", client:read_line())
  end)

  it("steps in, over and out, and hears when the fiber has ended", function(t)
    local editor, stop, client = stopped_at(t, 12)
    for _, step in ipairs { { "stepIn", 5 }, { "next", 6 }, { "stepOut", 13 }, { "next", 14 } } do
      stop = editor:step(step[1], stop)
      assert.same({ "step", step[2] }, { stop.reason, stop.frame.line })
    end
    editor:ask("next", { threadId = stop.threadId })
    assert.same({ reason = "exited", threadId = stop.threadId }, editor:event "thread")
    assert.equal("42", client:read_line())
  end)

  it("reads and changes locals, upvalues and a connection's fields", function(t)
    local editor, stop, client = stopped_at(t, 5)
    local scopes = editor:scopes(stop.frame)
    local function assign(holder, name, value)
      local arguments =
        { variablesReference = holder.variablesReference, name = name, value = value }
      return editor:ask("setVariable", arguments).value
    end
    assert.equal("21", editor:parts(scopes.Locals).amount.value)
    assert.equal("22", assign(scopes.Locals, "amount", "amount + 1"))
    assert.equal("3", assign(scopes.Upvalues, "RATE", "3"))
    editor:evaluate("self.basket = { 'ebb', kind = { 1 } }", stop.frames[2])
    local basket = editor:parts(scopes.Connection).basket
    assert.equal('"ebb"', editor:parts(basket)["[1]"].value)
    assign(basket, "[1]", "'flood'")
    assert.equal('"flood"', editor:evaluate("self.basket[1]", stop.frames[2]).result)
    assert.equal('"shop"', editor:parts(editor:parts(scopes.Connection)["(state)"]).protocol.value)
    editor:ask("continue", { threadId = stop.threadId })
    assert.equal("66", client:read_line())
    assert.is_false(editor:try("scopes", { frameId = stop.frame.id }).success)
  end)

  it("gets a long list in parts", function(t)
    local editor = dap.attach(t, repl.shop(t))
    local list = editor:evaluate "local l = { n = 1 } for i = 1, 5000 do l[i] = -i end return l"
    assert.equal(5000, list.indexedVariables)
    local page = editor:parts(list, { filter = "indexed", start = 4000, count = 2 })
    assert.same(
      { "-4001", "-4002" },
      { page["[4001]"].value, page["[4002]"].value, page["[4003]"] }
    )
    assert.equal("n", next(editor:parts(list, { filter = "named" })))
  end)

  it("has the prompt's commands in its console, and each line is logged", function(t)
    local editor, stop, client, server = stopped_at(t, 5)
    assert.matches("PEER.*shop.*breakpoint", editor:evaluate(":connections").result)
    assert.matches("NUMBER.*serving", editor:evaluate(":workers").result)
    assert.matches("no_such", editor:try("evaluate", { expression = "no_such()" }).message)
    editor:evaluate("print(amount)", stop.frame)
    editor:event("output", "^21\n$")
    server:expect_log "repl %(an editor of user %d+, process %d+%): print%(amount%)"
    editor:evaluate(":continue", stop.frame)
    assert.equal(stop.threadId, editor:event("continued").threadId)
    assert.equal("42", client:read_line())
  end)

  it("can cancel a line that never ends", function(t)
    local server = repl.shop(t)
    local editor = dap.attach(t, server)
    local arguments = '{"expression":"while true do end"}'
    editor:write('{"seq":99,"type":"request","command":"evaluate","arguments":' .. arguments .. "}")
    server:expect_log "while true do end"
    editor:ask("cancel", { requestId = 99 })
    assert.is_false(editor:response(99).success)
  end)

  it("cancels only the line that it names, whatever has run since", function(t)
    local server = repl.shop(t)
    local editor = dap.attach(t, server)
    editor:evaluate "opened = tw.future()"
    local kept = editor:send("evaluate", { expression = "opened:await()" })
    local dropped = editor:send("evaluate", { expression = "tw.future():await()" })
    editor:ask("evaluate", { expression = "1", context = "watch" })
    editor:ask("cancel", { requestId = 1 })
    editor:ask("cancel", { requestId = dropped })
    assert.is_false(editor:response(dropped).success)
    editor:evaluate "opened:resolve(7)"
    assert.equal("7", editor:response(kept).body.result)
  end)

  it("can cancel a line that has yet to begin", function(t)
    local editor = dap.attach(t, repl.shop(t))
    local line = editor:send("evaluate", { expression = "tw.future():await()" })
    editor:ask("cancel", { requestId = line })
    assert.matches("cancelled", editor:response(line).message)
  end)

  it("keeps the console's last value through a hover", function(t)
    local editor = dap.attach(t, repl.shop(t))
    editor:evaluate "42"
    editor:ask("evaluate", { expression = "1", context = "hover" })
    assert.equal("42", editor:evaluate("_").result)
  end)

  it("follows steps that are typed in its console", function(t)
    local editor, stop = stopped_at(t, 5)
    editor:evaluate(":next", stop.frame)
    assert.equal(stop.threadId, editor:event("continued").threadId)
    stop = editor:stop()
    assert.equal(6, stop.frame.line)
    editor:evaluate(":finish", stop.frame)
    stop = editor:stop()
    assert.equal(13, stop.frame.line)
    editor:evaluate(":finish", stop.frame)
    assert.same({ reason = "exited", threadId = stop.threadId }, editor:event "thread")
    assert.matches("not in an editor", editor:try("evaluate", { expression = ":save a" }).message)
  end)

  it("has conditions, hit counts and log points", function(t)
    local server = repl.shop(t)
    local editor, client = dap.attach(t, server), t:connect(server[3])
    local set = editor:break_at(
      server:path "shop.lua",
      { line = 4, condition = "amount > 10", hitCondition = "% 2" },
      { line = 13, logMessage = "{line} makes {total}, {nil + 1}" },
      { line = 6, condition = "amount >" },
      { line = 6, hitCondition = "often" },
      9999
    )
    assert.same({ true, 5 }, { set[1].verified, set[1].line })
    assert.matches("near <eof>", set[3].message)
    assert.matches("a hit count is written", set[4].message)
    assert.same({ false, false, false }, { set[3].verified, set[4].verified, set[5].verified })
    assert.same({ "2", "22" }, { client:ask "1", client:ask "11" })
    editor:event("output", "^11 makes 22, <.*arithmetic.*>\n$")
    client:write "12\n"
    local stop = editor:stop()
    assert.same({ set[1].id }, stop.hitBreakpointIds)
    assert.equal("12", editor:evaluate("amount", stop.frame).result)
  end)

  it("stops at an uncaught error, with the frames as they were", function(t)
    local route = 'app:get("/fail", function(req)\nlocal depth = { 4.5 }\nreturn depth.x.y\nend)'
    local server = daemon.start(t, nil, { ["app.lua"] = daemon.app("one", route) })
    local editor = dap.attach(t, server)
    editor:ask("setExceptionBreakpoints", { filters = { "uncaught" } })
    daemon.fetch(server[1], "/fail")
    server:expect_log "attempt to index"
    local stop = editor:stop()
    assert.same({ "exception", 6 }, { stop.reason, stop.frame.line })
    assert.matches("attempt to index", editor:ask("exceptionInfo", stop).description)
    assert.equal("4.5", editor:evaluate("depth[1]", stop.frame).result)
    assert.equal("subtle", stop.frames[#stop.frames].presentationHint)
    editor:ask("continue", { threadId = stop.threadId })
  end)

  it("pauses a waiting fiber at its next line", function(t)
    local server = repl.shop(t)
    local editor, client = dap.attach(t, server), t:connect(server[3])
    client:write "2"
    local thread = wait.till("its thread", function() return editor:ask("threads").threads[2] end)
    editor:ask("pause", { threadId = thread.id })
    editor:ask "threads"
    client:write "1\n"
    local stop = editor:stop()
    assert.same({ "pause", 10, thread.id }, { stop.reason, stop.frame.line, stop.threadId })
  end)

  it("still has its breakpoints while a pause waits for a fiber that does not run", function(t)
    local server = repl.shop(t)
    local editor, idle, busy = dap.attach(t, server), t:connect(server[3]), t:connect(server[3])
    idle:write "2"
    local thread = wait.till("its thread", function() return editor:ask("threads").threads[2] end)
    editor:ask("pause", { threadId = thread.id })
    editor:break_at(server:path "shop.lua", 5)
    busy:write "21\n"
    local stop = editor:stop()
    assert.equal("breakpoint", stop.reason)
    editor:ask("continue", stop)
    assert.same({ "42", "42" }, { busy:read_line(), editor:ask "disconnect" or idle:ask "1" })
  end)

  it("stops an HTTP/2 request or a WebSocket's handler, named by its connection", function(t)
    local routes = 'app:get("/x", function()\nreturn 204\nend)\n'
      .. 'app:websocket("/ws", function(ws)\nws:send "hi"\nend)'
    local server = daemon.start(t, nil, { ["app.lua"] = daemon.app("one", routes) })
    local editor = dap.attach(t, server)
    local function resume(protocol)
      local stop = editor:stop()
      assert.matches("^" .. protocol .. " 127", editor:ask("threads").threads[2].name)
      assert.is_table(editor:scopes(stop.frame).Connection)
      editor:ask("continue", stop)
    end
    editor:break_at(server:path "app.lua", 5, 8)
    local browser = http2.client(t:connect(server[1]))
    browser:start "GET /x"
    browser:start "GET /"
    assert.equal("one", browser:response(browser:stream(3)).body)
    resume "http2"
    assert.equal(204, browser:response(browser:stream(1)).status)
    local socket = websocket.open(t:connect(server[1]), "/ws")
    resume "websocket"
    assert.equal("hi", select(2, websocket.read(socket)))
  end)

  it("hears that a stopped fiber's worker has died, and stops the next worker's", function(t)
    local editor, stop, _, server = stopped_at(t, 5)
    server:crash(server:workers(1)[1])
    assert.same({ reason = "exited", threadId = stop.threadId }, editor:event "thread")
    assert.matches("^worker %d+ has ended", editor:try("continue", stop).message)
    local client = t:connect(server[3])
    client:write "4\n"
    editor:ask("continue", editor:stop())
    assert.equal("8", client:read_line())
  end)

  for ending, goes_back in pairs { ["is finished"] = false, ["is called off"] = true } do
    it("debugs both masters' workers in an upgrade, and the rest when it " .. ending, function(t)
      local editor, stop, client, server = stopped_at(t, 5)
      local function await_threads(count)
        wait.till(
          count .. " threads",
          function() return #editor:ask("threads").threads == count end
        )
      end
      local successor = server:upgrade(t)
      await_threads(3)
      editor:ask("continue", stop)
      assert.equal("42", client:read_line())
      client:close()
      if goes_back then
        daemon.signal(successor, "TERM")
        server:expect_log "the upgrade is off"
      else
        server:stop()
      end
      await_threads(1)
      assert.equal(1, select(2, editor:evaluate(":workers").result:gsub("serving", "")))
      client = t:connect(server[3])
      client:write "4\n"
      editor:ask("continue", editor:stop())
      assert.equal("8", client:read_line())
    end)
  end

  it("maps paths, and is sent the files that it lacks", function(t)
    local route = 'app:get("/x", function()\nreturn 204\nend)'
    local server = daemon.start(t, nil, { ["app.lua"] = daemon.app("one", route) })
    local mapping = { localRoot = "C:\\site\\", remoteRoot = server.folder.path }
    local editor = dap.attach(t, server, { pathMappings = { mapping } })
    assert.is_true(editor:break_at("c:\\site\\app.lua", 5)[1].verified)
    t:connect(server[1]):write "GET /x HTTP/1.1\r\nHost: a\r\n\r\n"
    local stop = editor:stop()
    assert.equal("C:\\site\\app.lua", stop.frame.source.path)
    local ours = stop.frames[#stop.frames].source
    assert.same({ nil, "deemphasize" }, { ours.path, ours.presentationHint })
    assert.matches("^%-%-%- ", editor:ask("source", ours).content)
    editor:ask "disconnect"
  end)

  it("maps paths beneath a root that is a link", function(t)
    local server, link = repl.shop(t), t:folder().path .. "/current"
    process.output { "ln", "-s", server.folder.path, link }
    local mapping = { localRoot = "/home/ann/shop", remoteRoot = link }
    local editor = dap.attach(t, server, { pathMappings = { mapping } })
    editor:break_at("/home/ann/shop/shop.lua", 5)
    t:connect(server[3]):write "21\n"
    assert.equal("/home/ann/shop/shop.lua", editor:stop().frame.source.path)
  end)

  it("has its breakpoints in every worker, before a new one takes a client", function(t)
    local entry = '{ listen = "127.0.0.1:0", protocol = "shop.lua" }'
    local config = daemon.config("workers = 2,", entry)
    local server = daemon.start(t, nil, { ["shop.lua"] = repl.SHOP, ["config.lua"] = config })
    local editor = dap.attach(t, server)
    editor:break_at(server:path "shop.lua", { line = 5, logMessage = "saw {amount}" })
    for round = 1, 2 do
      for n = 10 * round, 10 * round + 5 do
        local client <close> = t:connect(server[3])
        client:ask(tostring(n))
        editor:event("output", "saw " .. n)
      end
      assert.equal(0, server:run("reload").status)
    end
  end)

  for how, leave in pairs {
    ["disconnects"] = function(editor) editor:ask "disconnect" end,
    ["closes its input"] = function(editor) editor.child.stdin:close() end,
    ["is killed"] = function(editor) editor.child:kill "KILL" end,
  } do
    it("lets every fiber run on when it " .. how, function(t)
      local editor, _, client = stopped_at(t, 5)
      leave(editor)
      assert.equal("42", client:read_line())
      assert.equal("2", client:ask "1")
      editor.child:await()
    end)
  end

  it("hears that the server has ended", function(t)
    local server = repl.shop(t)
    local editor = dap.attach(t, server)
    server:stop()
    editor:event "terminated"
  end)

  it("gets an error for a malformed message, and goes on", function(t)
    local editor = dap.attach(t, repl.shop(t))
    for _, bytes in ipairs {
      "Content-Length: 3\r\n\r\n{,}",
      "Content-Length: 2\r\n\r\n[]",
      "Content-Length: 1\r\n\r\n{too long}",
      "Content-Length: 99999999999999999999\r\n\r\n",
      "nonsense\r\n\r\n",
    } do
      editor.child.stdin:write(bytes)
      assert.matches("^malformed message: ", editor:response(0).message)
      assert.is_table(editor:ask("threads").threads)
    end
    assert.matches("not a request", editor:try("rewind%").message)
    assert.matches(
      "threadId must be of type integer",
      editor:try("next", { threadId = "a" }).message
    )
    assert.matches("source is missing", editor:try("setBreakpoints").message)
    assert.matches("no worker", editor:try("variables", { variablesReference = -1 }).message)
  end)
end)

describe("a request with wrong arguments", function()
  local COMMANDS = [[initialize attach setBreakpoints setExceptionBreakpoints threads stackTrace
    source scopes variables exceptionInfo setVariable evaluate cancel pause]]
  local NAMES = [[threadId frameId variablesReference sourceReference source breakpoints filters
    startFrame levels filter start count name value expression pathMappings]]

  it("is answered, and leaves the stopped fiber as it was", function(t)
    local editor, stop, client, server = stopped_at(t, 5)
    local file = { path = server:path "shop.lua" }
    -- stylua: ignore
    local values = {
      0, 1, -1, 0.5, math.maxinteger, math.mininteger, true, "", "%", "\0", ":", "[1]", "indexed", {},
      { 1 }, { {} }, { { line = -1 } }, { { line = math.maxinteger, logMessage = "{" } }, file,
      { path = "" }, stop.frame.id, editor:scopes(stop.frame).Locals.variablesReference,
      editor:evaluate("{ 1, 2 }").variablesReference,
    }
    math.randomseed(1)
    for command in COMMANDS:rep(30, " "):gmatch "%S+" do
      local arguments = {}
      for name in NAMES:gmatch "%S+" do
        arguments[name] = values[math.random(#values + 8)]
      end
      local response = editor:try(command, arguments)
      assert.not_matches("%.lua:%d+: ", response.message or "")
    end
    editor:ask("continue", stop)
    assert.equal("42", client:read_line())
  end)
end)

describe("the protocol's own test client", function()
  it("attaches, hits a breakpoint, looks, steps and leaves", function(t)
    local server = repl.shop(t)
    local control, file = server:path "control", server:path "shop.lua"
    local printed = process.output {
      "node",
      "spec/dap/client.js",
      process.TIDEWHEEL,
      control,
      file,
      server[3].address,
    }
    assert.equal("amount = 21, doubled = 42, reply 42\n", printed)
  end)
end)
