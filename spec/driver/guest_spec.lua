--- Tidewheel beside the timers and sockets of luv and of cqueues.
local certs = require "spec.support.certs"
local cqueues = require "cqueues"
local cqueues_socket = require "cqueues.socket"
local drivers = require "spec.support.drivers"
local http = require "spec.support.http"
local loop = require "spec.support.loop"
local process = require "spec.support.process"
local system = require "system"
local tw = require "tidewheel"
local uv = require "luv"

local raised = loop.raised

local LOOPS = { luv = {}, cqueues = {} }

function LOOPS.luv.after(_, ms, callback)
  local timer = uv.new_timer()
  uv.update_time()
  timer:start(ms, 0, function()
    timer:close()
    callback()
  end)
end

---Starts a server on the loop that answers one line in capitals, and returns its port.
function LOOPS.luv.shout()
  local server = uv.new_tcp()
  assert(server:bind("127.0.0.1", 0))
  server:listen(1, function()
    local client = uv.new_tcp()
    server:accept(client)
    server:close()
    client:read_start(function(_, data)
      client:try_write(data:upper())
      client:close()
    end)
  end)
  return server:getsockname().port
end

function LOOPS.luv.is_empty()
  local handles = 0
  uv.walk(function() handles = handles + 1 end)
  return handles == 0
end

function LOOPS.cqueues.after(controller, ms, callback)
  controller:wrap(function()
    cqueues.sleep(ms / 1000)
    callback()
  end)
end

function LOOPS.cqueues.shout(controller)
  local server = assert(cqueues_socket.listen("127.0.0.1", 0):listen())
  controller:wrap(function()
    local client = server:accept()
    client:write(client:read("*l"):upper(), "\n")
    client:close()
    server:close()
  end)
  return (select(3, server:localname()))
end

function LOOPS.cqueues.is_empty(controller) return controller:empty() end

for name, kind in pairs(LOOPS) do
  describe("beside " .. name, function()
    local host

    local function after(ms, callback) kind.after(host, ms, callback) end

    setup(function() -- libuv keeps a spare descriptor from its first socket on
      uv.new_tcp():close()
      uv.run "nowait"
    end)
    before_each(function() host = drivers.attach(name) end)
    after_each(function()
      tw.detach_loop()
      assert.is_true(kind.is_empty(host))
    end)

    it("an HTTPS app asks a server on that loop, and waits for its timer", function()
      loop.run(function(t)
        local port = kind.shout(host)
        local client = http.serve(t, function(req)
          local backend <close> = assert(tw.connect("127.0.0.1:" .. port))
          backend:write(req.query.word, "\n")
          local line, later = backend:read_line(), tw.future()
          after(2, function() later:resolve(line) end)
          return 200, {}, later:await()
        end, { tls = certs.server() })
        assert.equal("AHOY", http.get(client, "/?word=ahoy").body)
      end)
    end)

    it("a callback queues fibers, and runs none", function()
      local order = {}
      tw.run(function()
        local mail = tw.channel(1)
        after(5, function()
          tw.fiber(table.insert, order, "spawned")
          mail:try_put "got"
          table.insert(order, "callback")
        end)
        local letter = mail:get()
        table.insert(order, letter)
      end)
      assert.same({ "callback", "spawned", "got" }, order)
    end)

    it("what a callback starts does not wait for the next event", function()
      loop.run(function(t)
        local conn, far = t:pair()
        local started = system.monotime()
        tw.await_sleep(1)
        after(0, function() conn:try_write "pushed\r\n" end)
        assert.equal("pushed", far:read_line())
        local bell = tw.future()
        after(0, function() bell:resolve() end)
        bell:await()
        assert.is_true(system.monotime() - started < 5)
      end)
    end)

    it("a fiber that only yields does not starve the loop", function()
      local rang = false
      tw.run(function()
        after(2, function() rang = true end)
        local deadline = tw.now() + 10000
        while not rang and tw.now() < deadline do
          tw.yield()
        end
      end)
      assert.is_true(rang)
    end)

    it("waiting is a deadlock only once the loop has nothing left", function()
      local rang = false
      local problem = raised(tw.run, function()
        after(30, function() rang = true end)
        tw.with_timeout(3600000, tw.await_sleep, 1)
        tw.future():await()
      end)
      assert.matches("deadlock", tostring(problem))
      assert.is_true(rang)
    end)

    it("a run ends before the loop's own work does, which goes on in the next", function()
      local bell = tw.future()
      after(200, function() bell:resolve "rang" end)
      tw.run(function() end)
      assert.is_false(pcall(bell.result, bell))
      assert.equal("rang", tw.run(bell.await, bell))
    end)

    it("a callback can neither wait nor start a run", function()
      local problems = tw.run(function()
        local outcome = tw.future()
        after(
          1,
          function() outcome:resolve { raised(tw.await_sleep, 1), raised(tw.run, print) } end
        )
        return outcome:await()
      end)
      assert.matches("needs a fiber", problems[1])
      assert.matches("use tw.fiber", problems[2])
    end)
  end)
end

describe("a cqueues coroutine that fails", function()
  it("is reported, and the run goes on", function()
    local controller = drivers.attach "cqueues"
    finally(tw.detach_loop)
    loop.run(function(t)
      controller:wrap(error, "out of its depth")
      t:expect_log "out of its depth"
    end)
  end)
end)

describe("a program on luv", function()
  it("prints nothing for a reset, and exits cleanly", function()
    local script = [[
      local tw = require "tidewheel"
      tw.attach_loop(require "luv")
      tw.run(function()
        local listener <close> = tw.listen("127.0.0.1:0", function(conn)
          tw.await_sleep(5)
          conn:abort()
        end)
        print(select(3, tw.connect(listener.address):read_line()))
      end)
      tw.loop():cancel_timer(tw.loop():timer(1, print))
    ]]
    assert.equal("reset\n", process.output { "sh", "-c", 'lua5.4 -e "$0" 2>&1', script })
  end)
end)
