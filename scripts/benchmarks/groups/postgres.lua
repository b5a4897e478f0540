--- NNTP from PostgreSQL, with its default settings and over TCP. The database shares the server's
--- core, and its CPU counts as the server's. Then the client's own CPU, beside asyncpg.
local archives = require "benchmarks.archives"
local calls = require "benchmarks.calls"
local contenders = require "benchmarks.contenders"
local database = require "benchmarks.database"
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

local function asyncpg(port)
  return { "/usr/bin/python3", files.SERVERS .. "/asyncpg_calls.py", tostring(port) }
end

local CLIENTS = {
  database.beside("Tidewheel", function() return contenders.tidewheel(calls.APP) end),
  database.beside("asyncpg", function() return contenders.server("asyncpg", asyncpg) end),
}

local function client_case(name, title, call, count, fibers, target)
  cases[#cases + 1] = {
    name = "postgres." .. name,
    title = "PostgreSQL client: " .. title,
    contenders = CLIENTS,
    measure = calls.cpu("postgres_" .. call, count, fibers),
    ratios = { asyncpg = target },
  }
end

client_case("row", "one row, one at a time", "row", 4000, 1)
client_case("row_many", "one row, 64 at once", "row", 64 * 160, 64)
client_case("rows", "1,000 rows", "rows", 300, 1, 1.2)
client_case("transaction", "a transaction of two updates, 8 at once", "transaction", 2400, 8)

return cases
