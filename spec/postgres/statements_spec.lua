local json = require "tidewheel.json"
local loop = require "spec.support.loop"
local news = require "tidewheel.news"
local nntp = require "spec.nntp.support"
local postgres = require "tidewheel.postgres"
local process = require "spec.support.process"
local support = require "spec.support.postgres"
local tw = require "tidewheel"

local code, raised, it = loop.code, loop.raised, loop.wrap(it)

local function value(db, sql, ...) return assert(db:lists(sql, ...))[1][1] end

describe("PostgreSQL", function()
  local cluster
  setup(function() cluster = support.start() end)
  teardown(function() cluster:close() end)

  for _, way in ipairs { "directly", "through PgBouncer" } do
    describe("reached " .. way, function()
      ---Gives a function that opens pools on an empty schema, by way of `size` server connections.
      local function opener(t, size)
        local url = cluster:url()
        cluster:sql "DROP SCHEMA public CASCADE; CREATE SCHEMA public"
        if way ~= "directly" then
          local bouncer
          bouncer, url = cluster:bouncer(url, size)
          t:own(bouncer)
        end
        return function(options)
          options = options or {}
          options.size = size
          return t:own(postgres.open(url, options))
        end
      end

      it("runs only the SQL that was asked for, with or without `prepare`", function(t)
        local open = opener(t, 3)
        for _, prepare in ipairs { false, true } do
          local db = open { prepare = prepare }
          assert(db:script [[DROP TABLE IF EXISTS t;
            CREATE TABLE t AS SELECT id, 'a\b' AS note FROM generate_series(1, 1100) id]])
          tw.nursery(function(nursery)
            nursery:spawn(function()
              for id = 1, 100 do
                assert.equal(id, value(db, "SELECT id FROM t WHERE id = $1", id))
              end
            end)
            for _, first in ipairs { 1001, 1051 } do
              nursery:spawn(function()
                for id = first, first + 49 do
                  local sql = "DELETE FROM t WHERE id = $1 AND note = $2"
                  assert.equal(1, assert(db:query(sql, id, "a\\b")).affected)
                end
              end)
            end
          end)
          assert.equal("1000 1000", value(db, "SELECT count(*) || ' ' || max(id) FROM t"))
        end
      end)

      it("gives a value the type that its column has now", function(t)
        local db = opener(t, 1)()
        for _, case in ipairs {
          { "date", "timestamp", "2024-02-29 10:30:00" },
          { "real", "float8", 0.1234567890123 },
          { "int", "bigint", 1 << 40, before = 1 },
          { "text", "bytea", "\\x41" },
          { "bytea", "text", "\\x41" },
          { "int[]", "jsonb", { 1, 2 }, after = "[1, 2]" },
        } do
          assert(db:script("DROP TABLE IF EXISTS t; CREATE TABLE t (v " .. case[1] .. ")"))
          assert(db:query("INSERT INTO t VALUES ($1)", case.before or case[3]))
          cluster:sql(("DELETE FROM t; ALTER TABLE t ALTER v TYPE %s USING NULL"):format(case[2]))
          assert(db:query("INSERT INTO t VALUES ($1)", case[3]))
          assert.equal(case.after or case[3], value(db, "SELECT v FROM t"))
        end
      end)

      it("never repeats a statement that has begun to run", function(t)
        local open = opener(t, 1)
        assert(open():script [[
          CREATE SEQUENCE runs; CREATE TABLE t (n int);
          CREATE PROCEDURE half() LANGUAGE plpgsql AS $$ BEGIN
            INSERT INTO t VALUES (1); COMMIT; RAISE feature_not_supported; END $$;
          CREATE FUNCTION counted() RETURNS int LANGUAGE plpgsql AS $$ BEGIN
            PERFORM nextval('runs'); RAISE feature_not_supported; END $$]])
        for _, db in ipairs { open(), open { prepare = true } } do
          for _, sql in ipairs { "CALL half()", "SELECT counted()" } do
            assert(db:query "SELECT 1")
            assert.same({ "0A000", "0A000" }, { code(db:query(sql)), code(db:query(sql)) })
          end
        end
        assert.equal("4|4", cluster:sql "SELECT count(*), max(last_value) FROM t, runs")
      end)

      it("takes whatever JSON decodes to", function(t)
        local db = opener(t, 1)()
        assert(db:script [[CREATE DOMAIN doc AS jsonb; CREATE DOMAIN blob AS bytea;
          CREATE TYPE mood AS ENUM ('calm')]])
        for _, case in ipairs {
          { "int", "null", nil },
          { "jsonb", "null", nil },
          { "bigint", "1e15", "1000000000000000" },
          { "numeric", "1e19", "10000000000000000000" },
          { "bigint[]", "[1e15, null, 2.0]", "{1000000000000000,NULL,2}" },
          { "int[]", "[[1, null], [3, 4]]", "{{1,NULL},{3,4}}" },
          { "int[]", "[]", "{}" },
          { "float8[]", "[0.1, 1e300]", "{0.1,1e+300}" },
          { "text[]", '["NULL", null]', '{"NULL",NULL}' },
          { "boolean[]", "[false, null]", "{f,NULL}" },
          { "mood[]", '["calm"]', "{calm}" },
          { "jsonb", "[]", "[]" },
          { "jsonb", "false", "false" },
          { "jsonb", '{"a": [null]}', '{"a": [null]}' },
          { "jsonb[]", '[{"a": 1}, [2], {}]', [[{"{\"a\": 1}",[2],"{}"}]] },
          { "doc", "[1]", "[1]" },
          { "doc[]", "[[1]]", "{[1]}" },
          { "blob", [["\\x41\u0000"]], "\\x5c78343100" },
          { "bytea", '"é"', "\\xc3a9" },
        } do
          local sql = ("SELECT $1::%s::text"):format(case[1])
          assert.equal(case[3], value(db, sql, json.decode(case[2])))
        end
        assert.matches("cannot be a table", raised(db.query, db, "SELECT $1::text", { "a" }))
        assert.equal("$2", value(db, "SELECT '$2' -- $3\nWHERE $1", true))
      end)

      it("gives arrays and JSON as Lua values on request", function(t)
        local open = opener(t, 1)
        local null = json.null
        for _, db in ipairs { open { decode = true }, open { decode = true, prepare = true } } do
          for _, case in ipairs {
            { "int[]", { { 1, null }, { -3, 4 } } },
            { "bigint[]", { math.mininteger, math.maxinteger } },
            { "float8[]", { 0.1, 2.0, -math.huge } },
            { "boolean[]", { true, false, null } },
            { "text[]", { "NULL", null, "", 'a"b\\', "{c, d}", " é " } },
            { "bytea[]", { "\0\\x\255" } },
            { "numeric[]", { "1.10" } },
            { "timestamp[]", { "2024-02-29 10:30:00" } },
            { "jsonb", { a = { 1, null, "b" } } },
            { "json", false },
            { "jsonb[]", { { a = '"' }, { 2 } } },
            { "int[]", nil },
            { "text", "{1}" },
          } do
            local sql = ("SELECT $1::%s AS v"):format(case[1])
            assert.same({ { v = case[2] }, affected = 1 }, db:query(sql, case[2]))
            assert.same(
              { case[2] },
              db:transaction(function(tx) return tx:lists(sql, case[2]) end)[1]
            )
          end
          assert.equal("[]", json.encode(value(db, "SELECT '{}'::int[]")))
          assert.same({ 7, 8 }, value(db, "SELECT '[0:1]={7,8}'::int[]"))
          assert.equal("22P02", code(db:query "SELECT '[1e999]'::json"))
        end
      end)

      it("gives rows that encode as a JSON array", function(t)
        local db = opener(t, 1)()
        assert.equal("[]", json.encode(db:query "SELECT 1 WHERE false"))
        local rows = db:query "SELECT 7 AS n"
        assert.same({ '[{"n":7}]', 1 }, { json.encode(rows), rows.affected })
        local plain = require "tidewheel.core.plain" -- as `shared.set` keeps them
        assert.same({ true, rows }, { plain.decode(plain.encode(rows)) })
        rows = db:lists "VALUES (NULL, 1, NULL), (NULL, NULL, NULL)"
        assert.equal("[[null,1,null],[null,null,null]]", json.encode(rows))
      end)

      it("gives each pool its own settings", function(t)
        local open = opener(t, 1)
        local plain, db =
          open(), open {
            settings = {
              search_path = [[Other, "a,""b", $user]],
              ["app.name"] = "it's \\",
              default_transaction_read_only = true,
            },
          }
        local sql = "SELECT current_setting('search_path') || current_setting('app.name')"
        local expected = [[other, "a,""b", "$user"it's \]]
        assert.equal(expected, value(db, sql))
        assert.equal('"$user", public', value(plain, "SHOW search_path"))
        assert.equal("25006", code(db:query "CREATE TABLE t ()"))
        assert.equal("25006", code(db:script "CREATE TABLE t ()"))
        assert(plain:script "CREATE TABLE t ()")
        assert(db:transaction(function(tx)
          assert(tx:query "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE")
          assert.equal(expected, value(tx, sql))
          assert(tx:query "SET search_path = elsewhere")
        end))
        assert.equal(expected, value(db, sql))
      end)

      it("leaves nothing on a connection for its next user", function(t)
        local db = opener(t, 1)()
        local state = [[SELECT concat_ws(' ', pg_backend_pid(), current_user,
          current_setting('work_mem'), current_setting('application_name'), to_regclass('mine'),
          (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'),
          (SELECT count(*) FROM pg_cursors WHERE is_holdable))]]
        local before = value(db, state)
        for _, sql in ipairs {
          "/* ' */ SET work_mem = 77",
          "set role pg_monitor",
          "SELECT E'\\'', set_config('work_mem', '77', false)",
          "CREATE TEMP TABLE mine ()",
          "SELECT pg_advisory_lock(1)",
          "DECLARE c CURSOR WITH HOLD FOR SELECT 1",
          "DO $x$ BEGIN SET work_mem = 77; END $x$",
        } do
          for _, commits in ipairs { true, false } do
            db:transaction(function(tx)
              assert(tx:query(sql))
              assert.not_equal(before, value(tx, state))
              return commits
            end)
            assert.equal(before, value(db, state))
          end
          assert(db:script("SELECT 1; " .. sql .. " -- the end"))
          assert.equal(before, value(db, state))
        end
        assert.equal("77kB", value(db, "SELECT set_config('work_mem', '77', false)"))
        assert.equal(before, value(db, state))
        for _, sql in ipairs { "SET ROLE pg_monitor", "SELECT pg_try_advisory_lock(1)" } do
          assert.matches("inside transaction", raised(db.query, db, sql))
        end
      end)

      it("stays in step when a call is cancelled while it asks for types", function(t)
        local db = opener(t, 1)()
        for n = 1, 30 do
          local caller = tw.fiber(db.query, db, "SELECT $1::int[], 'old'", { n })
          for _ = 1, n % 6 do
            tw.yield()
          end
          caller:cancel()
          assert.equal(n, value(db, "SELECT ($1::int[])[1]", { n }))
          assert.equal("42P01", code(db:query("SELECT $1 FROM missing", "\\")))
        end
      end)
    end)
  end

  it("refuses a script that would lose its settings behind PgBouncer", function(t)
    local bouncer, url = cluster:bouncer(cluster:url(), 1)
    t:own(bouncer)
    local db = t:own(postgres.open(url, { settings = { timezone = "UTC" } }))
    assert.matches("behind a pooler", raised(db.script, db, "BEGIN; COMMIT; SELECT now()"))
    assert(db:script "BEGIN; SELECT now(); COMMIT")
  end)

  it("keeps a news store behind PgBouncer", function(t)
    local bouncer, url = cluster:bouncer(cluster:database(), 2)
    t:own(bouncer)
    process.output { process.TIDEWHEEL, "news", "create", url, "demo.one" }
    local options = { store = t:own(news.open(url)), posting = true }
    local listener, body = t:listen(require "tidewheel.nntp", options), "\\x41 \255\r\n"
    tw.nursery(function(nursery)
      for poster = 1, 4 do
        nursery:spawn(function(client)
          for n = 1, 5 do
            local name = poster .. "." .. n
            assert.matches("^240", client:post(nntp.article(name, nil, body)))
            assert.equal(
              body,
              client:block("BODY " .. require("spec.support.news").id(name), "222")
            )
          end
        end, nntp.connect(t, listener))
      end
    end)
    nntp.connect(t, listener):expect("GROUP demo.one", "211 20 1 20 ")
    assert.equal('"$user", public', cluster:sql("SHOW search_path", url))
  end)
end)
