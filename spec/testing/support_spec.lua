-- The checks that the fault specs rest on must be able to fail.
local bystander = require "spec.support.bystander"
local daemon = require "spec.support.daemon"
local loop = require "spec.support.loop"
local protocols = require "spec.support.protocols"
local tw = require "tidewheel"
local wait = require "spec.support.wait"

local function failure_of(body) return tostring(loop.raised(loop.run, body)) end

describe("a healthy client", function()
  it("goes on by itself, on a real clock and a virtual one", function()
    for _, virtual in ipairs { false, true } do
      loop.run(function(t)
        local exchanges = 0
        local healthy = t:bystander(nil, function(client)
          bystander.echo(client)
          exchanges = exchanges + 1
        end)
        while exchanges < 5 do
          tw.await_sleep(5)
        end
        healthy:check()
      end, { virtual = virtual })
    end
  end)

  it("fails the spec if it is dropped, even after its check", function()
    local served
    local failure = failure_of(function(t)
      local listener = t:listen(protocols.lines(function(conn, line)
        served = conn
        conn:write(line, "\r\n")
      end))
      t:bystander(listener):check()
      served:abort()
    end)
    assert.matches("a healthy client was not served", failure)
  end)

  it("fails a spec that never checks it", function()
    assert.matches("never checked", failure_of(function(t) t:bystander() end))
  end)
end)

describe("a server's baseline", function()
  local function visit(target)
    return function(t)
      local app = daemon.app(
        "one",
        [[local kept = {}
        app:get("/leak", function()
          kept[1], kept[2] = io.open "app.lua", tw.fiber(tw.await_sleep, 1e6)
          return 204
        end)]]
      )
      local server = daemon.start(t, nil, { ["app.lua"] = app })
      t:baseline(server)
      local healthy = t:bystander(server[1], bystander.http(), { reconnect = true })
      server:fetch(target)
      healthy:check()
      if target == "/leak" then
        local patience = wait.PATIENCE
        t:defer(function() wait.PATIENCE = patience end)
        wait.PATIENCE = 4000
      end
    end
  end

  it("holds after ordinary requests", function()
    assert.has_no.errors(function() loop.run(visit "/") end)
  end)

  it("names what a handler has left", function()
    local failure = failure_of(visit "/leak")
    assert.matches("descriptors %d+ %-> %d+", failure)
    assert.matches("fibers %d+ %-> %d+", failure)
  end)
end)
