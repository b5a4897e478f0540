local files = require "spec.support.files"
local loop = require "spec.support.loop"
local process = require "spec.support.process"
local signal = require "tidewheel.internal.system.signal"
local signals = require "tidewheel.core.signal"
local tw = require "tidewheel"
local wait = require "spec.support.wait"

local it, code, raised = loop.wrap(it), loop.code, loop.raised

local SLEEP = { "sleep", 600 }

local function sh(script, options) return assert(tw.execute({ "sh", "-c", script }, options)) end

---A zombie still counts.
local function exists(pid) return signals.send(pid, 0) == true end

local function await_reaped(pid)
  wait.till("the child to be reaped", function() return not exists(pid) end)
end

local function await_dead(pid)
  wait.till("a process to die", function()
    local stat <close> = io.open("/proc/" .. pid .. "/stat")
    return not stat or (stat:read "a" or ") Z"):find "%) Z"
  end)
end

for name, portable in pairs { ["a descriptor"] = false, SIGCHLD = true } do
  describe("a child watched through " .. name, function()
    local default = signal.PORTABLE
    setup(function() signal.PORTABLE = portable end)
    teardown(function() signal.PORTABLE = default end)

    it("talks over pipes", function()
      local cat <close> = assert(tw.child({ "cat" }, { stdin = "pipe", stdout = "pipe" }))
      cat.stdin:write "ping\n"
      assert.equal("ping", cat.stdout:read_line())
      assert.is_nil(cat:status())
      cat.stdin:close()
      assert.same({ ok = true, code = 0 }, cat:await())
      assert.equal("eof", code(cat.stdout:read_line()))
    end)

    it("leaves its output to be read after its exit", function()
      local echo <close> = assert(tw.child({ "echo", "last words" }, { stdout = "pipe" }))
      echo:await()
      tw.await_sleep(5)
      assert.equal("last words", echo.stdout:read_line())
    end)

    it("gives every awaiter the signal that killed it", function()
      local child = assert(tw.child(SLEEP))
      local other = tw.fiber(child.await, child)
      wait.assert_idle()
      assert(child:kill "HUP")
      assert.same({ ok = false, signal = "HUP" }, child:await())
      assert.equal("HUP", other:await().signal)
      assert.equal("closed", code(child:kill()))
    end)

    it("is reaped though nobody awaits it, and leaves other children alone", function()
      local foreign = io.popen "exit 7"
      await_reaped(assert(tw.child { "true" }).pid)
      assert.equal(7, select(3, foreign:close()))
    end)

    it("steps its handler", function()
      local Handler, done = {}, tw.future()
      function Handler:init() self.said = self.stdout:read_line() end
      function Handler:event_step(status)
        self:close()
        done:resolve(self.said .. status.code)
      end
      tw.child({ "sh", "-c", "echo bye; exit 3" }, { stdout = "pipe", handler = Handler })
      assert.equal("bye3", done:await())
    end)

    it("is killed and reaped when a scope around its start is cancelled", function()
      local child
      raised(tw.with_timeout, 20, function()
        child = tw.with_timeout(1e6, tw.child, SLEEP, { stdout = "pipe" })
        tw.await_sleep(1e6)
      end)
      await_reaped(child.pid)
      assert.equal("TERM", child:await().signal)
    end)

    it("gets KILL if it ignores TERM", function()
      local script = "trap '' TERM; echo ready; exec sleep 600"
      local child = assert(tw.child({ "sh", "-c", script }, { stdout = "pipe", grace = 20 }))
      child.stdout:read_line()
      child:close()
      await_reaped(child.pid)
      assert.equal("KILL", child:await().signal)
    end)

    it("ends with its fiber's cancellation", function()
      local started = tw.future()
      local fiber = tw.fiber(function()
        started:resolve(tw.child(SLEEP))
        tw.await_sleep(1e6)
      end)
      local pid = started:await().pid
      fiber:cancel()
      await_reaped(pid)
    end)
  end)
end

