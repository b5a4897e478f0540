--- NNTP from PostgreSQL, with its default settings and over TCP. The database shares the server's
--- core, and its CPU counts as the server's.
local archives = require "benchmarks.archives"
local contenders = require "benchmarks.contenders"
local files = require "benchmarks.files"
local news = require "benchmarks.news"
local process = require "benchmarks.process"

local PATIENCE = 600
local CONFIG = 'return { servers = { { listen = "127.0.0.1:%d", protocol = "nntp", store = %q } } }'

local database_port, url

local function with_database(...)
  local script = "scripts/benchmarks/servers/with_postgres.sh"
  return { script, files.SCRATCH .. "/postgres", tostring(database_port), ... }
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

return cases
