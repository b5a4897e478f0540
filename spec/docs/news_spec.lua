local certs = require "spec.support.certs"
local examples = require "spec.support.examples"
local files = require "spec.support.files"
local it = require("spec.support.loop").wrap(it)
local news = require "spec.support.news"
local process = require "spec.support.process"
local support = require "spec.nntp.support"

describe("the news guide", function()
  local page, tls = examples.of "docs/news.md", certs.server()

  ---Runs the page's shell commands, then serves one of its configurations beside what they made.
  local function serve(t, name, peer)
    local folder = t:folder { ["archive.mbox"] = news.mbox { news.message "a" } }
    local env = { PATH = process.TIDEWHEEL:match "^(.*)/" .. ":" .. os.getenv "PATH" }
    for code in files.read(page.path):gmatch "```sh\n(.-)```" do
      process.output { "sh", "-ec", code, cwd = folder.path, env = env }
    end
    return t:server {
      ["config.lua"] = page
        :text(name)
        :gsub('address = "127.0.0.1:0"', 'address = "' .. (peer or "") .. '"'),
      ["filter.lua"] = page:text "filter.lua",
      ["news.db"] = files.read(folder.path .. "/news.db"),
      ["users"] = files.read(folder.path .. "/users"),
      ["cert.pem"] = files.read(tls.cert),
      ["key.pem"] = files.read(tls.key),
    }
  end

  it("publishes an archive", function(t)
    local client = support.connect(t, serve(t, "list.lua")[1])
    assert.equal("lists.example\tThe example list\r\n", client:block("LIST NEWSGROUPS", "215"))
    client:expect("GROUP lists.example", "211 1 1 1", "POST", "440")
  end)

  it("has a server with logins and rights", function(t)
    local client = support.connect(t, serve(t, "public.lua")[2], true)
    client:expect("GROUP staff.plans", "480", "GROUP lists.example", "211")
    assert.equal("281", client:log_in("editor", "correct horse"))
    assert.matches(
      "^441 You may not",
      client:post(support.article("p", { Newsgroups = "lists.example" }))
    )
  end)

  it("has a server with peers and a filter", function(t)
    local client = support.connect(t, serve(t, "fed.lua")[1])
    for name, status in pairs { plain = "235", html = "437 Plain text only" } do
      local fields = { Newsgroups = "lists.example", ["Content-Type"] = "text/" .. name }
      client:expect("IHAVE " .. news.id(name), "335", support.article(name, fields) .. ".", status)
    end
  end)

  it("has a server that feeds another", function(t)
    local far = t:own(news.site({}, "lists.example"))
    local peers = { near = { address = "127.0.0.1" } }
    local peer = t:listen(require "tidewheel.nntp", { store = far.store, peers = peers })
    local client = support.connect(t, serve(t, "feeding.lua", peer.address)[1])
    assert.matches("^240", client:post(support.article("p", { Newsgroups = "lists.example" })))
    require("spec.support.wait").till("the feed", function() return far.store:find(news.id "p") end)
  end)

  it("has no other example", function() page:check_all_used() end)
end)

describe("the demo's news server", function()
  it("has an archive to read and a group to post in", function(t)
    local server = t:server {
      ["config.lua"] = [[return { servers = { { listen = "127.0.0.1:0", protocol = "nntp",
        store = require "demo.news", posting = true } } }]],
      ["demo/news.lua"] = files.read "conf/demo/news.lua",
      ["demo/tides.mbox"] = files.read "conf/demo/tides.mbox",
    }
    local client = support.connect(t, server[1])
    client:expect("GROUP demo.tides", "211 6 1 6")
    assert.matches("\r\nFrom there ", client:block("BODY 3", "222"))
    assert.matches("^240", client:post(support.article("p", { Newsgroups = "demo.test" })))
  end)
end)
