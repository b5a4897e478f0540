local Nntp = require "tidewheel.nntp"
local bystander = require "spec.support.bystander"
local daemon = require "spec.support.daemon"
local files = require "spec.support.files"
local it = require("spec.support.loop").wrap(it)
local news = require "spec.support.news"
local postgres = require "spec.support.postgres"
local process = require "spec.support.process"
local support = require "spec.nntp.support"
local tw = require "tidewheel"
local wait = require "spec.support.wait"

local CONFIG = [[return { workers = 2, servers = { {
  listen = "127.0.0.1:0", protocol = "nntp", store = %q, posting = true,
  server_name = "news.example.org",
  feeds = { ["far.example.org"] = { address = %q, groups = "*", retry = 100, takeover = 2000 } },
} } }]]

local WITH_ARCHIVE = [[return { servers = {
  { listen = "127.0.0.1:0", protocol = "nntp", store = %q,
    peers = { near = { address = "127.0.0.1" } } },
  { listen = "127.0.0.1:0", protocol = "http", archive = %q },
} }]]

describe("news servers on one PostgreSQL", function()
  ---Posts until the run is over, and notes which posts were acknowledged.
  local function post(client, prefix, run)
    for n = 1, math.maxinteger do
      if run.over then return end
      local name = prefix .. "." .. n
      if client:post(support.article(name)):find "^240" then
        run.acknowledged[#run.acknowledged + 1] = name
      else
        run.refused = run.refused + 1
        tw.await_sleep(20)
      end
    end
  end

  ---Nothing is removed, so a listing with a gap has shown a number before a lower one.
  local function read(client, run)
    while not run.over do
      if client:ask("LISTGROUP demo.one"):find "^211" then
        local expected = 0
        for number in client:read_block():gmatch "%d+" do
          expected = expected + 1
          assert.equal(expected, tonumber(number))
        end
      end
      tw.await_sleep(5)
    end
  end

  it("number in order, lose no acknowledged post in a crash, and feed each once", function(t)
    local cluster = t:own(postgres.start())
    local url, far = cluster:database(), t:own(news.site({}, "demo.one"))
    process.output { process.TIDEWHEEL, "news", "create", url, "demo.one" }
    local peer = t:listen(Nntp, { store = far.store, peers = { near = { address = "127.0.0.1" } } })
    local contents = { ["config.lua"] = CONFIG:format(url, peer.address) }
    local servers, run =
      { t:server(contents), t:server(contents) }, { acknowledged = {}, refused = 0 }
    local function await_posts(count)
      count = #run.acknowledged + count
      wait.till("posts", function() return #run.acknowledged >= count end)
    end

    tw.nursery(function(nursery)
      for n = 1, 6 do
        nursery:spawn(post, support.connect(t, servers[n % 2 + 1][1]), "poster" .. n, run)
      end
      nursery:spawn(read, support.connect(t, servers[1][1]), run)
      await_posts(100)
      assert.equal(0, run.refused)
      cluster:stop()
      wait.till("refusals", function() return run.refused >= 12 end)
      cluster:start()
      await_posts(100)
      run.over = true
    end)

    local store, numbered = t:own(require("tidewheel.news").open(url)), {}
    for _, name in ipairs(run.acknowledged) do
      local number = store:find(news.id(name))[1].number
      assert.is_nil(numbered[number])
      numbered[number] = true
    end
    local all = store:group "demo.one"
    assert.equal(all.high, all.count)
    wait.till("the feed", function() return far.store:group("demo.one").count == all.count end)
    for _, server in ipairs(servers) do
      server:expect_log "postgresql://127.0.0.1"
      assert.not_matches(postgres.PASSWORD, server:log(), 1, true)
    end
  end)
end)

local ALONE = [[return { control = "control", servers = {
  { listen = "127.0.0.1:0", protocol = "nntp", store = %q, posting = true },
} }]]

describe("posting to PostgreSQL", function()
  local cluster
  setup(function() cluster = postgres.start() end)
  teardown(function() cluster:close() end)

  local function new_store()
    local url = cluster:database()
    process.output { process.TIDEWHEEL, "news", "create", url, "demo.one" }
    return url
  end

  local function serve(t, url, options)
    local store = t:own(require("tidewheel.news").open(url, options))
    return t:listen(Nntp, { store = store, posting = true }), store
  end

  local function reads_the_group(client)
    client.greeting = client.greeting or client:read_line()
    assert.matches("^211 ", client:ask "GROUP demo.one")
  end

  local function body_of(name) return (name .. "\r\n"):rep(2000) end

  ---Posts until the server dies. `sent` is true for each name that was acknowledged.
  local function post_until_killed(client, prefix, sent)
    for n = 1, math.maxinteger do
      local name = prefix .. "." .. n
      sent[name] = false
      client:write("POST\r\n", support.article(name, nil, body_of(name)), ".\r\n")
      local reply = client:read_line() and client:read_line()
      if not reply then return end
      assert.matches("^240", reply)
      sent[name], sent[1] = true, sent[1] + 1
    end
  end

  it("leaves each article whole or absent when its worker is killed", function(t)
    local url, sent = new_store(), { 0 }
    local server, listener = t:server { ["config.lua"] = ALONE:format(url) }, serve(t, url)
    local healthy = t:bystander(listener, reads_the_group)
    local master = server.process.pid
    support.connect(t, server[1]):expect("GROUP demo.one", "211")
    t:baseline(server)
    for round = 1, 3 do
      tw.nursery(function(nursery)
        for poster = 1, 4 do
          nursery:spawn(
            post_until_killed,
            support.connect(t, server[1]),
            round .. "." .. poster,
            sent
          )
        end
        local wanted = sent[1] + 10
        wait.till("posts", function() return sent[1] >= wanted end)
        local worker = tonumber(files.read(("/proc/%d/task/%d/children"):format(master, master)))
        daemon.signal(worker, "KILL")
        server:expect_log(("worker %d was killed"):format(worker))
        healthy:check()
      end)
    end

    local reader, stored = support.connect(t, listener), 0
    assert.matches("^240", reader:post(support.article "last")) -- after any commit still under way
    sent[1] = nil
    for name, was_acknowledged in pairs(sent) do
      if reader:ask("BODY " .. news.id(name)):find "^222" then
        assert(reader:read_block() == body_of(name), name .. " is not whole")
        stored = stored + 1
      else
        assert.is_false(was_acknowledged, name)
      end
    end
    reader:expect("GROUP demo.one", ("211 %d 1 %d "):format(stored + 1, stored + 1))
    healthy:stop()
  end)

  it("stores one copy of an id that several servers are sent at once", function(t)
    local url, replies = new_store(), {}
    local listeners = { (serve(t, url)), (serve(t, url)), (serve(t, url)) }
    local healthy = t:bystander(listeners[1], reads_the_group)
    tw.nursery(function(nursery)
      for n = 1, 6 do
        nursery:spawn(function(client)
          for name = 1, 10 do
            local reply = client:post(support.article("same" .. name)):sub(1, 3)
            replies[reply] = (replies[reply] or 0) + 1
          end
        end, support.connect(t, listeners[n % 3 + 1]))
      end
      healthy:check()
    end)
    assert.same({ ["240"] = 10, ["441"] = 50 }, replies)
    local reader = support.connect(t, listeners[1])
    reader:expect("GROUP demo.one", "211 10 1 10 ")
    for n = 1, 10 do
      reader:expect("STAT " .. n, ("223 %d %s"):format(n, news.id("same" .. n)))
    end
  end)

  local FULL = [[
    CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql
      AS $$ BEGIN RAISE disk_full USING MESSAGE = 'no space left'; END $$;
    CREATE CONSTRAINT TRIGGER no_room AFTER INSERT ON tidewheel_news.articles
      INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION no_room()]]

  it("fails while the database is locked, full or read-only, and then goes on", function(t)
    local url = new_store()
    local listener, store = serve(t, url, { lock_timeout = 100 })
    local healthy, poster = t:bystander(listener, reads_the_group), support.connect(t, listener)
    local function refuse(client, cause)
      assert.matches("^441", client:post(support.article "a"))
      t:expect_log(cause)
      healthy:check()
    end

    store.writing(function(db)
      db:row "SELECT 1"
      refuse(poster, "lock timeout")
    end)
    cluster:sql(FULL, url)
    refuse(poster, "no space left")
    cluster:sql("DROP FUNCTION no_room CASCADE", url)
    local replica = serve(t, url .. "?options=-cdefault_transaction_read_only%3Don")
    refuse(support.connect(t, replica), "read%-only transaction")

    assert.matches("^240", poster:post(support.article "a"))
    poster:expect("GROUP demo.one", "211 1 1 1 ")
  end)
end)

describe("a server whose PostgreSQL is down", function()
  it("tells clients to come back, and logs each cause once", function(t)
    local cluster = t:own(postgres.start())
    local url = cluster:database()
    process.output { process.TIDEWHEEL, "news", "create", url, "demo.one" }
    local server = t:server { ["config.lua"] = WITH_ARCHIVE:format(url, url) }
    local reader, healthy = support.connect(t, server[1]), t:bystander(server[1], bystander.nntp)
    cluster:stop()
    for _ = 1, 20 do
      assert.equal("403 Unavailable; try again later", reader:ask "GROUP demo.one")
      reader:expect("IHAVE " .. news.id "a", "436", "CHECK " .. news.id "a", "431")
      assert.equal("Service Unavailable\n", daemon.fetch(server[2], "/demo.one/"))
    end
    server:expect_log "error [^\n]*postgresql://127.0.0.1"
    assert.is_true(select(2, server:log():gsub(" error ", "")) < 6, server:log())
    assert.not_matches("traceback", server:log())
    healthy:check()
    cluster:start()
    reader:expect("GROUP demo.one", "211")
  end)
end)

describe("the command", function()
  it("loads libpq only for those who use it", function(t)
    local script = t:file [[
      local function has_libpq() return io.open("/proc/self/maps"):read("a"):find "libpq" ~= nil end
      require "tidewheel.nntp"
      print(has_libpq(), require "tidewheel.postgres" and has_libpq())
    ]]
    local argv = { process.TIDEWHEEL, "run", script, env = { LUA_CPATH = "" } }
    assert.equal("false\ttrue\n", process.output(argv))
  end)
end)
