local examples = require "spec.support.examples"
local postgres = require "spec.support.postgres"

describe("the SQLite guide", function()
  local page = examples.of "docs/sqlite.md"

  it("keeps notes", function() page:run "notes.lua" end)

  it("runs one program on both databases", function()
    page:run "either.lua"
    local cluster = postgres.start()
    finally(function() cluster:close() end)
    page:run("either.lua", { DATABASE_URL = cluster:url() })
  end)

  it("has no other example", function() page:check_all_used() end)
end)
