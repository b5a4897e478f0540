local WebSocket = require "tidewheel.websocket.socket"
local errors = require "tidewheel.internal.fiber.errors"
local http = require "tidewheel.http"
local loop = require "spec.support.loop"
local testing = require "tidewheel.testing"
local tw = require "tidewheel"
local websocket = require "tidewheel.websocket"

local plain_it, it, raised = it, loop.wrap(it), loop.raised

local function traceback_of(fn)
  assert.is_false((xpcall(fn, errors.trace)))
  return errors.traceback()
end

local function refusal(handler, options) return raised(tw.listen, "127.0.0.1:0", handler, options) end

describe("a traceback", function()
  it("runs from the call that was refused to the user's outermost frame", function(t)
    tw.fiber(function() tw.configure { spool_dri = "." } end)
    local frames = t:expect_log("spool_dri"):match "stack traceback:\n(.*)"
    assert.matches("^[^\n]*configure[^\n]*\n[^\n]*mistakes_spec.lua:%d+:[^\n]*$", frames)
  end)

  it("keeps our frames where the error was an accident", function()
    local channel = tw.channel(1)
    channel.getters = nil
    local text = traceback_of(function() channel:shutdown() end)
    assert.matches("channel.lua:%d+", text)
    assert.not_matches("colon", text)
  end)

  it("points out a dot in place of a colon", function(t)
    local conn = t:pair()
    for name, mistake in pairs {
      write = function() conn.write "ebb" end,
      start_tls = function() conn.start_tls {} end,
      lines = function() conn.lines() end,
      messages = function() WebSocket.messages() end,
      put = function() tw.channel(1).put "ebb" end,
      lock = function() tw.mutex().lock() end,
      cancel = function() tw.current().cancel() end,
    } do
      assert.matches(("colon: x:%s()"):format(name), traceback_of(mistake), 1, true)
    end
    assert.not_matches("colon", traceback_of(function() conn.defer(conn, 7) end))
    assert.not_matches("colon", traceback_of(function() tw.await_sleep {} end))
  end)

  it("comes with the fields of an error that is a table", function(t)
    tw.fiber(error, { code = 7, reason = "aground" })
    t:expect_log "{ code = 7, reason = aground }"
  end)
end)

describe("tw.listen", function()
  it("says what is wrong with a handler", function()
    local Misspelt = tw.protocol "misspelt"
    Misspelt.event_stpe = print
    assert.matches("misspelt has only event_stpe", refusal(Misspelt))
    assert.matches("not a plain table", refusal { event_step = print })
    assert.matches("does its module return it", refusal(true))
    assert.matches("serve it with http.listen", refusal(http.router()))
  end)

  it("refuses a limit that is misplaced or misspelt", function()
    assert.matches("idle_timeout belongs in limits", refusal(print, { idle_timeout = 5000 }))
    local Class = tw.protocol "class"
    Class.event_step, Class.limits = print, { max_lien = 80 }
    assert.matches("did you mean max_line", refusal(Class))
    Class.limits = { read_timeout = "5s", max_size = 80 }
    assert(tw.listen("127.0.0.1:0", Class)):close()
  end)
end)

describe("a loop that ignores the end of input", function()
  for name, at_end in pairs { ["goes on"] = tostring, closes = function(conn) conn:close() end } do
    it("is stopped if it " .. name, function(t)
      local client = t:serve(function(conn)
        while true do
          if not conn:read_line() then at_end(conn) end
        end
      end)
      client:close()
      t:expect_log "mistakes_spec.lua:%d+: read_line: the input has ended"
    end)
  end

  it("is told from steps that each look once", function(t)
    local Class, steps, done = tw.protocol "class", 0, tw.future()
    function Class:event_step()
      assert.is_nil((self:read_line()))
      steps = steps + 1
      if steps < 1500 then return self:requeue() end
      done:resolve()
    end
    t:serve(Class):close()
    done:await()
  end)
end)

describe("a duration", function()
  plain_it("may have a unit", function()
    testing.run(function()
      tw.await_sleep "1s"
      assert.equal("timeout", raised(tw.with_timeout, "2m", tw.await_sleep, "1h").kind)
      assert.is_nil(tw.select { { tw.channel(0), "get" }, timeout = "500ms" })
      local ticker <close> = tw.ticker "3s"
      ticker:get()
      assert.equal(124500, tw.now())
      assert.matches("duration", raised(tw.with_timeout, "soon", print))
    end, { virtual = true })
  end)
end)

describe("a call that would go wrong in silence or obscurity", function()
  plain_it(
    "is refused outside a fiber by its own name",
    function() assert.matches("connect needs a fiber", raised(tw.connect, "unix:absent.sock")) end
  )

  plain_it("is refused by the test kit", function()
    assert.matches("did you mean virtual", raised(testing.replay, print, "", { virtal = true }))
    assert.matches("comes after", raised(testing.with_client, print, tw.protocol "class"))
  end)

  it("is refused with the remedy", function(t)
    assert.matches("no callback", raised(tw.ticker, 10, print))
    assert.matches("value first", raised(http.json, 404, {}))
    assert.matches("takes WebSockets", raised(websocket.broadcast, { [t:pair()] = true }, "ebb"))
  end)

  plain_it("is explained if an app gives a table as its body", function()
    testing.with_app(function() return 200, {}, { tide = "ebb" } end, function(server, t)
      assert.equal(500, server:get("/").status)
      t:expect_log "for JSON, return just http.json"
    end)
  end)
end)
