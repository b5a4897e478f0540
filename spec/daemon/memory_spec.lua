local daemon = require "spec.support.daemon"
local http = require "spec.support.http"
local loop = require "spec.support.loop"
local memory = require "tidewheel.internal.daemon.worker.memory"
local process = require "spec.support.process"
local wait = require "spec.support.wait"

local it = loop.wrap(it)

local MIB = 1 << 20

local function start(t, top, body)
  local route = ('app:get("/run", function() %s end)'):format(body)
  return daemon.start(t, top, { ["app.lua"] = daemon.app("one", route) })
end

describe("a worker that leaks", function()
  it("a little in each request is replaced, and no request fails", function(t)
    local body = "for _ = 1, 200 do LEAK = { LEAK, {} } end return 204"
    local server = start(t, "max_memory = '4MiB',", body)
    local client, replaced = t:connect(server[1]), 0
    while replaced < 3 do
      local reply = http.get(client, "/run")
      assert.equal(204, reply.status)
      if reply.headers.connection == "close" then
        client:close()
        client, replaced = t:connect(server[1]), replaced + 1
      end
    end
    server:expect_log "nearly all of max_memory %(4 MiB%)"
    assert.not_matches("not enough memory", server:log())
    assert.not_matches("starting another worker in", server:log())
  end)

  it("in one handler, a little between waits, costs only that request", function(t)
    local body = "local all while true do all = { all, ('x'):rep(1 << 14) } tw.yield() end"
    local server = start(t, "max_memory = '8MiB',", body)
    assert.equal(500, http.get(t:connect(server[1]), "/run").status)
    server:expect_log "not enough memory"
    server:workers(1)
    assert.equal("one", server:fetch())
    table.insert(server.expected, "nearly all of max_memory")
  end)

  it("in a fiber that a handler has started still answers that request", function(t)
    local body = [[tw.fiber(function()
        local all while true do all = { all, ("x"):rep(1 << 14) } tw.yield() end
      end):await()]]
    local server = start(t, "max_memory = '8MiB',", body)
    assert.equal(500, http.get(t:connect(server[1]), "/run").status)
    server:expect_log "not enough memory"
    server:expect_log "nearly all of max_memory"
    assert.equal("one", server:fetch())
  end)

  it("in ever new fibers is ended", function(t)
    local body = [[local function leak() LEAK = { LEAK, ("x"):rep(1 << 14) } tw.fiber(leak) end
      leak()
      tw.await_sleep "1h"]]
    local server = start(t, "max_memory = '8MiB',", body)
    local client = t:connect(server[1])
    local pid = daemon.pid_behind(client)
    client:write(http.head "GET /run")
    server:expect_log "nearly all of max_memory"
    server:expect_log "far past max_memory"
    server:expect_log(("worker %d exited with status 1"):format(pid))
    wait.till("a replacement", function() return server:workers(1)[1] ~= pid end)
    assert.equal("one", server:fetch())
  end)
end)

describe("the default for max_memory", function()
  local function default(t, workers, contents)
    local root = t:folder().path
    for name, text in pairs(contents) do
      process.output { "install", "-D", t:file(text), root .. "/" .. name }
    end
    return memory.default(workers, root) // MIB
  end

  it("shares half of the tightest control group's limit among the workers", function(t)
    local groups = {
      ["proc/self/cgroup"] = "0::/a/b\n",
      ["sys/fs/cgroup/a/b/memory.max"] = "max\n",
      ["sys/fs/cgroup/a/memory.max"] = 256 * MIB .. "\n",
    }
    assert.equal(64, default(t, 2, groups))
    assert.equal(16, default(t, 64, groups))
    groups["sys/fs/cgroup/a/b/memory.high"] = 100 * MIB .. "\n"
    assert.equal(50, default(t, 1, groups))
  end)

  it("finds the limit of a container that is shown only its own version 1 group", function(t)
    local groups = {
      ["proc/self/cgroup"] = "5:cpu,cpuacct:/x\n4:memory:/docker/0123\n",
      ["sys/fs/cgroup/memory/memory.limit_in_bytes"] = 128 * MIB .. "\n",
    }
    assert.equal(64, default(t, 1, groups))
  end)

  it("is otherwise a quarter of the machine's memory", function(t)
    local function setting(name) return tonumber(process.output { "getconf", name }) end
    local expected = setting "_PHYS_PAGES" * setting "PAGESIZE" // 4 // MIB
    for _, flag in ipairs { "-d", "-v" } do -- or half of a limit that the specs were started with
      local kib = tonumber(process.output { "sh", "-c", "ulimit " .. flag })
      expected = math.min(expected, kib and kib // 2 // 1024 or expected)
    end
    assert.equal(expected, default(t, 1, {}))
  end)

  it("is in force unless the setting is false", function(t)
    local server = start(t, "workers = 2,", "")
    assert.equal(memory.default(2), server:status().workers[1].max_memory)
    server:write("config.lua", daemon.config "max_memory = false,")
    server:reload()
    server:workers(1)
    assert.is_nil(server:status().workers[1].max_memory)
  end)
end)
