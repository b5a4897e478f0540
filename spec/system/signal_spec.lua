local files = require "spec.support.files"
local loop = require "spec.support.loop"
local process = require "spec.support.process"
local signal = require "tidewheel.internal.system.signal"
local signals = require "tidewheel.core.signal"
local tw = require "tidewheel"
local wait = require "spec.support.wait"

local it, code, raised = loop.wrap(it), loop.code, loop.raised
local PID = require("tidewheel.core.process").id()

local function send(name) assert(signals.send(PID, signal.number(name))) end

local function dispositions() return files.read("/proc/self/status"):match "SigBlk.-SigCgt:%s*%x+" end

for source, portable in pairs { ["anon_inode:[signalfd]"] = false, ["pipe:"] = true } do
  describe("tw.signal through " .. source .. (portable and "" or " #linux"), function()
    local default = signal.PORTABLE
    setup(function() signal.PORTABLE = portable end)
    teardown(function() signal.PORTABLE = default end)

    local function sources()
      local count = 0
      for _, open in ipairs(files.descriptors "self") do
        if open.target:find(source, 1, true) then count = count + 1 end
      end
      return count
    end

    it("tells everyone who listens, over one descriptor", function(t)
      local before, heard = sources(), tw.channel(2)
      local passive = t:own(tw.signal "SIGUSR1")
      t:own(tw.signal({ "usr1", "HUP" }, function(_, name) heard:put(name) end))
      assert.equal(before + (portable and 2 or 1), sources())
      send "USR1"
      assert.equal("USR1", passive:await())
      assert.equal("USR1", heard:get())
      send "HUP"
      assert.equal("HUP", heard:get())
      wait.assert_idle()
    end)

    it("merges a storm of one signal without losing another", function(t)
      local both = t:own(tw.signal { "USR1", "USR2" })
      for _ = 1, 70000 do
        send "USR1"
      end
      send "USR2"
      assert.same({ "USR1", "USR2" }, { both:await(), (both:await()) })
      assert.equal("timeout", raised(tw.with_timeout, 10, both.await, both).kind)
    end)

    it("goes on after a handler fails", function(t)
      local count = 0
      t:own(tw.signal("USR1", function()
        count = count + 1
        error("failure " .. count)
      end))
      send "USR1"
      t:expect_log "failure 1"
      send "USR1"
      t:expect_log "failure 2"
    end)

    it("restores the mask and the disposition with the last listener", function()
      local before = dispositions()
      local first, second = tw.signal "USR2", tw.signal "USR2"
      first:close()
      assert.not_equal(before, dispositions())
      send "USR2" -- unread, and deadly if it were let through
      second:close()
      assert.equal(before, dispositions())
      assert.equal("closed", code(second:await()))
    end)

    it("wakes a waiter when it is closed", function()
      local usr1 = tw.signal "USR1"
      tw.fiber(usr1.close, usr1)
      assert.equal("closed", code(usr1:await()))
    end)

    it("leaves no signal blocked in children, however they are started", function(t)
      t:own(tw.signal "TERM")
      local command, out = "exec grep SigBlk /proc/self/status", t:file ""
      local piped <close> = io.popen(command)
      assert.matches("SigBlk:%s*0+\n", piped:read "a")
      assert(os.execute(command .. " >" .. out))
      assert.matches("SigBlk:%s*0+\n", files.read(out))
      assert.matches("SigBlk:%s*0+\n", tw.execute({ "grep", "SigBlk", "/proc/self/status" }).stdout)
    end)

    it("hears a signal that comes during os.execute", function(t)
      local usr1 = t:own(tw.signal "USR1")
      assert(os.execute("kill -USR1 " .. PID))
      assert.equal("USR1", usr1:await())
    end)

    it("refuses what cannot be caught", function()
      assert.matches("KILL cannot be caught", raised(tw.signal, "KILL"))
      assert.matches("4096 cannot be caught", raised(tw.signal, { "HUP", 4096 }))
      assert.matches("TREM is not a signal", raised(tw.signal, "TREM"))
      assert.matches("expected", raised(tw.signal, {}))
    end)
  end)
end

describe("a signal listener", function()
  it("does not keep tw.run going, and ends with it", function(t)
    local script = t:file [[
      local tw = require "tidewheel"
      tw.run(function() tw.signal("TERM", print) end)
      require("tidewheel.core.signal").send(require("tidewheel.core.process").id(), 15)
    ]]
    assert.equal(128 + 15, process.tidewheel({ "run", script }).status)
  end)
end)
