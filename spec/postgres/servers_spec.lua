local Nntp = require "tidewheel.nntp"
local daemon = require "spec.support.daemon"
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

describe("a server whose PostgreSQL is down", function()
  it("tells clients to come back, and logs each cause once", function(t)
    local cluster = t:own(postgres.start())
    local url = cluster:database()
    process.output { process.TIDEWHEEL, "news", "create", url, "demo.one" }
    local server = t:server { ["config.lua"] = WITH_ARCHIVE:format(url, url) }
    local reader = support.connect(t, server[1])
    cluster:stop()
    for _ = 1, 20 do
      assert.equal("403 Unavailable; try again later", reader:ask "GROUP demo.one")
      reader:expect("IHAVE " .. news.id "a", "436", "CHECK " .. news.id "a", "431")
      assert.equal("Service Unavailable\n", daemon.fetch(server[2], "/demo.one/"))
    end
    server:expect_log "error [^\n]*postgresql://127.0.0.1"
    assert.is_true(select(2, server:log():gsub(" error ", "")) < 6, server:log())
    assert.not_matches("traceback", server:log())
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
