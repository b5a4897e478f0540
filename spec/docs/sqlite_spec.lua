local examples = require "spec.support.examples"

describe("the SQLite guide", function()
  local page = examples.of "docs/sqlite.md"

  it("keeps notes", function() page:run "notes.lua" end)

  it("runs one program on both databases", function() page:run "either.lua" end)

  it("has no other example", function() page:check_all_used() end)
end)
