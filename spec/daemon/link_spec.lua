local Link = require "tidewheel.internal.daemon.link"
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
  return Link.descriptor(2)
end

local function pair(t, trusting)
  local near, far = system.socket_pair()
  return t:own(Link.open(near, { takes_descriptors = true })),
    t:own(Link.open(far, { commands = commands, takes_descriptors = trusting }))
end

describe("a link", function()
  it("carries values whole, however large, with their nils", function(t)
    local big = bytes.noise(3 << 20)
    assert.same(
      { n = 4, nil, { big }, 1.5, nil },
      table.pack(pair(t):call("echo", nil, { big }, 1.5, nil))
    )
  end)

  it("answers each call as soon as it is done", function(t)
    local link = pair(t)
    local slow = tw.fiber(link.call, link, "late", 50, "slow")
    assert.equal("quick", link:call("echo", "quick"))
    assert.equal("slow", slow:await())
  end)

  it(
    "passes a descriptor that waits behind a large message, though its sender closed it",
    function(t)
      local link, ours, theirs = pair(t, true), system.socket_pair()
      link:post("echo", bytes.noise(3 << 20))
      link:post("greet", Link.descriptor(theirs))
      system.close(theirs)
      assert.equal("hello", t:own(tw.adopt(ours)):read_line())
    end
  )

  it("closes a descriptor that comes after its caller gave up", function(t)
    local link = pair(t)
    assert.is_false((link:try(1, "lend", 20)))
    link:call("late", 40)
  end)

  it("takes no descriptor from a process that it does not trust", function(t)
    local link = pair(t, false)
    assert.matches("went away", loop.raised(link.call, link, "greet", Link.descriptor(2)))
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
