local loop = require "spec.support.loop"
local redis = require "tidewheel.redis"
local servers = require "spec.support.redis"
local tw = require "tidewheel"
local wait = require "spec.support.wait"

local it, code = loop.wrap(it), loop.code

local USERS = [[
user plain on >secret ~* &* +@all -@admin -@dangerous
user single on >secret ~* &* +@all -multi
]]

describe("a Redis client", function()
  local server
  setup(function() server = servers.start(USERS) end)
  teardown(function() server:close() end)

  local function connect(t, user, options)
    local url = user and server.url:gsub("//", "//" .. user .. ":secret@") or server.url
    return t:own(redis.client(url, options))
  end

  local function await_blocked(client, count)
    wait.till(
      "blocked clients",
      function() return client:call("INFO", "clients"):find("\nblocked_clients:" .. count .. "\r") end
    )
  end

  local LIST, SET = { "RPUSH", "jobs", "a", "b", "c" }, { "ZADD", "jobs", 0.1, "a", 2, "b", 3, "c" }

  for _, case in ipairs {
    { LIST, "BLPOP", "jobs", 0 },
    { LIST, "brpop", "other", "jobs", 0 },
    { LIST, "BLMPOP", 0, 2, "other", "jobs", "left", "COUNT", 2 },
    { LIST, "BLMPOP", 0, "1", "jobs", "RIGHT", "COUNT", 2 },
    { LIST, "BLMOVE", "jobs", "taken", "LEFT", "RIGHT", 0 },
    { LIST, "BRPOPLPUSH", "jobs", "taken", 0 },
    { SET, "BZPOPMIN", "jobs", 0 },
    { SET, "BZPOPMAX", "jobs", 0 },
    { SET, "BZMPOP", 0, 1, "jobs", "MIN", "COUNT", 2 },
  } do
    it("consumes nothing in a cancelled " .. table.concat(case, " ", 2), function(t)
      local client, fill = connect(t), case[1]
      local function is_whole()
        local all = fill == LIST and client:call("LRANGE", "jobs", 0, -1)
          or client:call("ZRANGE", "jobs", 0, -1)
        return table.concat(all) == "abc" and client:call("EXISTS", "taken") == 0
      end
      for round = 1, 4 do
        local is_handed_out, consumer = round % 2 == 0, round > 2 and connect(t, "plain") or client
        client:call "FLUSHALL"
        local waiting = tw.fiber(consumer.call, consumer, table.unpack(case, 2))
        await_blocked(client, 1)
        if is_handed_out then tw.fiber(client.call, client, table.unpack(fill)) end
        waiting:cancel()
        assert.is_false(pcall(waiting.await, waiting))
        if not is_handed_out then client:call(table.unpack(fill)) end
        wait.till("every job to be there", is_whole)
        await_blocked(client, 0)
      end
    end)
  end

  it("ends a wait that times out, also for a user who may not unblock", function(t)
    local admin = connect(t)
    admin:call "FLUSHALL"
    for _, user in ipairs { false, "plain" } do
      local client = connect(t, user, { timeout = "200ms" })
      assert.equal("timeout", code(client:pipeline { { "BLPOP", "x", 0 }, { "BLPOP", "y", 0 } }))
      await_blocked(admin, 0)
    end
  end)

  it("waits as long as it is asked to, for a user who may not unblock", function(t)
    local client = connect(t, "plain")
    assert.is_false(client:call("BLPOP", "later", 0.25))
    assert.equal("redis", code(client:call("BLPOP", "later", "soon")))
    local job = tw.fiber(client.call, client, "BLPOP", "later", 0)
    assert.is_false(client:call("BLMPOP", 0.25, 1, "other", "LEFT"))
    client:call("RPUSH", "later", "one")
    assert.same({ "later", "one" }, job:await())
  end)

  it("answers other calls while some block", function(t)
    local client = connect(t)
    client:call "FLUSHALL"
    local job = tw.fiber(client.call, client, "BLPOP", "jobs", 0)
    local entry = tw.fiber(client.call, client, "XREAD", "block", 0, "STREAMS", "log", "$")
    local copies = tw.fiber(client.call, client, "WAIT", 1, 0)
    await_blocked(client, 3)
    client:pipeline { { "RPUSH", "jobs", "one" }, { "XADD", "log", "1-1", "k", "v" } }
    assert.same({ "jobs", "one" }, job:await())
    assert.same({ { "log", { { "1-1", { "k", "v" } } } } }, entry:await())
    copies:cancel()
    await_blocked(client, 0)
    assert.same({ false }, client:transaction { { "BLPOP", "jobs", 0 } })
  end)

  it("says which commands took effect when one has failed", function(t)
    local client = connect(t)
    for _, method in ipairs { "transaction", "pipeline" } do
      client:call "FLUSHALL"
      local list = { { "INCR", "n" }, { "LPOP", "n" }, { "INCR", "n" } }
      local result, problem, why, replies = client[method](client, list)
      assert.same({ nil, "partial", 1, 2 }, { result, why, replies[1], replies[3] })
      assert.matches("WRONGTYPE.*command 2 of 3 failed; 2 of the others took effect", problem)
      assert.matches("^WRONGTYPE", replies[2].error)
    end
    assert.equal("partial", code(connect(t, "single"):transaction { { "INCR", "n" } }))
    assert.equal("3", client:call("GET", "n"))
  end)

  it("follows a failover, and tells publishers, readers and subscribers", function(t)
    local old = t:own(servers.start("repl-diskless-sync-delay 0\n" .. USERS))
    local new = t:own(servers.start(USERS .. "replicaof " .. old.address:gsub(":", " ")))
    local primary = old
    local function relay(from, to)
      for bytes in function() return from:read_some() end do
        if not to:write(bytes) then break end
      end
      to:close()
    end
    local name = t:listen(function(conn) -- stands for a name that follows the primary
      local upstream <close> = assert(tw.connect(primary.address))
      tw.nursery(function(nursery)
        nursery:spawn(relay, upstream, conn)
        relay(conn, upstream)
      end)
    end)
    local function by_name(login) return t:own(redis.client("redis://" .. login .. name.address)) end
    local publisher, reader, admin =
      by_name "plain:secret@", by_name "", t:own(redis.client(old.url))
    local news <close> = assert(by_name("plain:secret@"):subscribe "news")
    local more <close> = assert(reader:subscribe "more")
    wait.till("the replica", function() return admin:call("WAIT", 1, 100) == 1 end)
    assert(publisher:call("SET", "tide", "high") and publisher:call("WAIT", 1, 0) == 1)
    assert.equal("high", t:own(redis.client(new.url)):call("GET", "tide"))
    assert.equal("high", reader:call("GET", "tide"))

    assert(admin:call "FAILOVER")
    local state = "role:slave.*master_failover_state:no%-failover"
    wait.till("the failover", function() return (admin:call "INFO" or ""):find(state) end)
    primary = new
    assert.equal("reset", code(publisher:call("PUBLISH", "elsewhere", "astray")))
    assert.equal("lost", code(news:get()))
    assert.equal("lost", code(more:get()))
    t:expect_log "subscriptions are interrupted: the server has become a replica"
    assert.equal(1, publisher:call("PUBLISH", "news", "heard"))
    assert.equal("heard", news:get())
    wait.till("the reader to notice", function() return not reader:call("GET", "tide") end)
    assert.equal("OK", reader:call("SET", "tide", "low"))
    assert.equal("reset", code(admin:call("PUBLISH", "news", "on a replica")))
  end)
end)
