local files = require "spec.support.files"
local process = require "spec.support.process"
local services = require "tidewheel.internal.system.services"
local testing = require "tidewheel.testing"
local tw = require "tidewheel"
local wait = require "spec.support.wait"

local function virtually(name, body)
  it(name, function() testing.run(body, { virtual = true }) end)
end

local function run_script(text)
  local folder <close> =
    files.folder { ["script.lua"] = 'local tw = require "tidewheel"\n' .. text }
  return process.output { process.TIDEWHEEL, "run", "script.lua", cwd = folder.path }
end

---Gives the list, and a function that adds the time since now to it.
local function stopwatch()
  local times, start = {}, tw.now()
  return times, function() times[#times + 1] = math.floor(tw.now() - start + 0.5) end
end

describe("a service", function()
  virtually("is restarted ever more slowly, and quickly again after a good spell", function(t)
    local times, note = stopwatch()
    tw.service("flaky", function()
      note()
      if #times == 4 then tw.await_sleep "1m" end
      assert(#times == 5, "no luck")
    end)
    tw.await_sleep "2m"
    assert.same({ 0, 100, 300, 700, 60800 }, times)
    assert.matches("^service flaky: .*no luck\nstack traceback", t:expect_log "no luck")
    local row = services.status()[1]
    assert.same({ "flaky", "finished", 4 }, { row.name, row.state, row.failures })
  end)

  virtually("counts a timeout of its own as a failure", function(t)
    tw.service("slow", function(service) service:idle(tw.with_timeout, 10, tw.await_sleep, 20) end)
    t:expect_log "service slow: .*timed out"
  end)

  virtually("finishes its job and its queue when told to stop, past a bad value", function(t)
    local queue, done = tw.channel(10), {}
    tw.service("queue", function(service)
      for value in service:each(queue) do
        tw.await_sleep(50)
        table.insert(done, value ~= "bad" and value or error "a bad value")
      end
    end)
    for _, value in ipairs { "a", "bad", "b", "c" } do
      queue:put(value)
    end
    tw.await_sleep(10)
    services.finish()
    assert.same({ "a", "b", "c" }, done)
    t:expect_log "a bad value"
  end)

  virtually("gets the messages that its subscription holds when told to stop", function()
    local shared, heard = require "tidewheel.shared", {}
    tw.service("listener", function(service)
      for value in service:each(assert(shared.subscribe "topic")) do
        tw.await_sleep(50)
        table.insert(heard, value)
      end
    end)
    tw.await_sleep(1)
    for i = 1, 3 do
      shared.publish("topic", i)
    end
    tw.await_sleep(10)
    services.finish()
    assert.same({ 1, 2, 3 }, heard)
  end)

  virtually("hears of a drain, and goes on until it is told to stop", function()
    local times, note = stopwatch()
    tw.service("told", function(service)
      service.draining:await()
      note()
      assert.is_false(service:sleep "1d")
      note()
    end)
    tw.await_sleep(10)
    services.drain()
    tw.await_sleep(20)
    services.finish()
    assert.same({ 10, 30 }, times)
  end)

  virtually("is cancelled when its grace is over, and only then replaced", function(t)
    local times, note = stopwatch()
    tw.service("deaf", function()
      local _end <close> = setmetatable({}, { __close = note })
      tw.await_sleep "1d"
    end, { grace = "3s" })
    tw.await_sleep(1000)
    tw.service("deaf", function(service) service:sleep "1d" end, { grace = "1s" })
    tw.service("deaf", note)
    tw.await_sleep "1m"
    assert.same({ 4000, 4000 }, times)
    t:expect_log "service deaf has not returned 3 s after it was told to stop"
  end)

  virtually("keeps to its interval, retries a failed run and makes up for none", function(t)
    local times, note = stopwatch()
    local function job()
      note()
      assert(#times ~= 2, "no luck")
      tw.await_sleep(#times == 4 and 3500 or 10)
    end
    tw.service("job", job, { every = "1s" })
    tw.await_sleep(6000)
    tw.service("job", job, { every = "1s" })
    tw.await_sleep(1000)
    assert.same({ 0, 1000, 1100, 2000, 5500, 6500 }, times)
    t:expect_log "no luck"
  end)

  it("is refused with a bad name, function or option", function()
    for message, arguments in pairs {
      ["#1 to 'service' %(a name"] = { print },
      ["a name of 1 to 100 bytes"] = { "two\nlines", print },
      ["#2 to 'service' %(function expected"] = { "a", { every = "1s" }, print },
      ["service a: .*single"] = { "a", print, { singel = true } },
      ["service a: every must be above 0"] = { "a", print, { every = "0s" } },
      ['service a: every .*"30s"'] = { "a", print, { every = 30 } },
    } do
      assert.error_matches(function() tw.service(table.unpack(arguments)) end, message)
    end
  end)
end)

describe("the test kit", function()
  it("runs a module's service in each test, and a test's own in that one alone", function()
    local script = [[
      local testing = require "tidewheel.testing"
      testing.run(function()
        load("...service('module', function() print 'module' end)", "@module.lua")(tw)
        tw.yield()
        tw.service("own", function() print "own" end)
      end)
      testing.run(function() print "second" end)
    ]]
    assert.equal("module\nown\nmodule\nsecond\n", run_script((script:gsub("%.%.%.", "(...)."))))
  end)

  it("is not hung by a service that never returns", function()
    local function body()
      tw.service("deaf", function() tw.await_sleep "1d" end)
      return "over"
    end
    assert.equal("over", testing.run(body, { patience = "20ms" }))
  end)

  it("fails a test whose service fails", function()
    local function body() tw.service("broken", error) end
    assert.matches("service broken", (select(2, pcall(testing.run, body))))
  end)
end)

describe("under tidewheel run, a service", function()
  local SERVICE = [[
    tw.service("last", function(service)
      print "started"
      io.stdout:flush()
      service.stopping:await()
      tw.await_sleep(10)
      print "finished"
    end)
  ]]

  it("outlives the root fiber, the listener and the last connection", function()
    local output = run_script(SERVICE .. [[
      tw.run(function()
        local listener
        listener = assert(tw.listen("127.0.0.1:0", function(conn)
          listener:close()
          tw.await_sleep(50)
          print "served"
          conn:close()
        end))
        tw.fiber(function()
          local client <close> = assert(tw.connect(listener.address))
          client:write "hello\n"
          client:read_line()
        end)
      end)
    ]])
    assert.equal("started\nserved\nfinished\n", output)
  end)

  it("lasts as long as a datagram socket is served", function()
    local output = run_script(SERVICE .. [[
      tw.run(function()
        local socket = assert(tw.udp("127.0.0.1:0", print))
        tw.fiber(function()
          tw.await_sleep(50)
          print "served"
          socket:close()
        end)
      end)
    ]])
    assert.equal("started\nserved\nfinished\n", output)
  end)

  it("finishes on a signal", function()
    local script = 'local tw = require "tidewheel"\n'
      .. SERVICE
      .. 'tw.run({ shutdown = true }, tw.await_sleep, "1d")'
    local folder <close> = files.folder { ["script.lua"] = script }
    local child <close> = process.start { process.TIDEWHEEL, "run", folder.path .. "/script.lua" }
    wait.till("the start", function() return child:stdout() ~= "" end)
    child:signal "TERM"
    child:wait()
    assert.equal("started\nfinished\n", child:stdout())
  end)

  it("cannot take the name of another file's", function()
    local output = run_script [[
      tw.service("mail", print)
      print(pcall(load("local tw = ... tw.service('mail', print)", "@other.lua"), tw))
    ]]
    assert.matches("other.lua:1: service mail is already declared by .*script.lua", output)
  end)
end)
