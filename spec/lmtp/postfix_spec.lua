local examples = require "spec.support.examples"
local files = require "spec.support.files"
local it = require("spec.support.loop").wrap(it)
local news = require "tidewheel.news"
local postfix = require "spec.support.postfix"
local process = require "spec.support.process"
local support = require "spec.support.news"

describe("the LMTP guide", function()
  local page = examples.of "docs/lmtp.md"

  it("files what Postfix is sent, and has it keep or bounce the rest", function(t)
    local guide, folder = files.read(page.path), t:folder()
    local env = { PATH = process.TIDEWHEEL:match "^(.*)/" .. ":" .. os.getenv "PATH" }
    process.output { "sh", "-ec", guide:match "```sh\n(.-)```", cwd = folder.path, env = env }
    process.output { process.TIDEWHEEL, "news", "drop", folder.path .. "/news.db", "lists.users" }
    local server = t:server {
      ["config.lua"] = page:text "mail.lua",
      ["spam.lua"] = page:text "spam.lua",
      ["news.db"] = files.read(folder.path .. "/news.db"),
    }
    local mta = postfix.start(t, (guide:match("```ini\n(.-)```"):gsub("2424", server[1].port)))

    local function send(name, extra, body, ...) mta:send(support.message(name, body, extra), ...) end
    local body = ".\n..dots\nFrom here, café.\n" .. ("A long message.\n"):rep(30000)
    local domain = "@archive.example.org"
    send("a", "List-Id: Dev <dev.example.org>\n", body, "example" .. domain, "lists" .. domain)
    send("b", "List-Id: <users.example.org>\n", nil, "lists+kept" .. domain, "typo" .. domain)
    send("c", "X-Spam-Flag: YES\n", nil, "example+spam" .. domain)
    for name, status in pairs {
      example = "sent",
      lists = "sent",
      ["lists+kept"] = "deferred",
      typo = "bounced",
      ["example+spam"] = "bounced",
    } do
      assert.equal(status, mta:status(name .. domain), name)
    end
    server:expect_log "there is no group lists.users"

    local store <close> = assert(news.open(server.folder.path .. "/news.db"))
    assert.equal(2, #store:groups "")
    assert.equal(2, #store:find(support.id "a"))
    assert.equal(1, store:group("lists.example").count)
    assert.equal(body, store:text("lists.dev", 1):match "\n\n(.*)")
  end)

  it("has no other example", function() page:check_all_used() end)
end)
