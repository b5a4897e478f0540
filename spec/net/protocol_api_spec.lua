--- What a protocol needs beside its connection's reads and writes.
local hooks = require "tidewheel.internal.net.hooks"
local loop = require "spec.support.loop"
local tw = require "tidewheel"

local it = loop.wrap(it)

local function forever() tw.await_sleep(math.huge) end

---Gathers what is reported during a test.
local function reports_of(t)
  local reports = {}
  local previous = tw.on_error(function(...) reports[#reports + 1] = { ... } end)
  t:defer(function() tw.on_error(previous) end)
  return reports
end

describe("tw.within", function()
  it("passes arguments and results, and turns its own timeout into a result", function()
    assert.same({ n = 3, 2, nil, 3 }, table.pack(tw.within("1h", select, 2, 1, 2, nil, 3)))
    local result, message, code, err = tw.within(1, forever)
    assert.same({ nil, "await_sleep timed out", "timeout" }, { result, message, code })
    assert.is_true(tw.is_cancellation(err))
    assert.is_false(tw.is_cancelled())
  end)

  it("raises a timeout from within it, and one from around it", function()
    assert.equal("timeout", loop.raised(tw.within, "1h", tw.with_timeout, 1, forever).kind)
    assert.equal("timeout", loop.raised(tw.with_timeout, 1, tw.within, "1h", forever).kind)
    assert.equal("timeout", loop.raised(tw.with_timeout, 0, tw.within, 0, forever).kind)
  end)

  it("raises any other error with the traceback of where it arose", function()
    local line = debug.getinfo(1, "l").currentline + 1
    local function fails() error { why = "spec" } end
    local _, err = xpcall(tw.within, tw.trace, "1h", fails)
    assert.same({ why = "spec" }, err)
    assert.matches("protocol_api_spec.lua:" .. line .. ":", tw.traceback(err), 1, true)
  end)
end)

describe("tw.report", function()
  it("reports a timeout that is over, but not the fiber's own cancellation", function(t)
    local reports = reports_of(t)
    local function catch(...) return tw.report((select(2, xpcall(..., tw.trace, select(2, ...))))) end
    assert.is_false(tw.with_timeout(1, catch, forever))
    assert.same({}, reports)
    assert.is_true(catch(tw.with_timeout, 1, forever))
    assert.equal("timeout", reports[1][1].kind)
  end)
end)

describe("tw.park", function()
  it("gives false when its time is up, and tw.wake ends no other wait", function()
    assert.is_false(tw.park("nothing", 1))
    local sleeper = loop.parked(forever)
    assert.is_false(tw.wake(sleeper))
    sleeper:cancel()
  end)
end)

describe("a hook", function()
  it("for spare connections is called until it is closed, though another fails", function(t)
    local reports, calls = reports_of(t), 0
    local counting = tw.on_reclaim(function() calls = calls + 1 end)
    do
      local _failing <close> = tw.on_reclaim(function() error("no", 0) end)
      hooks.reclaim()
    end
    counting:close()
    hooks.reclaim()
    assert.same({ 1, 1, "no" }, { calls, #reports, reports[1][1] })
  end)

  it("for a drain hears of a reload, also when it is set late", function(t)
    local server = t:server {
      ["config.lua"] = [[
        return { workers = 1, servers = { { listen = "127.0.0.1:0", protocol = "p.lua" } } }]],
      ["p.lua"] = [[
        local tw = require "tidewheel"
        return function(conn)
          local function tell(reason)
            conn:try_write(reason, " ", tostring(tw.is_draining()), "\r\n")
          end
          tw.on_drain(tell):close()
          local _hook <close> = tw.on_drain(tell)
          tell "serving"
          conn:read_line()
          local _late <close> = tw.on_drain(tell)
        end]],
    }
    local client = t:connect(server[1])
    assert.equal("serving false", client:read_line())
    server.process:signal "HUP"
    assert.equal("reload true", client:read_line())
    assert.equal("reload true", client:ask "again")
  end)
end)

describe("a connection", function()
  it("is quiet only while it is open with nothing unread", function(t)
    local conn, far = t:pair()
    assert.is_true(conn:is_quiet())
    far:write "x"
    conn:peek()
    assert.is_false(conn:is_quiet())
    conn:read(1)
    assert.is_true(conn:is_quiet())
    conn:shutdown()
    assert.is_false(conn:is_quiet())
  end)

  it("knows its own fibers", function(t)
    local conn = t:pair()
    assert.is_false(conn:in_own_fiber())
    assert.is_true(conn:spawn(conn.in_own_fiber, conn):await())
  end)

  it("says whether TLS could start, and stays open", function(t)
    local conn = t:pair()
    assert.is_true(conn:can_start_tls { verify = false })
    assert.is_string(loop.code(conn:can_start_tls { mode = "server", cert = t:file "no PEM" }))
    assert.is_true(conn:is_quiet())
  end)
end)
