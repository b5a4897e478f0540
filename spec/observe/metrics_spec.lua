local certs = require "spec.support.certs"
local daemon = require "spec.support.daemon"
local http = require "spec.support.http"
local loop = require "spec.support.loop"
local metrics = require "tidewheel.metrics"
local process = require "spec.support.process"
local support = require "spec.observe.support"
local tw = require "tidewheel"
local wait = require "spec.support.wait"

local it = loop.wrap(it)

local function samples() return support.parse(metrics.render()) end

describe("a metric", function()
  it("keeps its value exactly", function()
    metrics.counter("exact_total", "Two\nlines \\"):add(1 << 53)
    local gauge = metrics.gauge("level", nil, { labels = { "of" } })
    gauge:with("sum"):add(0.1)
    gauge:with("sum"):add(0.2)
    gauge:with("low"):set(-math.huge)
    gauge:with("none"):set(0 / 0)
    local read = samples()
    assert.equal(1 << 53, read.exact_total)
    assert.same(
      { 0.1 + 0.2, "-inf", "nan" },
      { read["level of=sum"], read["level of=low"], read["level of=none"] }
    )
  end)

  it("counts a histogram's value in every bucket that holds it", function()
    local histogram =
      metrics.histogram("wait", "", { labels = { "queue" }, buckets = { 0.5, 2, 10 } })
    for _, value in ipairs { 0.5, 1, 3, 11 } do
      histogram:with("q"):observe(value)
    end
    assert.matches('le="2"} 2\nwait_bucket{queue="q",le="10"} 3\n', metrics.render(), 1, true)
    local read = samples()
    assert.equal(1, read["wait_bucket le=0.5 queue=q"])
    assert.equal(4, read["wait_bucket le=+Inf queue=q"])
    assert.same({ 15.5, 4 }, { read["wait_sum queue=q"], read["wait_count queue=q"] })
  end)

  it("keeps a label's value inside its quotes", function()
    local counter = metrics.counter("odd_total", "", { labels = { "a", "b" } })
    counter:with('"} 9\nforged\\', "é"):add()
    counter:with("\255\r", 7):add()
    counter:with("\255\r", "7"):add()
    local read = samples()
    assert.equal(1, read['odd_total a="} 9\nforged\\ b=é'])
    assert.equal(2, read["odd_total a=\\xff\\x0d b=7"])
  end)

  it("is the same one when declared again", function()
    assert.equal(metrics.counter "again_total", metrics.counter "again_total")
    assert.matches("already", loop.raised(metrics.gauge, "again_total"))
    metrics.histogram "span"
    assert.matches("already", loop.raised(metrics.gauge, "span_count"))
  end)

  it("refuses misuse", function()
    local counter = metrics.counter("strict_total", "", { labels = { "a", "b" } })
    assert.matches("not a metric's name", loop.raised(metrics.counter, "a-b"))
    assert.matches("did you mean labels", loop.raised(metrics.counter, "c", "", { label = {} }))
    assert.matches("must rise", loop.raised(metrics.histogram, "h", "", { buckets = { 2, 1 } }))
    assert.matches("only go up", loop.raised(counter:with(1, 2).add, counter:with(1, 2), -1))
    assert.matches("each of: a, b", loop.raised(counter.with, counter, 1))
    assert.matches("each of: a, b", loop.raised(counter.with, counter, 1, 2, "value"))
    assert.matches("has labels", loop.raised(counter.add, counter))
  end)

  it("does not spoil the page when its collector fails", function(t)
    local broken = metrics.gauge("broken", "", { collect = function() error "no reading" end })
    assert.equal(1, samples().tidewheel_workers)
    t:expect_log "collecting broken: .*no reading"
    broken.collect = nil
  end)

  it("stops making series when a label has no end of values", function(t)
    local counter = metrics.counter("paths_total", "", { labels = { "path" } })
    for i = 1, 10005 do
      counter:with(i):add()
    end
    assert.equal(5, counter:with("one more").value)
    assert.equal(1, #t:logged "paths_total has 10000 series")
    counter.series = {}
  end)

  it("lets others run while a long page is made", function()
    local histogram, turns = metrics.histogram("long", "", { labels = { "n" } }), 0
    for n = 1, 3000 do
      histogram:with(n):observe(1)
    end
    local page = tw.fiber(metrics.render)
    while not page:is_done() do
      turns = turns + 1
      tw.yield()
    end
    histogram.series = {}
    assert.matches('long_count{n="3000"} 1', page:await(), 1, true)
    assert.is_true(turns > 2)
  end)

  it("outlasts its workers for 20,000 series", function()
    local totals = require "tidewheel.internal.daemon.master.totals"
    for worker, first in ipairs { 1, 10001, 20000 } do
      local series = {}
      for n = first, first + 9999 do
        series[n] = 1
      end
      totals.note(worker, { counters = { hits = series } })
      totals.settle(worker)
    end
    local hits = totals.sum().counters.hits
    assert.same({ 1, 2 }, { hits[1], hits[20000] })
    assert.is_nil(hits[20001])
  end)

  it("makes no series for a label of over 1 KiB", function(t)
    local counter = metrics.counter("agents_total", "", { labels = { "agent" } })
    counter:with(("x"):rep(1024)):add()
    counter:with(("x"):rep(1025)):add(2)
    local read = samples()
    assert.equal(1, read["agents_total agent=" .. ("x"):rep(1024)])
    assert.equal(2, read["agents_total agent=overflow"])
    assert.equal(1, #t:logged "agents_total has a label of over 1024 bytes")
  end)
end)

describe("a server's metrics", function()
  local CONFIG = [[
    return { workers = 2, control = "control.sock", metrics = "127.0.0.1:0",
      servers = { { listen = "127.0.0.1:0", protocol = "http", app = "app.lua" } } }
  ]]
  local APP = [[
    local metrics = require "tidewheel.metrics"
    local sizes = metrics.histogram("sizes", "", { buckets = { BOUND } })
    metrics.gauge("each", "", { combine = "sum", collect = function(gauge) gauge:set(3) end })
    return function() sizes:observe(1); return 201, {}, "" end
  ]]

  it("are summed over the workers, and no count is lost in a reload", function(t)
    local server = t:server(
      { ["config.lua"] = CONFIG, ["app.lua"] = APP:gsub("BOUND", 1) },
      { listeners = 2 }
    )
    local function request_ten_times()
      for _ = 1, 10 do
        local client = t:connect(server[1])
        http.get(client, "/")
        client:close()
      end
    end
    request_ten_times()
    local read = support.scrape(server[2])
    assert.same({ 2, 6, 10 }, { read.tidewheel_workers, read.each, read.sizes_count })
    assert.equal(11, read.tidewheel_connections_accepted_total)
    assert.is_true(read.process_resident_memory_bytes > read.tidewheel_lua_heap_bytes)

    server.folder:write("app.lua", (APP:gsub("BOUND", 2)))
    process.output { process.TIDEWHEEL, "reload", server.folder.path .. "/control.sock" }
    request_ten_times()
    wait.till("the old workers to leave", function()
      read = support.scrape(server[2])
      assert.equal(20, read["tidewheel_http_responses_total status=201"])
      return read.tidewheel_workers == 2
    end)
    assert.same({ 10, 20, 6 }, { read["sizes_bucket le=1"], read["sizes_bucket le=2"], read.each })
  end)
end)

describe("the workers of a server", function()
  local TOP = 'workers = 2, metrics = "127.0.0.1:0",'
  local APP = daemon.app(
    "one",
    [[local metrics = require "tidewheel.metrics"
    local slot = require("tidewheel.internal.system.supervisor").slot
    local set, hits = metrics.gauge "set", metrics.counter "hits_total"
    set:set(7)
    metrics.gauge("added"):add(2)
    metrics.gauge("collected", "", { collect = function(gauge) gauge:set(7) end })
    local both = metrics.gauge "both"
    both:set(10)
    both:add(slot)
    for _, how in ipairs { "sum", "max", "min" } do
      metrics.gauge(how, "", { combine = how }):set(slot)
    end
    app:get("/set", function() set:set(3) return 204 end)
    app:get("/hit", function() hits:add() return 204 end)]]
  )

  local function start(t) return daemon.start(t, TOP, { ["app.lua"] = APP }, { listeners = 3 }) end

  it("show the latest value that a gauge was set to, and the sum of what was added", function(t)
    local server = start(t)
    local read = support.scrape(server[3])
    assert.same({ 7, 7, 4, 13 }, { read.set, read.collected, read.added, read.both })
    assert.same({ 3, 2, 1 }, { read.sum, read.max, read.min })
    server:fetch "/set"
    assert.equal(3, support.scrape(server[3]).set)
  end)

  for _, leaver in ipairs { "old", "new" } do
    it(("count on through an upgrade that the %s master leaves"):format(leaver), function(t)
      local server, count = start(t), 0
      local function hit_and_scrape()
        for _ = 1, 6 do
          server:fetch "/hit"
          count = count + 1
          assert.equal(count, tonumber(daemon.fetch(server[3]):match "\nhits_total (%d+)"))
        end
      end
      hit_and_scrape()
      local successor = server:upgrade(t)
      hit_and_scrape()
      assert.equal(4, support.scrape(server[3]).tidewheel_workers)
      for _ = 1, 6 do
        server:fetch "/hit" -- which no scrape sees before that master goes
        count = count + 1
      end
      if leaver == "old" then
        server:stop "QUIT"
      else
        daemon.signal(successor, "QUIT")
        server:expect_log "the upgrade is off"
      end
      hit_and_scrape()
      local read = support.scrape(server[3])
      assert.same({ 2, 7 }, { read.tidewheel_workers, read.set })
    end)
  end
end)

describe("the master's metrics", function()
  local DAY, ERRORS = 24 * 3600, "tidewheel_log_messages_total level=error"

  local function config_with(keys)
    local entry = '{ listen = "127.0.0.1:0", protocol = "echo.lua", tls = { cert = %q, key = %q } }'
    return daemon.config('workers = 2, metrics = "127.0.0.1:0",', entry:format(keys.cert, keys.key))
  end

  local function days_left(read, keys)
    local time = read["tidewheel_certificate_expiry_timestamp_seconds file=" .. keys.cert]
    return time and math.floor((time - os.time()) / DAY + 0.5)
  end

  it("tell of a failed reload, and of the certificates that are really served", function(t)
    local stale, fresh = certs.expired(), certs.server()
    local server = daemon.start(t, nil, { ["config.lua"] = config_with(stale) }, { listeners = 4 })
    server:expect_log "warn the certificate %S+ expired on"

    server:write("config.lua", config_with { cert = fresh.cert, key = "absent" })
    assert.equal(1, server:run("reload").status)
    server:expect_log "reload failed"
    local read = support.scrape(server[4])
    assert.same(
      { 1, 1, -1 },
      { read.tidewheel_last_reload_failed, read[ERRORS], days_left(read, stale) }
    )

    server:write("config.lua", config_with(fresh))
    server:reload()
    read = support.scrape(server[4])
    assert.same(
      { 0, 1, 2 },
      { read.tidewheel_last_reload_failed, read[ERRORS], days_left(read, fresh) }
    )
    assert.is_nil(days_left(read, stale))
  end)
end)
