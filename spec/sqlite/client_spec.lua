local json = require "tidewheel.json"
local loop = require "spec.support.loop"
local sqlite = require "tidewheel.sqlite"
local tw = require "tidewheel"

local code, raised = loop.code, loop.raised

local COUNT_TO = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < $1) "
local ENDLESS = math.maxinteger

describe("the SQLite client", function()
  local path
  before_each(function() path = os.tmpname() end)
  after_each(function()
    for _, suffix in ipairs { "", "-wal", "-shm", "-lock" } do
      os.remove(path .. suffix)
    end
  end)

  local function with_db(name, options, body)
    loop.wrap(it)(name, function(t)
      local db = t:own(assert(sqlite.open(path, options)))
      assert(db:script "CREATE TABLE notes (id integer PRIMARY KEY, text text)")
      body(db, t)
    end)
  end

  local function value(db, sql, ...) return assert(db:lists(sql, ...))[1][1] end
  local function notes(db) return value(db, "SELECT count(*) FROM notes") end
  local function add(db, id) return db:query("INSERT INTO notes (id) VALUES ($1)", id) end

  with_db("carries each kind of value there and back", {}, function(db)
    for _, case in ipairs {
      { "bigint", math.mininteger },
      { "boolean", false },
      { "boolean", true },
      { "float8", 0.1 },
      { "float8", -math.huge },
      { "text", "'); DROP TABLE notes; -- é" },
      { "text", "" },
      { "text", ("long"):rep(1 << 19) },
      { "bytea", "\0\\x\255" },
      { "bytea", "007" },
      { "uuid", "12345678123456781234567812345678" },
      { "bit(3)", "010" },
      { "json", "1.50" },
      { "jsonb", "12345678901234567890" },
      { "jsonb", nil },
      { "int", nil },
    } do
      assert(db:script(("DROP TABLE IF EXISTS t; CREATE TABLE t (v %s)"):format(case[1])))
      assert(db:query("INSERT INTO t VALUES ($1)", case[2]))
      local got = value(db, "SELECT v FROM t WHERE v IS $1", case[2])
      assert.same({ case[2], math.type(case[2]) }, { got, math.type(got) })
    end
    assert.is_nil(value(db, "SELECT $1", json.null))
    assert.equal("[]", json.encode(db:query "SELECT * FROM notes"))
    assert.matches("NaN", raised(db.query, db, "SELECT $1", 0 / 0))
    assert.matches("$1 cannot be a function", raised(db.query, db, "SELECT $1", print), 1, true)
  end)

  with_db("numbers its placeholders as PostgreSQL does", {}, function(db)
    local rows = db:lists("SELECT $2, $1, $2, '$3'; -- done", "a", "b")
    assert.same({ { "b", "a", "b", "$3" }, width = 4, affected = 1 }, rows)
    assert.matches("takes 2 values, not 1", raised(db.query, db, "SELECT $2", 1))
    assert.matches("CAST", raised(db.query, db, "SELECT $1::int", 1))
    assert.equal("42000", code(db:query "SELECT 1; DROP TABLE notes"))
    assert.equal(0, notes(db))
  end)

  with_db("decodes JSON columns on request", { decode = true }, function(db, t)
    assert(db:script "CREATE TABLE t (v jsonb)")
    assert(db:query("INSERT INTO t VALUES ($1)", { tide = { 1, 2 } }))
    assert.same({ tide = { 1, 2 } }, db:query("SELECT v FROM t")[1].v)
    assert.equal('{"tide":[1,2]}', value(t:own(sqlite.open(path)), "SELECT v FROM t"))
    assert(db:script "ALTER TABLE t ADD list int[]")
    assert.same({ 7 }, value(db, "UPDATE t SET list = $1 RETURNING list", { 7 }))
    assert(db:script "PRAGMA ignore_check_constraints = ON; INSERT INTO t (v) VALUES ('{')")
    assert.equal("22P02", code(db:query "SELECT v FROM t"))
  end)

  with_db("finds a type however its column or cast is written", {}, function(db)
    assert(db:transaction(
      function(tx)
        return tx:script [[
        CREATE TABLE IF NOT EXISTS main."a table" ( -- uuid uuid,
          id serial PRIMARY KEY, uuid UUID /* , */ NOT NULL, "json" text DEFAULT 'a bytea, b',
          [x y] Bytea CHECK (length([x y]) IN (3, 4)), n int -- last
          , UNIQUE (uuid, "json"));
        ALTER TABLE "a table" ADD COLUMN `z` bytea]]
      end
    ))
    local sql = 'INSERT INTO "a table" (uuid, [x y], z) VALUES ($1, $1, $1) RETURNING *'
    assert.same(
      { id = 1, uuid = "007", json = "a bytea, b", ["x y"] = "007", z = "007" },
      assert(db:query(sql, "007"))[1]
    )
    for _, type in ipairs { "bytea", "uuid", "jsonb", "int[]" } do
      assert.equal("[7]", value(db, ("SELECT cast (CAST($1 AS text) AS %s)"):format(type), "[7]"))
    end
    for _, broken in ipairs { "CREATE TABLE", "CREATE TABLE t (", "SELECT CAST(1 AS", "TABLE t (a," } do
      assert.equal("42000", code(db:query(broken)))
    end
  end)

  with_db("refuses a value or a type that would come back as something else", {}, function(db)
    assert(db:script "CREATE TABLE t (b boolean, i bigint, f double precision, j json)")
    for column, wrong in pairs { b = "false", i = 1.5, f = "deep", j = "{" } do
      assert.equal(
        "23514",
        code(db:query(("INSERT INTO t (%s) VALUES ($1)"):format(column), wrong))
      )
    end
    assert.same(
      { b = true, i = 7, f = 2.0 },
      db:query("INSERT INTO t VALUES ($1, $2, $3, NULL) RETURNING *", true, "007", 2)[1]
    )
    assert.matches("round", raised(db.script, db, "ALTER TABLE t ADD price numeric(30, 2)"))
    assert.matches("PRIMARY KEY", raised(db.script, db, "CREATE TABLE u (n serial)"))
    assert.matches("cast to date", raised(db.query, db, "SELECT CAST('2020-01-02' AS date)"))
    assert(db:script 'CREATE TABLE u (photo "bytea")') -- as another program would leave it
    assert.matches("u.photo", (select(2, sqlite.open(path))), 1, true)
  end)

  with_db("counts rows, and gives PostgreSQL's codes", {}, function(db)
    assert.equal(3, db:query(COUNT_TO .. "INSERT INTO notes (id) SELECT i FROM n", 3).affected)
    assert.same(
      { { id = 3 }, affected = 1 },
      db:query "DELETE FROM notes WHERE id = 3 RETURNING id"
    )
    assert.equal(0, db:query("CREATE TABLE t (id int NOT NULL REFERENCES notes)").affected)
    assert.equal("23505", code(add(db, 1)))
    assert.equal("23503", code(db:query "INSERT INTO t VALUES (9)"))
    assert.equal("23502", code(db:query "INSERT INTO t VALUES (NULL)"))
    assert.matches("no such column: missing", (select(2, db:query 'SELECT "missing" FROM notes')))
    assert.matches("RETURNING", (select(2, db:query "SELECT last_insert_rowid()")))
  end)

  with_db("sees each commit and each change to a table at once", {}, function(db)
    for id = 1, 3 do
      assert(add(db, id))
      assert.equal(id, notes(db))
      assert.equal(1 + id, db:lists("SELECT * FROM notes").width)
      assert(db:script(("ALTER TABLE notes ADD c%d int"):format(id)))
    end
  end)

  with_db("keeps more statements than it has room for, and virtual tables", {}, function(db)
    assert(db:script "CREATE VIRTUAL TABLE f USING fts5(text); INSERT INTO f VALUES ('neap tide')")
    for i = 1, 200 do
      assert.equal(i % 70, value(db, ("SELECT %d FROM f WHERE f MATCH $1"):format(i % 70), "neap"))
    end
  end)

  with_db("runs a script whole or not at all, and leaves nothing behind", {}, function(db)
    local twice = "INSERT INTO notes (id) VALUES (1); INSERT INTO notes (id) VALUES (1)"
    assert.equal("23505", code(db:script(twice)))
    assert.matches("not BEGIN", raised(db.query, db, "BEGIN"))
    assert(db:script "PRAGMA foreign_keys = OFF; CREATE TEMP TABLE notes (id); VACUUM")
    assert.equal(1, value(db, "PRAGMA foreign_keys"))
    assert(add(db, 1))
    assert.equal(1, notes(db))
  end)

  with_db("commits a transaction only if all of it succeeded", {}, function(db)
    local function after_adding(rest)
      return db:transaction(function(tx)
        assert(tx:send "INSERT INTO notes (id) VALUES (1)")
        assert.same({ 1, 0 }, { notes(tx), notes(db) })
        return rest(tx)
      end)
    end
    assert.same({ nil, "no" }, { after_adding(function() return nil, "no" end) })
    assert.matches("oops", raised(after_adding, function() error "oops" end))
    assert.matches("own transaction", raised(after_adding, function() add(db, 2) end))
    assert.matches("ended", raised(after_adding, function(tx) tx:query "ROLLBACK" end))
    local function fail(tx)
      add(tx, 1)
      assert.equal("25P02", code(add(tx, 2)))
    end
    assert.equal("23505", code(after_adding(fail)))
    local ended = after_adding(function(tx)
      assert(tx:script "SAVEPOINT s")
      fail(tx)
      assert(tx:script "ROLLBACK TO s")
      return tx
    end)
    assert.equal(1, notes(db))
    assert.matches("has ended", raised(add, ended, 2))
  end)

  with_db("serves others during a long statement, and stops it when cancelled", {}, function(db)
    for _, rest in ipairs { "SELECT max(i) FROM n", "INSERT INTO notes (id) SELECT max(i) FROM n" } do
      for _ = 1, 5 do
        assert.equal("timeout", code(tw.within(10, db.query, db, COUNT_TO .. rest, ENDLESS)))
      end
    end
    assert(add(db, 1))
    assert.equal(200000, value(db, COUNT_TO .. "SELECT max(i) FROM n", 200000))
    local function stall(tx) return add(tx, 2) and tw.await_sleep "1h" end
    assert.equal("timeout", code(tw.within(20, db.transaction, db, stall)))
    assert.equal(1, notes(db))
  end)

  with_db("times out a long statement, and a wait for another writer", {}, function(db, t)
    local other = t:own(sqlite.open(path, { timeout = 300 }))
    assert.equal("timeout", code(other:query(COUNT_TO .. "SELECT max(i) FROM n", ENDLESS)))
    assert(db:transaction(function() assert.equal("timeout", code(add(other, 1))) end))
    assert.equal(0, notes(db))
  end)

  with_db(
    "loses no update among several writers",
    { settings = { synchronous = "off" } },
    function(db, t)
      assert(db:query "INSERT INTO notes VALUES (0, 'count')")
      local function increment(tx)
        return tx:query("UPDATE notes SET id = $1", value(tx, "SELECT id FROM notes") + 1)
      end
      local pools = { db, db, t:own(sqlite.open(path)), t:own(sqlite.open(path)) }
      local fibers = {}
      for i, pool in ipairs(pools) do
        fibers[i] = tw.fiber(function()
          for _ = 1, 10 do
            assert(pool:transaction(increment))
          end
        end)
      end
      for _, fiber in ipairs(fibers) do
        fiber:await()
      end
      assert.equal(40, value(db, "SELECT id FROM notes"))
    end
  )

  it("blocks outside a fiber, and says why a file cannot be opened", function()
    local db <close> = assert(sqlite.open ":memory:")
    assert(db:script "CREATE TABLE notes (id int)")
    assert(db:transaction(add, 1))
    assert.equal(1, notes(db))
    db:close()
    assert.equal("closed", code(db:query "SELECT 1"))
    local missing = path .. ".d/app.db"
    assert.same(
      { nil, missing .. ": No such file or directory", "unavailable" },
      { sqlite.open(missing) }
    )
    assert(io.open(path, "w")):write(("not a database\n"):rep(20)):close()
    assert.equal("unavailable", code(sqlite.open(path)))
  end)
end)
