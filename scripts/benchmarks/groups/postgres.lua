--- NNTP from PostgreSQL, with its default settings and over TCP. The database shares the server's
--- core, and its CPU counts as the server's. Then the client's own CPU, beside asyncpg.
local archives = require "benchmarks.archives"
local calls = require "benchmarks.calls"
local contenders = require "benchmarks.contenders"
local files = require "benchmarks.files"
local news = require "benchmarks.news"
local process = require "benchmarks.process"

local PATIENCE = 600
local WITH_POSTGRES = files.SERVERS .. "/with_postgres.sh"
local CONFIG = 'return { servers = { { listen = "127.0.0.1:%d", protocol = "nntp", store = %q } } }'

local database_port, url

local function with_database(...)
  return { WITH_POSTGRES, files.SCRATCH .. "/postgres", tostring(database_port), ... }
end

local function fill_database()
  database_port = contenders.free_port()
  url = ("postgresql://bench@127.0.0.1:%d/postgres"):format(database_port)
  local archive <close> = archives.tidewheel()
  process.run(with_database("build/tidewheel", "news", "copy", archive.path, url), PATIENCE)
end

local FROM_POSTGRES = contenders.server("Tidewheel", function(port)
  if not url then fill_database() end
  local config = files.scratch("postgres.lua", CONFIG:format(port, url))
  return with_database("build/tidewheel", "serve", config)
end)

---@type bench.Case[]
local cases = {}

for _, case in ipairs(news.READING) do
  local name, title, work = table.unpack(case)
  if name == "article" or name == "over" then
    cases[#cases + 1] = {
      name = "postgres." .. name,
      title = title .. ", from PostgreSQL, with the database's CPU",
      contenders = { FROM_POSTGRES, news.PUBLIC_INBOX },
      measure = news.measure(work),
      ratios = { ["public-inbox"] = name == "article" and 1 or nil },
    }
  end
end

local TIDES = [[
psql -h 127.0.0.1 -p "$0" -U bench postgres -c "DROP TABLE IF EXISTS tides;
  CREATE UNLOGGED TABLE tides (id int PRIMARY KEY, port text, height float8, rising boolean);
  INSERT INTO tides SELECT n, 'Quay ' || n, n / 8.0, n % 2 = 0 FROM generate_series(1, 10000) n;
  ANALYZE tides" && echo filled && exec sleep infinity]]

---A client with a database of its own.
local function beside_database(client)
  local function start()
    local port, folder = contenders.free_port(), ("%s/tides-%s"):format(files.SCRATCH, client.name)
    local command = { WITH_POSTGRES, folder, tostring(port), "sh", "-c", TIDES, tostring(port) }
    local database = process.spawn(process.LOAD_CORE, command)
    process.wait_until(function() return database.output:find "filled" or database.status end, 60)
    if database.status then database:fail "did not start" end
    database.port = port
    return database
  end
  return contenders.beside(
    client.name,
    { name = "database", start = start },
    function() return client end
  )
end

local CLIENTS = {
  beside_database(contenders.tidewheel(calls.APP)),
  beside_database(
    contenders.server(
      "asyncpg",
      function(port)
        return { "/usr/bin/python3", files.SERVERS .. "/asyncpg_calls.py", tostring(port) }
      end
    )
  ),
}

local function client_case(name, title, call, count, fibers)
  cases[#cases + 1] = {
    name = "postgres." .. name,
    title = "PostgreSQL client: " .. title,
    contenders = CLIENTS,
    measure = calls.cpu("postgres_" .. call, count, fibers),
  }
end

client_case("row", "one row, one at a time", "row", 4000, 1)
client_case("row_many", "one row, 64 at once", "row", 64 * 160, 64)
client_case("rows", "1,000 rows", "rows", 300, 1)
client_case("transaction", "a transaction of two updates, 8 at once", "transaction", 2400, 8)

return cases