describe("tw.child", function()
  it("outlives scopes that opened later or ended well, and those behind a shield", function(t)
    local child = t:own(tw.with_timeout(1e6, tw.child, SLEEP))
    raised(tw.with_timeout, 5, child.await, child)
    raised(tw.with_timeout, 0, function()
      assert.equal("done\n", tw.shield(1e6, sh, "sleep 0.02; echo done").stdout)
      tw.yield()
    end)
    assert.is_nil(child:status())
  end)

  it("takes its whole group along", function()
    local script = "(trap '' TERM; exec sh -c 'echo $$; exec sleep 600') & wait"
    local child = assert(tw.child({ "sh", "-c", script }, { stdout = "pipe", group = true }))
    local grandchild = child.stdout:read_line()
    child:close()
    await_dead(grandchild)
  end)

  it("takes its commands along only if it is cut short, when there is no terminal", function(t)
    local script = t:file [[
      local tw = require "tidewheel"
      local function start(rest)
        local argv = { "sh", "-c", "sleep 600 >&- 2>&- & echo $!;" .. rest }
        local child = tw.child(argv, { stdout = "pipe" })
        print(child.stdout:read_line())
        return child
      end
      tw.run(function()
        start("exit"):await()
        start("wait"):close()
      end)
    ]]
    local pids = process.output { "setsid", "--wait", process.TIDEWHEEL, "run", script }
    local left, ended = pids:match "(%d+)\n(%d+)"
    local _left <close> = loop.on_exit(function() signals.send(tonumber(left), 9) end)
    await_dead(ended)
    assert.not_matches("%) Z", files.read("/proc/" .. left .. "/stat"))
  end)

  it("ends with tw.run, well or badly, unless it is detached", function(t)
    local script = t:file [[
      local tw, pids = require "tidewheel", {}
      local quiet = { stdout = "null", stderr = "null" }
      local function start() return tw.child({ "sleep", 600 }, quiet) end
      tw.run(function() pids[1] = start().pid end)
      pcall(tw.run, function() pids[2] = start().pid error "failed" end)
      tw.run(function() local child = start() child:detach() pids[3] = child.pid end)
      for _, pid in ipairs(pids) do
        print(require("tidewheel.core.signal").send(pid, 9) or false)
      end
    ]]
    assert.equal("false\nfalse\ntrue\n", process.output { process.TIDEWHEEL, "run", script })
  end)

  it("queues past the cap, in order, and skips a start that was cancelled", function(t)
    t:defer(function() tw.configure { max_children = 32 } end)
    tw.configure { max_children = 1 }
    local first, order, starts = assert(tw.child(SLEEP)), {}, {}
    for i = 1, 4 do
      starts[i] = tw.fiber(function()
        local child = tw.child { i == 3 and "/no/such/program" or "true" }
        order[#order + 1] = i
        return child and child:await()
      end)
    end
    tw.await_sleep(20)
    assert.same({}, order)
    starts[2]:cancel()
    first:close()
    assert.is_true(starts[4]:await().ok)
    assert.same({ 1, 3, 4 }, order)
  end)

  it("runs 32 at a time by default", function(t)
    local started = 0
    tw.nursery(function(n)
      for _ = 1, 40 do
        n:spawn(function()
          local child = t:own(tw.child(SLEEP))
          started = started + 1
          child:await()
        end)
      end
      assert.equal(32, wait.steady(function() return started end))
      n.token:cancel()
    end)
  end)

  it("passes on the descriptors that it is given, and no others", function(t)
    local one, two = t:own(io.open(t:file "one")), t:own(io.open(t:file "two"))
    local fileno = require("tidewheel.core").fileno
    local crossed = { [fileno(one)] = two, [fileno(two)] = one }
    local script = ("cat <&%d; cat <&%d"):format(fileno(one), fileno(two))
    assert.equal("twoone", tw.execute({ "bash", "-c", script }, { fds = crossed }).stdout)
    assert.equal(
      "0\n1\n2\n3\n9\n",
      tw.execute({ "ls", "/proc/self/fd" }, { fds = { [9] = one } }).stdout
    )
  end)

  it("takes descriptors up to 1023", function()
    local probe = { "test", "-e", "/dev/fd/1023" }
    assert.is_true(tw.execute(probe, { fds = { [1023] = "null" } }).ok)
    assert.matches("3 to 1023", raised(tw.child, probe, { fds = { [1024] = "null" } }))
  end)

  it("talks over an extra socket", function()
    local script = "read word <&3; echo got $word >&3"
    local child <close> = assert(tw.child({ "sh", "-c", script }, { fds = { [3] = "socket" } }))
    child.fds[3]:write "this\n"
    assert.equal("got this", child.fds[3]:read_line())
  end)

  it("says why a program cannot start", function(t)
    assert.same(
      { nil, "cannot run no-such-program: no such file or directory", "not_found" },
      { tw.child({ "no-such-program" }, { stdin = "pipe", stdout = "pipe" }) }
    )
    assert.equal("denied", code(tw.child { t:file "not executable" }))
    assert.matches("in /no/where", select(2, tw.child({ "true" }, { cwd = "/no/where" })))
  end)

  it("refuses mistakes", function()
    assert.matches("no shell", raised(tw.child, "ls -l"))
    assert.matches("NUL", raised(tw.child, { "echo", "a\0b" }))
    assert.matches("argument 2 must be a string", raised(tw.child, { "echo", nil, "b" }))
    assert.matches("cwd belongs in the options", raised(tw.child, { "ls", cwd = "/" }))
    assert.matches("not a name", raised(tw.child, { "true" }, { env = { ["A=B"] = "c" } }))
    assert.matches("not one of", raised(tw.child, { "true" }, { stdout = "pip" }))
    assert.matches("stdot is unknown", raised(tw.child, { "true" }, { stdot = "pipe" }))
  end)
end)

describe("tw.execute", function()
  it("gathers the status and both streams", function()
    local expected = { ok = false, code = 3, stdout = "out\n", stderr = "err\n" }
    assert.same(expected, sh "echo out; echo err >&2; exit 3")
    assert.equal("out\nerr\n", sh("echo out; echo err >&2", { stderr = "stdout" }).stdout)
  end)

  it("passes arguments as they are", function()
    local result = tw.execute { "printf", "[%s]", "a b", "$HOME;*", "", 7 }
    assert.equal("[a b][$HOME;*][][7]", result.stdout)
  end)

  it("sets the environment and the directory", function(t)
    local script = "echo $ADDED ${LUA_PATH-gone} ${PATH:+kept}"
    assert.equal("1 gone kept\n", sh(script, { env = { ADDED = 1, LUA_PATH = false } }).stdout)
    assert.equal("A=b\n", tw.execute({ "env" }, { clear_env = true, env = { A = "b" } }).stdout)
    assert.equal("here", sh("cat note", { cwd = t:folder({ note = "here" }).path }).stdout)
  end)

  it("gives no input unless asked, and can write to a file", function(t)
    local path = t:file ""
    assert.is_nil(sh("cat; echo end", { stdout = t:own(io.open(path, "w")) }).stdout)
    assert.equal("end\n", files.read(path))
  end)

  it("does not deadlock on large input and output", function()
    local input = ("0123456789"):rep(500000)
    local result = tw.execute({ "tee", "/dev/stderr" }, { input = input })
    assert.is_true(result.stdout == input and result.stderr == input)
    assert.is_true(tw.execute({ "true" }, { input = input }).ok)
  end)

  it(
    "lets SIGPIPE end a pipeline, though LuaSocket ignores it here",
    function() assert.same({ ok = true, code = 0, stdout = "y\n", stderr = "" }, sh "yes | head -1") end
  )

  it("stops a program that prints too much", function()
    assert.equal("too_long", code(tw.execute({ "yes" }, { max_output = "100KiB" })))
    assert.equal("too_long", code(tw.execute({ "sh", "-c", "exec yes >&2" }, { max_output = 10 })))
    local both = { "sh", "-c", "printf 12345; printf 67890 >&2" }
    assert.is_true(tw.execute(both, { max_output = 10 }).ok)
    assert.equal("too_long", code(tw.execute(both, { max_output = 9 })))
    assert.equal("too_long", code(tw.execute { "head", "-c", (64 << 20) + 1, "/dev/zero" }))
  end)

  it(
    "obeys a deadline",
    function() assert.equal("timeout", raised(tw.with_timeout, 20, tw.execute, SLEEP).kind) end
  )
end)

describe("a child that memory runs out for", function()
  local launch, object =
    require "tidewheel.internal.system.child.launch", require "tidewheel.internal.net.object"
  local watch = require "tidewheel.core.watch"

  for name, module in pairs { new = object, tether = watch } do
    it("is killed and reaped, if that is in " .. name, function(t)
      local start, real, state = launch.start, module[name], nil
      t:defer(function()
        launch.start, module[name] = start, real
      end)
      function launch.start(plan, its_state)
        state = its_state
        module[name] = function() error("not enough memory", 0) end
        return start(plan, state)
      end
      assert.equal("not enough memory", raised(tw.child, SLEEP, { stdout = "pipe" }))
      assert.equal("not_found", code(signals.send(state.pid, 0)))
    end)
  end
end)
