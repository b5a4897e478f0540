local examples = require "spec.support.examples"
local files = require "spec.support.files"
local it = require("spec.support.loop").wrap(it)
local news = require "spec.support.news"
local process = require "spec.support.process"

describe("the guide to the archive", function()
  it("shows the mail that it imports", function(t)
    local page = examples.of "docs/archive.md"
    local folder = t:folder { ["archive.mbox"] = news.mbox { news.message "a" } }
    local env = { PATH = process.TIDEWHEEL:match "^(.*)/" .. ":" .. os.getenv "PATH" }
    local import = files.read(page.path):match "```sh\n(.-)```"
    process.output { "sh", "-ec", import, cwd = folder.path, env = env }
    local server = t:server {
      ["config.lua"] = page:text "archive.lua",
      ["news.db"] = files.read(folder.path .. "/news.db"),
    }
    assert.matches("Our lists.*lists%.example", process.curl(server[1].address).stdout)
    page:check_all_used()
  end)
end)
