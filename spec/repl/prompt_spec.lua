local daemon = require "spec.support.daemon"
local json = require "tidewheel.json"
local loop = require "spec.support.loop"
local process = require "spec.support.process"
local support = require "spec.repl.support"

local it = loop.wrap(it)

describe("the prompt", function()
  it("keeps variables and locals between lines, and takes several lines", function(t)
    local prompt = support.prompt(t)
    assert.equal("", prompt:run "count = 20")
    assert.equal("", prompt:run "local step = 2")
    prompt:run "function add(n)"
    assert.matches(">> $", prompt.raw)
    prompt:run "return n + step end"
    assert.equal('22, "a", nil', prompt:run 'add(count), "a", nil')
    assert.equal("23", prompt:run "_ + 1")
    assert.matches("prompt:1: unexpected symbol", prompt:run "x = = 1")
    prompt:type "\4"
    assert.equal(0, prompt.child:await().code)
  end)

  it("listens and connects by hand without a server, and serves between lines", function(t)
    local prompt = support.prompt(t)
    prompt:run [[l = tw.listen("127.0.0.1:0", function(c) c:write(c:read_line():upper(), "\r\n") end)]]
    assert.equal("TIDE", t:connect({ address = prompt:run "print(l.address)" }):ask "tide")
    assert.equal(
      '"EBB"',
      prompt:run [[c = tw.connect(l.address) c:write "ebb\n" return c:read_line()]]
    )
  end)

  it("edits the line, and recalls those of an earlier prompt", function(t)
    local env = { TIDEWHEEL_HISTORY = t:folder().path .. "/history" }
    local first = support.prompt(t, nil, env)
    first:type "* 7\1" -- Ctrl-A
    first:type "111 \r"
    first:expect "\n777\n"
    assert.equal("rw-------", require("lfs").attributes(env.TIDEWHEEL_HISTORY).permissions)
    local second = support.prompt(t, nil, env)
    second:type "\27[A\r"
    second:expect "\n777\n"
  end)

  it("draws the line afresh when the terminal changes its size", function(t)
    local prompt = support.prompt(t)
    prompt:type "111 * 7"
    prompt:expect "111 %* 7"
    prompt:signal "WINCH"
    prompt:expect "local> 111 %* 7"
    prompt:type "\r"
    prompt:expect "\n777\n"
  end)

  it("completes names from the live state, commands and files", function(t)
    local server = support.shop(t)
    assert.equal("2", t:connect(server[3]):ask "1")
    local prompt = support.prompt(t, server)
    prompt:run "tides = { spring = 'high', neap = 'low', near = 1 } c = repl.connection(1)"
    for keys, shown in pairs {
      ["tid\t.sp\t"] = '\n"high"\n',
      ["c:is_cl\t()"] = "\nfalse\n",
      ["tides.n\t\tp"] = 'neap  near.*\n"low"\n',
      [":relo\t sh\t"] = "reloaded shop.lua",
    } do
      prompt:type(keys .. "\r")
      prompt:expect(shown)
      prompt:output()
    end
  end)

  it("shows cycles, huge tables and huge strings in a few lines", function(t)
    local prompt = support.prompt(t)
    assert.equal("{ 1, self = <cycle> }", prompt:run "t = { 1 } t.self = t return t")
    local list = prompt:run "t = {} for i = 1, 1e6 do t[i] = i end return t"
    assert.matches("^{\n  1, 2, 3,.* 100, %.%.%. 999900 more,\n}$", list)
    assert.matches('x"%.%.%. %(1000000 bytes%)$', prompt:run '("x"):rep(1e6)')
    local wide = prompt:run "t = {} for _ = 1, 60 do t = { t, t, t, t, t, t, t, t } end return t"
    assert.is_true(#wide < 30000)
    assert.matches("^table: ", prompt:run "setmetatable({}, { __tostring = error })")
  end)

  it("gets its own prints, those of functions that it calls too, and no other's", function(t)
    local app = daemon.app(
      "one",
      [[
      function greet() print "called" end
      app:get("/talk", function() print "handler" io.stdout:flush() return 204 end)]]
    )
    local server = daemon.start(t, nil, { ["app.lua"] = app })
    t:baseline(server)
    local healthy = t:bystander(server[2])
    local prompt, other = support.prompt(t, server), support.prompt(t, server)
    assert.equal("word\t1\ncalled", prompt:run 'print("word", 1) tw.await_sleep(5) greet()')
    assert.equal("called", prompt:run "tw.fiber(greet):await()")
    server:fetch "/talk"
    assert.equal("1", other:run "1")
    assert.is_nil(other.raw:find "word")
    assert.equal("handler\n", server.process:stdout())
    healthy:check()
    prompt:type "\4"
    other:type "\4"
  end)

  for name, code in pairs {
    ["an endless loop"] = "while true do end",
    ["a loop that catches errors"] = "while true do pcall(function() while true do end end) end",
    ["a loop in a coroutine"] = "coroutine.wrap(function() while true do end end)()",
    ["a loop of C functions"] = "while true do string.rep('x', 1e5) end",
    ["a loop that catches its cancellation"] = "while true do pcall(tw.await_sleep, 1) end",
    ["a loop that prints"] = "for i = 1, math.huge do if i % 10000 == 0 then print(i) end end",
    ["a wait"] = "tw.await_sleep(1e7)",
  } do
    it("serves during " .. name .. ", which Ctrl-C stops with a trace", function(t)
      local server = daemon.start(t)
      t:baseline(server)
      local healthy, prompt = t:bystander(server[2]), support.prompt(t, server)
      prompt:type('kept = 7 print("be" .. "gun") ' .. code .. "\r")
      prompt:expect "begun"
      healthy:check()
      prompt:type "\3"
      prompt:expect "interrupted\n.-prompt:1: in main chunk"
      prompt:output()
      assert.equal("7", prompt:run "kept")
      prompt:type "\4"
    end)
  end

  it("stops a loop that cannot give way to the server", function(t)
    local prompt =
      support.prompt(t, daemon.start(t, "runaway_warning = false, runaway_timeout = false,"))
    prompt:type 'print("be" .. "gun") string.gsub("a", ".", function() while true do end end)\r'
    prompt:expect "begun"
    prompt:type "\3"
    prompt:expect "interrupted"
  end)

  it("shows any error value, and keeps it among the errors", function(t)
    local server = daemon.start(t, "runaway_warning = false, runaway_timeout = false,")
    local prompt = support.prompt(t, server)
    assert.matches("^{ 7 }", prompt:run "error(setmetatable({ 7 }, { __metatable = 1 }))")
    prompt:run "function spin() print('be' .. 'gun') while true do end end"
    prompt:type "error(setmetatable({}, { __tostring = spin }))\r"
    prompt:expect "begun"
    prompt:type "\3"
    prompt:expect "in main chunk"
    prompt:output()
    prompt:run "tw.fiber(error, { code = 7 }) tw.await_sleep(1)"
    prompt:run "tw.fiber(error, setmetatable({}, { __tostring = error })) tw.await_sleep(1)"
    assert.matches("{ code = 7 }\n.*table: ", prompt:run ":errors")
    server:expect_log "error { code = 7 }"
    server:expect_log "whose __tostring fails"
  end)

  it("drops the line being typed at Ctrl-C", function(t)
    local prompt = support.prompt(t)
    prompt:run "if true then"
    prompt:type "nonsense"
    prompt:expect "nonsense"
    prompt:type "\3"
    prompt:output()
    assert.equal("3", prompt:run "1 + 2")
  end)

  it("has colour only on a terminal, and passes on no control character", function(t)
    local server = daemon.start(t)
    local prompt = support.prompt(t, server)
    prompt:run [[s = "\27]0;title\7\u{9b}2J\155" print(s) tw.fiber(print, s):await() error(s)]]
    prompt:run "s, { [s] = s }, setmetatable({}, { __tostring = function() return s end })"
    assert.matches("\27%[31m", prompt.raw)
    assert.is_nil(prompt.raw:find "\27%]" or prompt.raw:find "[\7\155]")

    local piped = support.eval(server, ":status", "error 'x'")
    assert.is_nil((piped.stdout .. piped.stderr):find "\27")
    local escaped = server:run("repl", "--json", "-e", [["\27\u{9b}\u{202e}é"]]).stdout
    assert.equal('"\\u001B\\u009b\\u202eé"\n', escaped)
  end)

  it("explains its commands, and a misspelt one", function(t)
    local prompt = support.prompt(t)
    assert.matches(":break %[FILE:LINE.*:profile", prompt:run ":help")
    assert.matches("^:tap CONNECTION +Show[^\n]*$", prompt:run ":help tap")
    assert.equal("(the command is :quit)\nnil", prompt:run "exit")
    prompt:run "help = 5"
    assert.equal("5", prompt:run "help")
    assert.matches("did you mean :fibers", prompt:run ":fibres")
    assert.matches("could be :status, :stack", prompt:run ":sta")
  end)

  it("gives the form of a command that lacks its argument", function(t)
    local prompt = support.prompt(t)
    assert.equal("the form is :tap CONNECTION", prompt:run ":tap")
    assert.equal("the form is :cancel FIBER", prompt:run ":cancel")
    assert.equal("the form is :reload MODULE [+KEEP] [-RESET]", prompt:run ":reload")
  end)

  it("says so when its worker ends, and goes on in another", function(t)
    local server = daemon.start(t)
    local prompt, old = support.prompt(t, server), server:workers(1)[1]
    server:reload()
    daemon.await_exit(old)
    assert.matches("process " .. old .. " has ended\nlines now run in worker %d+$", prompt:run "1")
    assert.equal(tostring(server:workers(1)[1]), prompt:run "repl.status().pid")
  end)
end)

describe("a script", function()
  it("ends at its first failure with status 1, and is logged at any level", function(t)
    local server = daemon.start(t)
    local result =
      support.eval(server, "require('tidewheel.log').level = 'error'", "6 * 7", "error 'no'", "8")
    assert.same({ 1, "42\n" }, { result.status, result.stdout })
    assert.matches("^prompt:1: no\n", result.stderr)
    server:expect_log "info repl %(user %d+, process %d+%): 6 %* 7\n"
    assert.equal(1, support.eval(server, "if true then").status)
  end)

  it("comes through a pipe, as an editor saved it", function()
    local result =
      process.tidewheel { "repl", stdin = "\239\187\191x = {\r\n1,\r\n}\r\n\r\n#x + 1" }
    assert.same({ status = 0, stdout = "2\n", stderr = "" }, result)
  end)

  it("gets a line of JSON for each value, and its prints apart", function(t)
    local server = daemon.start(t)
    local result = server:run("repl", "--json", "-e", "print 'aside'", "-e", "1, nil, 'a'")
    assert.same({ status = 0, stdout = 'null\n[1,null,"a"]\n', stderr = "aside\n" }, result)
    local odd =
      support.value(server, [[t = { f = next, n = 0 / 0, b = "\255", [2] = 1 } t.t = t]], "t")
    assert.same({ "<cycle>", "\\xff", 1 }, { odd.t, odd.b, odd["2"] })
    assert.matches("nan", odd.n)
    assert.equal(50000, #support.value(server, "t = {} for i = 1, 50000 do t[i] = { i } end", "t"))
  end)

  it("chooses a worker, or runs in all", function(t)
    local server = daemon.start(t, "workers = 2,")
    local pids, seen = server:workers(2), {}
    local all = server:run("repl", "--json", "-w", "all", "-e", "repl.status().pid")
    for line in all.stdout:gmatch "[^\n]+" do
      local answer = json.decode(line)
      seen[answer.worker] = answer.value
    end
    assert.same({ [pids[1]] = pids[1], [pids[2]] = pids[2] }, seen)
    assert.equal(pids[2], support.value(server, ":worker " .. pids[2], "repl.status().pid"))
    assert.matches("belongs to one worker", support.eval(server, ":worker all", ":close 1").stderr)
    assert.matches("there is no worker 3", server:run("repl", "-w", "3", "-e", "1").stderr)
  end)

  it("cannot reach a server by a TCP address", function(t)
    local result = process.tidewheel { "repl", daemon.start(t)[1].address, "-e", "1" }
    assert.equal(1, result.status)
    assert.matches("with this path as its `control`", result.stderr)
  end)
end)
