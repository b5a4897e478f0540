local Rpc = require "tidewheel.internal.daemon.rpc"
local bytes = require "spec.support.bytes"
local loop = require "spec.support.loop"
local system = require "tidewheel.core.system"
local tw = require "tidewheel"

local it = loop.wrap(it)

local commands = {}

function commands.echo(_, ...) return ... end

function commands.late(_, ms, ...)
  tw.await_sleep(ms)
  return ...
end

function commands.greet(_, fd)
  local conn <close> = tw.adopt(fd)
  conn:write "hello\n"
end

function commands.lend(_, ms)
  tw.await_sleep(ms)
  return Rpc.descriptor(2)
end

local function pair(t, trusting)
  local near, far = system.socket_pair()
  return t:own(Rpc.open(near, { takes_descriptors = true })),
    t:own(Rpc.open(far, { commands = commands, takes_descriptors = trusting }))
end

describe("an RPC channel", function()
  it("carries values whole, however large, with their nils", function(t)
    local big = bytes.noise(3 << 20)
    assert.same(
      { n = 4, nil, { big }, 1.5, nil },
      table.pack(pair(t):call("echo", nil, { big }, 1.5, nil))
    )
  end)

  it("answers each call as soon as it is done", function(t)
    local rpc = pair(t)
    local slow = tw.fiber(rpc.call, rpc, "late", 50, "slow")
    assert.equal("quick", rpc:call("echo", "quick"))
    assert.equal("slow", slow:await())
  end)

  it(
    "passes a descriptor that waits behind a large message, though its sender closed it",
    function(t)
      local rpc, ours, theirs = pair(t, true), system.socket_pair()
      rpc:post("echo", bytes.noise(3 << 20))
      rpc:post("greet", Rpc.descriptor(theirs))
      system.close(theirs)
      assert.equal("hello", t:own(tw.adopt(ours)):read_line())
    end
  )

  it("closes a descriptor that comes after its caller gave up", function(t)
    local rpc = pair(t)
    assert.is_false((rpc:try(1, "lend", 20)))
    rpc:call("late", 40)
  end)

  it("takes no descriptor from a process that it does not trust", function(t)
    local rpc = pair(t, false)
    assert.matches("went away", loop.raised(rpc.call, rpc, "greet", Rpc.descriptor(2)))
    t:expect_log "a descriptor is missing"
  end)

  it("fails the calls under way when the other end closes", function(t)
    local near, far = pair(t)
    tw.fiber(function()
      tw.await_sleep(5)
      far:close()
    end)
    assert.matches("went away", loop.raised(near.call, near, "late", 30))
    assert.matches("went away", loop.raised(near.call, near, "echo"))
  end)
end)
