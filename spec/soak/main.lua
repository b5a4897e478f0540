--- What scripts/soak runs. Its argument is the minutes.
local baseline = require "spec.support.baseline"
local new_load = require "spec.soak.load"
local news = require "spec.support.news"
local nntp = require "spec.nntp.support"
local peer = require "spec.support.peer"
local posts = require "spec.soak.posts"
local process = require "spec.support.process"
local processes = require "spec.soak.processes"
local protocols = require "spec.support.protocols"
local site = require "spec.soak.site"
local tw = require "tidewheel"

local MINUTES = tonumber((...))
local FIFTH = MINUTES * 60000 / 5
local SAMPLES = 40 -- of memory, in each fifth
local UPHEAVAL_PAUSE = math.min(FIFTH / 4, 4000)
local SHOWN_FAILURES = 10

---The KiB by which memory may grow. The shorter the run, the more of the pools is still to fill.
local TOLERANCE = 2048 + 4096 / MINUTES

---A worker's SQLite caches fill as the store grows, up to this many KiB.
local STORE_CACHES = 24 * 1024

local failures = {}

local function fail(format, ...)
  failures[#failures + 1] = format:format(...)
  if #failures <= SHOWN_FAILURES then print("FAIL  " .. failures[#failures]) end
end

local function report(name, format, ...) print(("%-12s" .. format):format(name, ...)) end

---Takes a fifth of the run. Returns each process's median memory over the second half of that.
local function watch_memory(pids)
  tw.await_sleep(FIFTH / 2)
  local samples, medians = {}, {}
  for _ = 1, SAMPLES do
    tw.await_sleep(FIFTH / 2 / SAMPLES)
    for _, pid in ipairs(pids) do
      samples[pid] = samples[pid] or {}
      table.insert(samples[pid], processes.memory(pid))
    end
  end
  for pid, list in pairs(samples) do
    table.sort(list)
    medians[pid] = list[SAMPLES // 2]
  end
  return medians
end

local function expect_flat(name, when, before, after, allowance)
  local growth, limit = after - before, TOLERANCE + (allowance or 0)
  report(name, "%d KiB -> %d KiB %s, with %.0f allowed", before, after, when, limit)
  if growth > limit then fail("%s grew by %d KiB %s", name, growth, when) end
end

local function size_in_kib(path) return tonumber(process.output({ "du", "-k", path }):match "%d+") end

local function expect_baseline(server, check, when)
  local ok, problem = pcall(check)
  if ok then return report("baseline", "no descriptor, fiber or spool byte is left %s", when) end
  fail("%s, %s", when, problem)
  for _, worker in ipairs(server:status().workers) do
    report("open", "%d: %s", worker.pid, processes.open(worker.pid))
  end
end

---The same workers serve throughout, so no restart can hide a leak.
local function stay_calm(server, load, store)
  local pids, before, after = { server.process.pid, table.unpack(server:workers(site.WORKERS)) }
  load:during(function() before = watch_memory(pids) end)
  tw.await_sleep(300) -- for the server to see its clients go
  local check_baseline = baseline.take(server, processes.count_store_files)
  local store_size = size_in_kib(store)
  load:during(function()
    tw.await_sleep(FIFTH)
    after = watch_memory(pids)
  end)
  local cached = math.min(size_in_kib(store) - store_size, STORE_CACHES)
  for index, pid in ipairs(pids) do
    expect_flat(
      index == 1 and "master" or "worker " .. index - 1,
      "while calm",
      before[pid],
      after[pid],
      index > 1 and cached
    )
  end
  expect_baseline(server, check_baseline, "after the calm")
  return check_baseline
end

local function kill_worker(server, load)
  local workers = server:status().workers
  local serving = {}
  for _, worker in ipairs(workers) do
    serving[#serving + 1] = worker.state == "serving" and worker.pid or nil
  end
  local pid = serving[math.random(#serving)]
  load:doom(processes.freeze(pid))
  server:crash(pid)
end

local function cause_upheaval(server, load)
  local master, before, after, rounds = server.process.pid, nil, nil, 0
  load:during(tw.nursery, function(nursery)
    nursery:spawn(function()
      before = watch_memory({ master })[master]
      after = watch_memory({ master })[master]
    end)
    repeat
      load:reload()
      tw.await_sleep(UPHEAVAL_PAUSE)
      kill_worker(server, load)
      tw.await_sleep(UPHEAVAL_PAUSE)
      rounds = rounds + 1
    until after
  end)
  expect_flat("master", ("over %d reloads and %d kills"):format(rounds, rounds), before, after)
  report(
    "upheaval",
    "%d connections lost with their worker, %d told goodbye",
    load.lost,
    load.dismissed
  )
  if load.lost == 0 or load.dismissed == 0 then
    fail "the kills or the reloads reached no client"
  end
end

local function report_requests(load)
  local counts = {}
  for protocol, count in pairs(load.served) do
    counts[#counts + 1] = ("%s %d"):format(protocol, count)
    if count == 0 then fail("no %s client was served", protocol) end
  end
  table.sort(counts)
  report("exchanges", "%s", table.concat(counts, ", "))
end

local function read_posts_back(server, load)
  local connection <close> = assert(peer.connect(server[3].address))
  local client = nntp.connect { connect = function() return connection end }
  local count = posts.verify(client, load.posts, fail)
  report("posts", "%d acknowledged and read back, of %d sent", count, #load.posts)
  if count == 0 then fail "no post was acknowledged" end
end

---Clients that are starved of CPU miss the server's deadlines through no fault of the server's.
local function watch_own_delay()
  while true do
    local due = tw.now() + 100
    tw.await_sleep(100)
    if tw.now() - due > 2000 then
      report("delay", "the clients stood still for %.0f ms", tw.now() - due)
    end
  end
end

tw.run({ shutdown = true }, function()
  local store <close> = news.site({}, site.GROUP)
  store.store:close()
  local echo <close> = assert(tw.listen("127.0.0.1:0", protocols.Echo))
  local server <close> = site.start(store.path, echo.port)
  local editor = site.attach_editor(server)
  local load = new_load(server, fail)
  local delays = tw.fiber(watch_own_delay)
  local check_baseline = stay_calm(server, load, store.path)
  cause_upheaval(server, load)
  delays:cancel()
  server:workers(site.WORKERS)
  expect_baseline(server, check_baseline, "at the end")
  report_requests(load)
  read_posts_back(server, load)
  editor:close()
  server:stop()
  print(failures[1] and #failures .. " failures" or ("passed, after %g minutes"):format(MINUTES))
  failures.is_complete = true
end)
os.exit(failures.is_complete == true and not failures[1], true)
