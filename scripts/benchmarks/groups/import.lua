--- Importing into a new archive, beside public-inbox; and the other ways in and out.
local archives = require "benchmarks.archives"
local corpus = require "benchmarks.corpus"
local files = require "benchmarks.files"
local process = require "benchmarks.process"

local PATIENCE = 600
local TIMED = 'TIMEFORMAT="took %%R %%U %%S"; time { %s; }'

---A case for a shell command, which has the source's path in $0 and a new store's in $1, and must
---print the number of messages.
local function command_case(name, title, make_source, command)
  local source
  local function run()
    source = source or make_source()
    local target = files.SCRATCH .. "/" .. name .. ".db"
    local argv = { "LC_ALL=C", "bash", "-c", TIMED:format(command), source, target }
    local child <close> = process.spawn(process.SERVER_CORE, argv)
    local output = child:finish(PATIENCE)
    if tonumber(output:match "%d+") ~= corpus.COUNT then child:fail "lost messages" end
    local real, user, system = output:match "took (%S+) (%S+) (%S+)"
    local cost = { seconds = tonumber(real), cpu_seconds = tonumber(user) + tonumber(system) }
    return setmetatable(cost, { __close = function() os.remove(target) end })
  end
  local contenders = { archives.importer("Tidewheel", run) }
  return { name = name, title = title, contenders = contenders, measure = archives.IMPORT_COST }
end

local function maildir()
  process.run({ "mkdir", "-p", files.SCRATCH .. "/maildir/cur" }, PATIENCE)
  for number = 1, corpus.COUNT do
    files.scratch(("maildir/cur/%d.bench:2,S"):format(number), corpus.message(number))
  end
  return files.SCRATCH .. "/maildir"
end

local function inbox() return archives.public_inbox().folder .. "/inbox" end

local function store() return archives.tidewheel().path end

local IMPORT = 'build/tidewheel news import "$1" list "$0"'
local EXPORT = ('build/tidewheel news export "$0" %s | grep -c "^From "'):format(corpus.GROUP)

---@type bench.Case[]
return {
  {
    name = "news.import",
    title = "Import and index for search, each of 10,000 messages (31 MB)",
    contenders = {
      archives.importer("Tidewheel", archives.tidewheel),
      archives.importer("public-inbox", archives.indexed_inbox),
    },
    measure = archives.IMPORT_COST,
    ratios = { ["public-inbox"] = 20 },
  },
  command_case("news.maildir", "Import from a Maildir, each of 10,000 messages", maildir, IMPORT),
  command_case("news.inbox", "Import from a public-inbox, each of 10,000 messages", inbox, IMPORT),
  command_case("news.export", "Export, each of 10,000 messages", store, EXPORT),
}
