-- The real command's default limits, each under a cap on the worker's memory and processor time.
local bystander = require "spec.support.bystander"
local bytes = require "spec.support.bytes"
local files = require "spec.support.files"
local h2 = require "spec.support.http2"
local http = require "spec.support.http"
local loop = require "spec.support.loop"
local nntp = require "spec.nntp.support"
local process = require "spec.support.process"
local processes = require "spec.soak.processes"
local site = require "spec.faults.limits.site"
local tw = require "tidewheel"
local wait = require "spec.support.wait"
local websocket = require "spec.support.websocket"

local it, KiB, MiB = loop.wrap(it), bytes.KiB, bytes.MiB

-- Most floods are of 32 MiB. The most that a row needs is about 19 MiB, to store and index a post.
-- The cap on time is a guard against runaway cost, not a timing.
local SANITIZED = os.getenv "TIDEWHEEL_SANITIZE"
local MAX_GROWTH = (SANITIZED and 30 or 24) * MiB
local MAX_CPU_MS = SANITIZED and 10000 or 3000

local function ask_lmtp(client)
  client.greeting = client.greeting or client:read_line()
  assert.matches("^250 ", client:ask "NOOP")
end

local EXCHANGES = {
  [site.HTTP] = bystander.http(),
  [site.ROUTES] = bystander.http(),
  [site.NNTP] = bystander.nntp,
  [site.LMTP] = ask_lmtp,
}

local function ask_line(client) assert.equal("taken", client:ask "hello") end

---Sends a range of `text`, until the server hangs up. Small pieces are much cheaper to copy.
local function send(peer, text, first, last)
  for at = first, last, 64 * KiB do
    if not peer:write(text:sub(at, math.min(at + 64 * KiB - 1, last))) then return end
  end
end

describe("with default limits,", function()
  local server

  setup(function() server = site.start() end)

  teardown(function()
    local _news <close> = server.news
    local _server <close> = server
    server:stop()
  end)

  local function peak_memory()
    local status = files.read(("/proc/%d/status"):format(server.worker))
    return tonumber(status:match "VmHWM:%s*(%d+) kB") * KiB
  end

  ---Declares a spec that calls `body(t, healthy)` under the caps. The one on Lua's heap is the
  ---site's `max_memory`, which shows in the log. The body may return more milliseconds to allow.
  local function capped(name, listener, body)
    it(name, function(t)
      t:baseline(server, processes.count_store_files)
      listener = listener == site.BALANCED and site.LINES or listener
      local healthy = t:bystander(server[listener], EXCHANGES[listener] or ask_line)
      files.write(("/proc/%d/clear_refs"):format(server.worker), "5") -- the peak starts afresh
      local memory, cpu, logged = peak_memory(), process.cpu_ms(server.worker), #server:log()
      local max_cpu = MAX_CPU_MS + (body(t, healthy) or 0)
      memory, cpu = peak_memory() - memory, process.cpu_ms(server.worker) - cpu
      assert.not_matches("not enough memory", server:log():sub(logged))
      assert(memory <= MAX_GROWTH, ("the worker grew by %d KiB"):format(memory // KiB))
      assert(cpu <= max_cpu, ("the worker used %d ms"):format(cpu))
    end)
  end

  describe("input is taken at the limit, and refused just past and far past it:", function()
    for _, row in ipairs(require "spec.faults.limits.input") do
      capped(row.name, row.listener, function(t, healthy)
        local function answer_to(amount)
          local peer <close> = t:connect(server[row.listener])
          local client = row.open and row.open(peer) or peer
          local input = row.input(amount, client)
          send(peer, input, 1, #input // 2)
          healthy:check()
          send(peer, input, #input // 2 + 1, #input)
          return row.answer(client)
        end
        assert.same(
          { row.taken, row.refused, row.cut_off },
          { answer_to(row.limit), answer_to(row.past), answer_to(row.far) }
        )
      end)
    end
  end)

  describe("a client that never reads", function()
    local function spooled() return site.stats(server).spool_bytes end

    ---Waits until the spool has stopped growing, at `quota` give or take one write of `size`.
    local function assert_spool_stops(quota, size)
      wait.till("a full spool", function() return spooled() >= quota - size end)
      local held = wait.steady(spooled)
      assert(held <= quota + size, ("%d bytes are spooled"):format(held))
    end

    capped("holds up an endless writer at max_spool", site.LINES, function(t, healthy)
      t:connect(server[site.LINES]):write "flood\r\n"
      assert_spool_stops(64 * MiB, 128 * KiB)
      healthy:check()
    end)

    capped("holds up a WebSocket's writer at its max_spool", site.HTTP, function(t, healthy)
      websocket.open(t:connect(server[site.HTTP]), "/feed")
      assert_spool_stops(4 * MiB, 128 * KiB)
      healthy:check()
    end)

    capped("has no HTTP/2 request started past max_spool", site.HTTP, function(t, healthy)
      local client = h2.client(t:connect(server[site.HTTP]), 0)
      for _ = 1, 100 do
        client:start "GET /large"
      end
      assert_spool_stops(64 * MiB, MiB)
      healthy:check()
    end)

    capped("is dropped at max_total_spool, if stalled longest", site.LINES, function(t, healthy)
      local clients = {}
      for i = 1, 17 do
        clients[i] = t:connect(server[site.LINES])
        clients[i]:write "flood\r\n"
        wait.till("its spool", function() return spooled() > math.min(i, 16) * 63 * MiB end)
      end
      server:expect_log "spool"
      assert.is_true(wait.steady(spooled) <= 1024 * MiB)
      healthy:check()
      assert.is_true(#clients[1]:read_all() < 64 * MiB)
      clients[17]:read(64 * MiB)
      return 10000 -- for the kernel to take a GiB
    end)

    for name, case in pairs {
      HTTP = { site.HTTP, http.head "GET /large" },
      NNTP = { site.NNTP, ("ARTICLE %s\r\n"):format(nntp.id "first") },
    } do
      capped("is no longer read when it pipelines " .. name, case[1], function(t, healthy)
        local client, requests, sent = t:connect(server[case[1]]), case[2]:rep(1000), 0
        local flood = tw.fiber(function()
          while sent < 32 * MiB and client:write(requests) do
            sent = sent + #requests
          end
        end)
        t:defer(function() flood:cancel() end)
        assert.is_true(wait.steady(function() return sent end) < 32 * MiB)
        healthy:check()
        assert.is_true(spooled() <= 2 * MiB)
        flood:cancel()
      end)
    end
  end)
end)
