local daemon = require "spec.support.daemon"
local http = require "tidewheel.http"
local loop = require "spec.support.loop"
local process = require "spec.support.process"
local side = require "spec.support.http"
local tw = require "tidewheel"
local wait = require "spec.support.wait"

local it = loop.wrap(it)

local function serve(t, ...)
  local argv = { ... }
  return side.serve(t, function() return 200, {}, http.command(argv) end)
end

describe("a child's output as a body", function()
  it("is spooled for a slow client, so that the child can exit", function(t)
    local done = t:folder().path .. "/done"
    local peer = serve(t, "sh", "-c", 'head -c 30000000 /dev/zero && : >"$0"', done)
    peer:write(side.head "GET /")
    wait.till("the child to finish", function() return daemon.exists(done) end)
    assert.is_true(tw.stats().spool_bytes > 10 << 20)
    assert.equal(30000000, #side.read(peer).body)
  end)

  it("may be empty", function(t) assert.equal("", side.get(serve(t, "true"), "/").body) end)

  it("is a 500 if the child fails before it has any", function(t)
    assert.equal(500, side.get(serve(t, "false"), "/").status)
    t:expect_log "false exited with 1"
    assert.equal(500, side.get(serve(t, t:folder().path .. "/absent"), "/").status)
    t:expect_log "absent"
  end)

  it("is cut off if the child fails later", function(t)
    local _, listener = serve(t, "sh", "-c", "echo part; kill -KILL $$")
    local result = process.curl("http://" .. listener.address)
    assert.same({ "part\n", 18 }, { result.stdout, result.status })
    t:expect_log "sh was killed by KILL"
  end)

  it("ends the child when the client leaves", function(t)
    local peer = serve(t, "sh", "-c", "printf '%s\r\n' $$; exec sleep 100")
    peer:write(side.head "GET /")
    side.read_head(peer)
    peer:read_line()
    local pid = tonumber(peer:read_line())
    peer:reset()
    daemon.await_exit(pid)
  end)
end)
