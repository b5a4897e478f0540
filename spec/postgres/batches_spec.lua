local facts_of = require "tidewheel.postgres.facts"
local loop = require "spec.support.loop"
local postgres = require "tidewheel.postgres"
local support = require "spec.support.postgres"
local tw = require "tidewheel"
local wait = require "spec.support.wait"

local code = loop.code

-- now() is the time at which a transaction began, so it tells which reads went together.
local SHARE = "SELECT 60 / $1::int AS share, now() AS began"
local LOCKED = "SELECT id FROM locked"

describe("a busy PostgreSQL pool", function()
  local cluster
  setup(function()
    cluster = support.start()
    cluster:sql "CREATE TABLE locked AS SELECT 1 AS id"
    cluster:sql [[
      CREATE SEQUENCE tickets;
      CREATE VIEW ticket AS SELECT nextval('tickets') AS number;
      CREATE VIEW bell AS SELECT pg_notify('bell', 'rung')::text]]
  end)
  teardown(function() cluster:close() end)

  it("shares only what cannot have an effect", function()
    for sql, expected in pairs {
      ["SELECT count(*), lower (a) FROM t WHERE b IN ($1, 'f(') AND (c OR d)"] = true,
      ["SELECT nextval('s')"] = false,
      ['SELECT "count"(1)'] = false,
      ["SELECT mine.count(1)"] = false,
      ["SELECT écount /* */ (1)"] = false,
      ["SELECT * FROM t FOR UPDATE"] = false,
      ["SELECT * INTO u FROM t"] = false,
      ["WITH d AS (DELETE FROM t RETURNING a) SELECT * FROM d"] = false,
      ["INSERT INTO t VALUES (1)"] = false,
    } do
      assert.equal(expected, facts_of(sql).only_reads, sql)
    end
  end)

  ---Queues the calls, as if they had been quick before, while the one connection is taken.
  local function queued(db, calls)
    return assert(db:transaction(function()
      local fibers = {}
      for i, call in ipairs(calls) do
        facts_of(call[1]).cost = 0
        fibers[i] = loop.parked(db.query, db, table.unpack(call))
      end
      return fibers
    end))
  end

  for _, way in ipairs { "directly", "with `prepare`", "through PgBouncer" } do
    local function with_pool(name, body)
      loop.wrap(it)(name .. ", " .. way, function(t)
        local url = cluster:url()
        if way == "through PgBouncer" then
          local bouncer
          bouncer, url = cluster:bouncer(url, 3)
          t:own(bouncer)
        end
        local options = { size = 1, prepare = way == "with `prepare`" }
        options.settings = { timezone = "Asia/Tokyo" }
        local db = t:own(postgres.open(url, options))
        assert(db:query(SHARE, 1))
        body(db, t)
      end)
    end

    with_pool("sends waiting reads together, and gives each its own rows", function(db)
      local echo = "SELECT $1::bytea AS echo"
      wait.till("a batch that ends in time", function()
        local rows = {}
        local calls = { { SHARE, 1 }, { SHARE, 2 }, { echo, "\\x41" }, { echo, "b" }, { SHARE, 3 } }
        for i, fiber in ipairs(queued(db, calls)) do
          rows[i] = assert(fiber:await())[1]
        end
        assert.same(
          { 60, 30, "\\x41", "b", 20 },
          { rows[1].share, rows[2].share, rows[3].echo, rows[4].echo, rows[5].share }
        )
        assert.matches("+09$", rows[2].began)
        return rows[1].began == rows[5].began
      end)
    end)

    with_pool("keeps a failure to its own call", function(db)
      local fibers = queued(db, { { SHARE, 1 }, { SHARE, 0 }, { SHARE, 3 } })
      assert.equal("22012", code(fibers[2]:await()))
      assert.same({ 60, 20 }, { fibers[1]:await()[1].share, fibers[3]:await()[1].share })
    end)

    with_pool("keeps a cancellation to its own call", function(db)
      for turns = 0, 5 do
        local fibers = queued(db, { { SHARE, 1 }, { SHARE, 2 }, { SHARE, 3 } })
        for _ = 1, turns // 2 do
          tw.yield()
        end
        fibers[1 + turns % 2]:cancel()
        assert.equal(20, fibers[3]:await()[1].share)
      end
    end)

    with_pool("takes one number from a sequence that a view hides", function(db)
      local sql = "SELECT number FROM ticket -- " .. way
      local last = db:query(sql)[1].number
      local fibers = queued(db, { { SHARE, 1 }, { sql }, { SHARE, 0 } })
      assert.equal(last + 1, fibers[2]:await()[1].number)
      assert.equal("22012", code(fibers[3]:await()))
      assert.is_true(facts_of(SHARE).only_reads)
    end)

    with_pool("sends a hidden notification once, whenever its batch is given up", function(db, t)
      local bell <close> = assert(t:own(postgres.open(cluster:url())):listen "bell")
      for turns = 0, 40 do
        local fibers = queued(db, { { SHARE, 1 }, { "SELECT * FROM bell" } })
        for _ = 1, turns * turns // 4 do
          tw.yield()
        end
        fibers[1]:cancel()
        assert(fibers[2]:await())
        assert(db:query "NOTIFY bell, 'end'")
        assert.same({ "rung", "end" }, { bell:get(), (bell:get()) })
      end
    end)

    with_pool("does not keep a read behind one that has stalled", function(db, t)
      local stalled
      assert(t:own(postgres.open(cluster:url())):transaction(function(tx)
        assert(tx:query "LOCK locked")
        local fibers = queued(db, { { SHARE, 2 }, { LOCKED } })
        assert.equal(30, fibers[1]:await()[1].share)
        stalled = fibers[2]
      end))
      assert.equal(1, stalled:await()[1].id)
    end)
  end
end)
