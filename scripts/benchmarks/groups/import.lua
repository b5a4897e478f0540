--- Importing an mbox into a new archive, beside public-inbox.
local archives = require "benchmarks.archives"
local corpus = require "benchmarks.corpus"

---@return bench.Contender
local function importer(name, import)
  local runner = setmetatable({ import = import }, { __close = function() end })
  return { name = name, start = function() return runner end }
end

---@type bench.Case[]
return {
  {
    name = "news.import",
    title = "Import, each of 10,000 messages (31 MB)",
    contenders = {
      importer("Tidewheel", archives.tidewheel),
      importer("public-inbox", archives.public_inbox),
    },
    measure = {
      unit = "us",
      once = true,
      warm_up = function() end,
      sample = function(runner)
        local archive <close> = runner.import()
        local count = corpus.COUNT
        return { cost = archive.cpu_seconds * 1e6 / count, rate = count / archive.seconds }
      end,
    },
    ratios = { ["public-inbox"] = 10 },
  },
}
