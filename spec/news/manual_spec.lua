local files = require "spec.support.files"
local process = require "spec.support.process"
local support = require "spec.support.news"

describe("the news store's manual", function()
  it("has examples that run", function()
    local site <close> = support.site {
      ["archive.mbox"] = support.mbox { support.message "a", support.message "b" },
      ["message.eml"] = support.message "c",
    }
    local env = { PATH = process.TIDEWHEEL:match "^(.*)/" .. ":" .. os.getenv "PATH" }
    for language, code in files.read("docs/news-store.md"):gmatch "```(%a+)\n(.-)```" do
      local argv = language == "sh" and { "sh", "-e" } or { process.TIDEWHEEL, "run" }
      argv[3], argv.cwd, argv.env = site:write("example", code), site.folder.path, env
      process.output(argv)
    end
    assert.same({ support.message "b", support.message "c" }, site:texts "lists.example")
    assert.same({ support.message "b" }, site:texts "lists.other")
  end)
end)
