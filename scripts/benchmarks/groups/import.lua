--- Importing an mbox into a new archive, beside public-inbox.
local archives = require "benchmarks.archives"

---@type bench.Case[]
return {
  {
    name = "news.import",
    title = "Import, each of 10,000 messages (31 MB)",
    contenders = {
      archives.importer("Tidewheel", archives.tidewheel),
      archives.importer("public-inbox", archives.public_inbox),
    },
    measure = archives.IMPORT_COST,
    ratios = { ["public-inbox"] = 10 },
  },
}
