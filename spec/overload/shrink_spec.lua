local daemon = require "spec.support.daemon"
local files = require "spec.support.files"
local http = require "spec.support.http"
local loop = require "spec.support.loop"
local tw = require "tidewheel"
local wait = require "spec.support.wait"

local it = loop.wrap(it)

local MIB = 1 << 20
local CLIENTS, EACH = 400, 100000

-- Each client keeps a block from malloc, and many from the slabs.
local APP = daemon.app(
  "one",
  ([[
app:get("/hold", function(req)
  req.conn.kept = { ("x"):rep(%d) }
  for i = 2, 1000 do req.conn.kept[i] = { i } end
  return 204
end)
app:get("/litter", function()
  local litter = {}
  for i = 1, 500000 do litter[i] = { i } end
  return 204
end)]]):format(EACH)
)

---ASan keeps freed memory, so there only the heap can be seen to shrink.
local function size_of(server)
  local worker = server:status().workers[1]
  if os.getenv "TIDEWHEEL_SANITIZE" then return worker.lua_bytes end
  return files.read("/proc/" .. worker.pid .. "/status"):match "VmRSS:%s*(%d+)" * 1024
end

---It asks seldom, since a worker that is kept answering is not idle.
local function await_shrinking(server, start)
  wait.till("the worker to shrink", function()
    tw.await_sleep(3000)
    return size_of(server) < start + 6 * MIB
  end)
end

describe("a worker", function()
  it("is small again once its clients have left", function(t)
    local server = daemon.start(t, "workers = 1,", { ["app.lua"] = APP })
    local start, clients = size_of(server), {}
    for i = 1, CLIENTS do
      clients[i] = t:connect(server[1])
      assert.equal(204, http.get(clients[i], "/hold").status)
    end
    assert.is_true(size_of(server) > start + CLIENTS * EACH)
    for _, client in ipairs(clients) do
      client:close()
    end
    await_shrinking(server, start)
  end)

  it("is small again after one large request, once it is idle", function(t)
    local server = daemon.start(t, "workers = 1,", { ["app.lua"] = APP })
    local start = size_of(server)
    assert.equal(204, http.get(t:connect(server[1]), "/litter").status)
    await_shrinking(server, start)
  end)
end)
