local daemon = require "spec.support.daemon"
local loop = require "spec.support.loop"
local process = require "spec.support.process"
local support = require "spec.repl.support"
local wait = require "spec.support.wait"

local it = loop.wrap(it)

---`say` writes a line to the server's output. `await_file` stands for a job that the spec ends,
---with that file for one job or with "all" for every one.
local function app(code)
  return daemon.app("one", [[
    local pid = require("tidewheel.core.process").id()
    local function say(word) io.stdout:write(word .. " " .. pid .. "\n"):flush() end
    local function await_file(name)
      while not (os.remove(name) or os.rename("all", "all")) do tw.await_sleep(5) end
    end
  ]] .. code)
end

local function start(t, top, code) return daemon.start(t, top, { ["app.lua"] = app(code) }) end

---Waits until so much has been said. Gives the words, and the process that said each.
local function said(server, count)
  local words, pids
  wait.till(count .. " lines", function()
    words, pids = {}, {}
    for word, pid in server.process:stdout():gmatch "(%S+) (%d+)\n" do
      words[#words + 1], pids[#pids + 1] = word, tonumber(pid)
    end
    return #words >= count
  end)
  return table.concat(words, " "), pids
end

local function await_states(server, expected)
  wait.till("services that are " .. expected, function()
    local states = {}
    for _, worker in ipairs(server:status().workers) do
      for _, service in ipairs(worker.services or {}) do
        states[#states + 1] = service.state
      end
    end
    table.sort(states)
    return table.concat(states, " ") == expected
  end)
end

describe("a worker's service", function()
  local TOLD = [[
    tw.service("told", function(service)
      say "start"
      service:idle(service.draining.await, service.draining)
      say "drain"
      service.stopping:await()
      say "stop"
    end)
  ]]

  it("is told of a drain at once, and to stop after the last connection", function(t)
    local server = start(t, "", TOLD)
    local client = t:connect(server[2])
    assert.equal("hi", client:ask "hi")
    server:reload()
    await_states(server, "running running")
    assert.equal("start start drain", (said(server, 3)))
    client:close()
    local words, pids = said(server, 4)
    assert.same({ "start start drain stop", pids[1] }, { words, pids[4] })
  end)

  it("is run neither by check nor by a reload that fails", function(t)
    local server = start(t, "", TOLD)
    local checked = process.output { process.TIDEWHEEL, "check", server:path "config.lua" }
    assert.not_matches("start %d", checked)
    server:write("echo.lua", "require('tidewheel').await_sleep(20) error 'broken'")
    assert.equal(1, server:run("reload").status)
    server:expect_log "reload failed"
    assert.equal("start", (said(server, 1)))
  end)

  it("shows in status, with its last failure", function(t)
    local server = start(t, "", [[tw.service("mail", function() error "no \27 relay" end)]])
    server:expect_log "service mail: .*relay"
    assert.matches(
      "SERVICE +STATE +FAILURES +LAST ERROR\n *%d+  mail +restarting +%d+  [^\n\27]*relay\n",
      server:run("status").stdout
    )
  end)
end)

describe("a single service", function()
  local SINGLE = [[
    tw.service("single", function(service)
      say "begin"
      service.stopping:await()
      await_file "done"
      say "end"
    end, { single = true, grace = false })
  ]]

  it("moves on only once its job is done or its worker is dead", function(t)
    local server = start(t, "workers = 2,", SINGLE)
    await_states(server, "running standby")
    server:crash(select(2, said(server, 1))[1])
    assert.equal("begin begin", (said(server, 2)))
    server:workers(2)

    local client = t:connect(server[2]) -- keeps an old worker, which must not keep the service
    assert.equal("hi", client:ask "hi")
    server:reload()
    wait.till(
      "the old holder to be stopping",
      function() return server:run("status").stdout:find "stopping.*standby.*standby" end
    )
    assert.equal("begin begin", (said(server, 2)))
    server:write("done", "")
    assert.equal("begin begin end begin", (said(server, 4)))
    client:close()
    server:write("all", "") -- a standby that hears late of the stop may still take a turn
  end)

  it("stays single through an upgrade", function(t)
    local server = start(t, "", SINGLE)
    said(server, 1)
    server:upgrade(t)
    await_states(server, "standby")
    server:write("done", "")
    server:stop "QUIT"
    assert.equal("begin end begin", (said(server, 3)))
    server:write("done", "")
  end)

  it("keeps its schedule across a reload", function(t)
    local job = [[tw.service("daily", function() say "job" end, { single = true, every = "1d" })]]
    local server = start(t, "workers = 2,", job)
    said(server, 1)
    server:reload()
    server:workers(2)
    await_states(server, "running standby")
    assert.equal("job", (said(server, 1)))
  end)
end)

describe(":reload", function()
  local function version(name, word)
    return ([[
      local starts = 0
      app:get("/starts", function() return 200, {}, tostring(starts) end)
      app:get("/reset", function() starts = 0 end)
      tw.service(%q, function(service)
        starts = starts + 1
        say "+WORD"
        service:sleep "1d"
        tw.await_sleep(20)
        say "-WORD"
      end)
    ]]):format(name):gsub("WORD", word)
  end

  local function reload(server, code)
    server:write("app.lua", app(code))
    return support.eval(server, ":reload app.lua").status
  end

  it("replaces a service, which shares the file's state, and stops one that is gone", function(t)
    local server = start(t, "", version("a", "one"))
    assert.equal(0, reload(server, version("a", "two")))
    assert.equal("+one -one +two", (said(server, 3)))
    assert.equal("2", server:fetch "/starts")

    assert.equal(1, reload(server, version("a", "three") .. "error 'broken'"))
    assert.equal(0, reload(server, ""))
    await_states(server, "")
    assert.equal("+one -one +two -two", (said(server, 4)))
  end)
end)
