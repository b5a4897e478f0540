local bystander = require "spec.support.bystander"
local certs = require "spec.support.certs"
local http = require "spec.support.http"
local loop = require "spec.support.loop"
local postgres = require "tidewheel.postgres"
local support = require "spec.support.postgres"
local tw = require "tidewheel"
local wait = require "spec.support.wait"

local code, raised = loop.code, loop.raised

describe("the PostgreSQL client", function()
  local cluster
  setup(function() cluster = support.start() end)
  teardown(function() cluster:close() end)

  local function with_pool(name, options, body)
    loop.wrap(it)(name, function(t)
      local db = t:own(postgres.open(cluster:url(), options))
      assert(db:script "DROP TABLE IF EXISTS notes; CREATE TABLE notes (id int PRIMARY KEY)")
      body(db, t)
    end)
  end

  local function value(db, sql, ...) return assert(db:lists(sql, ...))[1][1] end
  local function notes(db) return value(db, "SELECT count(*) FROM notes") end
  local function backend(db) return value(db, "SELECT pg_backend_pid()") end

  with_pool("carries each kind of value there and back", {}, function(db)
    for _, case in ipairs {
      { "bigint", math.mininteger },
      { "int", -7 },
      { "smallint", -300 },
      { "boolean", false },
      { "boolean", true },
      { "float8", 0.1 },
      { "float8", -math.huge },
      { "text", "'); DROP TABLE notes; -- é" },
      { "text", "" },
      { "bytea", "\0\\x\255" },
      { "numeric", "12345678901234567890.10" },
      { "date", "2024-02-29" },
      { "int", nil },
    } do
      -- A numeric column beside it has the row sent as text.
      for _, beside in ipairs { "", ", 1.5" } do
        local got = value(db, ("SELECT $1::%s%s"):format(case[1], beside), case[2])
        assert.same({ case[2], math.type(case[2]) }, { got, math.type(got) })
      end
    end
    assert.equal(3, value(db, "SELECT $1::int", 3.0))
  end)

  with_pool("sends a table as an array, or as JSON", {}, function(db)
    local words = { 'a"b', "c\\", "NULL", "{d,e}" }
    local rows = db:lists("SELECT unnest($1::text[])", words)
    assert.same(words, { rows[1][1], rows[2][1], rows[3][1], rows[4][1] })
    assert.equal("\0", value(db, "SELECT ($1::bytea[])[1]", { "\0" }))
    assert.equal("flood", value(db, "SELECT $1::jsonb ->> 'tide'", { tide = "flood" }))
    assert.matches("without gaps", raised(db.query, db, "SELECT $1::int[]", { x = 1 }))
  end)

  with_pool("names columns, and counts the rows touched", {}, function(db)
    local rows = db:query "INSERT INTO notes VALUES (1), (2) RETURNING id, NULL AS nothing"
    assert.same({ { id = 1 }, { id = 2 }, affected = 2 }, rows)
    assert.same({ affected = 0 }, db:query "")
  end)

  with_pool("moves values that are larger than the socket's buffers", {}, function(db)
    local large = ("\0tide"):rep(2 << 20)
    assert.is_true(large == value(db, "SELECT $1::bytea", large))
  end)

  with_pool("reports failures by SQLSTATE, and keeps the connection", { size = 1 }, function(db)
    local before = backend(db)
    assert.equal("42601", code(db:query "SELEKT"))
    assert.equal("42601", code(db:query "SELECT 1; SELECT 2"))
    assert.equal("23505", code(db:query("INSERT INTO notes VALUES ($1), ($1)", 1)))
    assert.equal("22021", code(db:query("SELECT $1::text", "cut\0short")))
    assert.matches("takes 1 values, not 0", raised(db.query, db, "SELECT $1::int"))
    assert.matches("cannot be a function", raised(db.query, db, "SELECT $1::int", print))
    assert.matches("use transaction", raised(db.query, db, "BEGIN"))
    assert.equal(before, backend(db))
    assert.equal("unsupported", code(db:query "COPY notes FROM STDIN"))
    assert.equal(0, notes(db))
  end)

  local KEEPING = { size = 1, prepare = true }

  with_pool("follows a change of a table, and any number of statements", KEEPING, function(db)
    assert(db:query "SELECT * FROM notes")
    assert(db:script "ALTER TABLE notes ADD mood text; INSERT INTO notes VALUES (1, 'calm')")
    assert.equal("calm", db:query("SELECT * FROM notes")[1].mood)
    for n = 1, 300 do
      assert.equal("42P01", code(db:query "SELECT * FROM missing"))
      assert.equal(n + 1, value(db, "SELECT $1::int + " .. n, 1))
    end
    assert.equal(256, value(db, "SELECT count(*) FROM pg_prepared_statements"))
  end)

  with_pool("stays whole when the server has dropped its statements", KEEPING, function(db)
    local function insert_and_undo(tx)
      local inserted, problem, state = tx:query "INSERT INTO notes VALUES (1)"
      return nil, problem or "undone", inserted and "undone" or state
    end
    assert.equal("undone", code(db:transaction(insert_and_undo)))
    assert(db:script [[CREATE FUNCTION forget() RETURNS void LANGUAGE sql AS 'DEALLOCATE ALL';
      SELECT forget()]])
    assert.equal("26000", code(db:transaction(insert_and_undo)))
    assert.equal("undone", code(db:transaction(insert_and_undo)))
    assert.equal(0, notes(db))
  end)

  with_pool("shares a few connections among many fibers", { size = 3 }, function(db)
    local seen, count = {}, 0
    tw.nursery(function(nursery)
      for n = 1, 50 do
        nursery:spawn(function()
          local row = db:query("SELECT $1::int AS n, pg_backend_pid() AS pid", n)[1]
          assert.equal(n, row.n)
          count, seen[row.pid] = count + (seen[row.pid] and 0 or 1), true
        end)
      end
    end)
    assert.is_true(count <= 3)
  end)

  with_pool("never gives a cancelled call's reply to the next", { size = 1 }, function(db)
    for n = 1, 40 do
      local sleep = n == 20 and 60 or 0.002
      local sql = "SELECT 'old' FROM pg_sleep($1) -- " .. n % 8
      local ok, rows = pcall(tw.with_timeout, n % 4, db.lists, db, sql, sleep)
      assert.equal(ok and "old" or "timeout", ok and rows[1][1] or rows.kind)
      assert.equal(n, value(db, "SELECT $1::int", n))
    end
    local sleepers = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
    wait.till("the server to drop the statement", function() return value(db, sleepers) == 0 end)
  end)

  with_pool("commits a transaction, and passes on its results", {}, function(db)
    local function insert(tx, id)
      assert(tx:send("INSERT INTO notes VALUES ($1)", id))
      return notes(tx), notes(db)
    end
    assert.same({ 1, 0 }, { db:transaction(insert, 1) })
    assert.equal(1, notes(db))
    assert.is_true(db:transaction(function() end))
    local kept = db:transaction(function(tx) return tx end)
    assert.matches("has ended", raised(kept.query, kept, "SELECT 1"))
  end)

  with_pool("rolls back however else a transaction ends", { size = 1 }, function(db)
    local function try(ending)
      return db:transaction(function(tx)
        assert(tx:query "INSERT INTO notes VALUES (1)")
        return ending(tx)
      end)
    end
    assert.equal("oops", raised(try, function() error("oops", 0) end))
    assert.same({ nil, "no" }, { try(function() return nil, "no" end) })
    assert.is_false(try(function() return false end))
    for _, method in ipairs { "query", "send" } do
      local function ignore_failure(tx)
        tx[method](tx, "INSERT INTO notes VALUES (1)")
        tx:query "SELECT 1"
      end
      assert.equal("23505", code(try(ignore_failure)))
    end
    assert.equal("23505", code(try(function(tx) tx:send "INSERT INTO notes VALUES (1)" end)))
    for _, pause in ipairs {
      function() tw.await_sleep(60000) end,
      function(tx) tx:query "SELECT pg_sleep(60)" end,
    } do
      assert.equal("timeout", raised(tw.with_timeout, 50, try, pause).kind)
    end
    local function swallow(tx) pcall(tw.with_timeout, 5, tx.query, tx, "SELECT pg_sleep(60)") end
    assert.equal("closed", code(try(swallow)))
    assert.equal(0, notes(db))
  end)

  with_pool("runs nothing more in a transaction that a statement has ended", {}, function(db)
    for _, ending in ipairs { "COMMIT", "ROLLBACK" } do
      local function end_early(tx)
        assert.matches("ended the transaction", raised(tx.query, tx, ending))
        tx:query "INSERT INTO notes VALUES (1)"
      end
      assert.equal("closed", code(db:transaction(end_early)))
    end
    assert.equal(0, notes(db))
  end)

  with_pool("goes on from a savepoint", {}, function(db)
    assert(db:transaction(function(tx)
      assert(tx:script "INSERT INTO notes VALUES (1); SAVEPOINT before")
      assert.equal("23505", code(tx:query "INSERT INTO notes VALUES (1)"))
      assert(tx:query "ROLLBACK TO before")
    end))
    assert.equal(1, notes(db))
  end)

  with_pool("bounds the waits for a greeting, a connection and a reply", {}, function(_, t)
    local db = t:own(postgres.open(cluster:url(), { size = 1, timeout = "300ms" }))
    assert.equal("timeout", code(db:query "SELECT pg_sleep(60)"))
    wait.till("a transaction", function()
      return db:transaction(function() assert.equal("timeout", code(db:query "SELECT 1")) end)
    end)
    local silent = t:listen(function(conn) conn:read(1 << 10) end)
    local stuck =
      t:own(postgres.open("postgresql://" .. silent.address .. "/x", { timeout = "50ms" }))
    assert.equal("timeout", code(stuck:query "SELECT 1"))
  end)

  loop.wrap(it)("fails while the server is down, and then connects again", function(t)
    local own = t:own(support.start())
    local db, idle = t:own(postgres.open(own:url())), t:own(postgres.open(own:url()))
    assert(db:query "SELECT 1" and idle:query "SELECT 1")
    local healthy, sleeper = t:bystander(), loop.parked(db.query, db, "SELECT pg_sleep(60)")
    own:stop()
    assert.equal("closed", code(sleeper:await()))
    assert.equal("unavailable", code(db:query "SELECT 1"))
    healthy:check()
    own:start()
    assert.same({ 1, 1 }, { value(db, "SELECT 1"), value(idle, "SELECT 1") })
  end)

  with_pool("fails in time while the server hangs, and then goes on", {}, function(_, t)
    local db, healthy = t:own(postgres.open(cluster:url(), { timeout = 500 })), t:bystander()
    wait.till("a connection", function() return db:query "SELECT 1" end)
    do
      local _frozen <close> = cluster:freeze()
      local asking = loop.parked(db.query, db, "SELECT 'late'")
      local connecting = loop.parked(db.query, db, "SELECT 'late'")
      healthy:check()
      assert.same({ "timeout", "timeout" }, { code(asking:await()), code(connecting:await()) })
    end
    assert.equal(
      "fresh",
      wait.till("a reply", function() return db:lists "SELECT 'fresh'" end)[1][1]
    )
  end)

  with_pool("rolls back when a handler's client resets", { size = 2 }, function(db, t)
    local waiting, closed = 0, 0
    local function hold(tx, in_database)
      local _cleanup <close> = loop.on_exit(function() closed = closed + 1 end)
      assert(tx:query "INSERT INTO notes VALUES (1)")
      waiting = waiting + 1
      return in_database and tx:query "SELECT pg_sleep(60)" or tw.await_sleep(60000)
    end
    local _, listener = http.serve(t, function(req)
      if req.path ~= "/" then db:transaction(hold, req.path == "/database") end
      return 200, {}, tostring(notes(db))
    end)
    local healthy = t:bystander(listener, bystander.http())
    for round, path in ipairs { "/handler", "/database" } do
      local client = t:connect(listener)
      client:write(http.head("GET " .. path))
      wait.till("the transaction", function() return waiting == round end)
      healthy:check()
      client:reset()
      wait.till("the handler to end", function() return closed == round end)
    end
    assert(db:query "INSERT INTO notes VALUES (1)") -- it would wait for a transaction that was open
    healthy:stop()
  end)

  loop.wrap(it)("takes a standby first, if the URL prefers one", function(t)
    local standby = t:own(support.start())
    standby.folder:write("data/standby.signal", "")
    standby:restart()
    local url = cluster:url():gsub("/postgres$", ",127.0.0.1:" .. standby.port .. "%0")
    local db = t:own(postgres.open(url .. "?target_session_attrs=prefer-standby"))
    assert.is_true(value(db, "SELECT pg_is_in_recovery()"))
    standby:stop()
    assert.is_false(value(db, "SELECT pg_is_in_recovery()"))
  end)

  loop.wrap(it)("keeps to connect_timeout, and gives every host's failure", function(t)
    local silent = t:listen(function(conn) conn:read(1 << 10) end)
    local url = "postgresql://tester:wrong@127.0.0.1:%d,%s/postgres?connect_timeout=1"
    local db = t:own(postgres.open(url:format(cluster.port, silent.address), { timeout = false }))
    assert.matches("authentication failed.* timed out", select(2, db:query "SELECT 1"))
  end)

  loop.wrap(it)("verifies the server over TLS, and moves large values through it", function(t)
    local own, tls = t:own(support.start()), certs.server()
    own:use_tls(tls)
    local url = own:url():gsub("127.0.0.1", "localhost") .. "?sslmode=verify-full&sslrootcert="
    local db, large = t:own(postgres.open(url .. certs.ca())), ("tide"):rep(1 << 20)
    assert.is_true(large == value(db, "SELECT $1::text", large))
    assert.equal("unavailable", code(t:own(postgres.open(url .. "/dev/null")):query "SELECT 1"))
  end)

  with_pool("tries each host, by name, and applies its settings", {}, function(_, t)
    local gone = t:listen(function() end)
    gone:close()
    local url = cluster:url():gsub("127.0.0.1", gone.address .. ",localhost")
    local db = t:own(postgres.open(url, { settings = { timezone = "Asia/Tokyo" } }))
    assert.equal("Asia/Tokyo", value(db, "SHOW timezone"))
  end)

  with_pool("keeps passwords out of its messages", {}, function(_, t)
    for _, password in ipairs { "hush", "a@hush", "hush/hush", "1/hush", "hush%zz", "h?ush=hush" } do
      local url = ("postgresql://tester:%s@127.0.0.1:%d/postgres"):format(password, cluster.port)
      local db, problem = postgres.open(url)
      if db then problem = select(2, t:own(db):query "SELECT 1") end
      assert.not_matches("hush", problem)
    end
  end)

  it("is not upset by a pool that was dropped without being closed", function()
    tw.run(function()
      for n = 1, 3 do
        assert.equal(n, value(postgres.open(cluster:url()), "SELECT $1::int", n))
        collectgarbage()
      end
    end)
    collectgarbage()
    collectgarbage()
  end)

  it("blocks outside a fiber, and lasts from one run to the next", function()
    local db <close> = assert(postgres.open(cluster:url()))
    local first = backend(db)
    assert.same({ first, first, first }, { tw.run(backend, db), tw.run(backend, db), backend(db) })
  end)
end)
