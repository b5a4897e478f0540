local examples = require "spec.support.examples"
local files = require "spec.support.files"
local it = require("spec.support.loop").wrap(it)
local postgres = require "spec.support.postgres"
local process = require "spec.support.process"
local support = require "spec.nntp.support"

describe("the PostgreSQL guide", function()
  local page, cluster = examples.of "docs/postgres.md", nil
  setup(function() cluster = postgres.start() end)
  teardown(function() cluster:close() end)

  it("has a client", function() page:run("tides.lua", { DATABASE_URL = cluster:url() }) end)

  it("decodes, and listens", function()
    page:run("crews.lua", { DATABASE_URL = cluster:url() })
    page:run("listen.lua", { DATABASE_URL = cluster:url() })
  end)

  it("moves a store there, and serves it", function(t)
    local env = { PATH = process.TIDEWHEEL:match "^(.*)/" .. ":" .. os.getenv "PATH" }
    env.DATABASE_URL = cluster:url()
    local code = files.read(page.path):match "```sh\n(.-)```"
    process.output { "sh", "-ec", code, cwd = support.site(t).folder.path, env = env }
    local server = t:server({ ["config.lua"] = page:text "shared-news.lua" }, { env = env })
    local client = support.connect(t, server[1])
    client:expect("GROUP demo.two", "211 3 1 3")
    assert.equal("Text.\r\n", client:block("BODY 2", "222"))
    assert.matches("^240", client:post(support.article "p"))
  end)

  it("has no other example", function() page:check_all_used() end)
end)
