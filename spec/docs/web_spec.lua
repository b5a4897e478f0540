local examples = require "spec.support.examples"
local files = require "spec.support.files"
local http = require "spec.support.http"
local it = require("spec.support.loop").wrap(it)
local news = require "spec.support.news"
local process = require "spec.support.process"

describe("the web guide", function()
  local page = examples.of "docs/web.md"

  local function serve_app(t, name)
    return t:server {
      ["config.lua"] = [[return { servers = {
        { listen = "127.0.0.1:0", protocol = "http", app = "a.lua" },
      } }]],
      ["a.lua"] = page:text(name),
      ["public/a.txt"] = "text",
    }
  end

  it("has a configuration of files, an archive and hosts", function(t)
    local site = t:own(news.site({}, "list"))
    site.store:close()
    local server = t:server {
      ["config.lua"] = page:text("site.lua"):gsub("news%.db", site.path),
      ["public/index.html"] = "home",
    }
    local function fetch(index, host, path)
      return process.curl(
        "-i",
        "--compressed",
        "-H",
        "Host: " .. host,
        server[index].address .. path
      ).stdout
    end
    assert.matches("home$", fetch(1, "any", "/"))
    assert.matches("content%-encoding: gzip.*<h1>list</h1>", fetch(2, "any", "/list/"))
    assert.matches("max%-age=600.*home$", fetch(3, "example.org", "/"))
    assert.matches("<title>Our lists", fetch(3, "lists.example.org", "/"))
    assert.matches("308.*location: https://example.org//a%?b\r", fetch(3, "other", "//a?b"))
  end)

  it(
    "has files under a route",
    function(t)
      assert.equal("text", http.get(t:connect(serve_app(t, "assets.lua")[1]), "/assets/a.txt").body)
    end
  )

  it("has a form that saves a file and sets a cookie", function(t)
    local server = serve_app(t, "forms.lua")
    local photo = "photo=@" .. t:file "pixels"
    local result =
      process.curl("-Lb", "", "--form-string", "name=<b>", "-F", photo, server[1].address)
    assert.matches("Hello, &lt;b&gt;.", result.stdout, 1, true)
    assert.equal("pixels", files.read(server.folder.path .. "/latest-photo"))
  end)

  it("has events that go on from the last one seen", function(t)
    local client = t:connect(serve_app(t, "clock.lua")[1])
    client:write(http.head("GET /", "Last-Event-ID: 4"))
    http.read_head(client)
    assert.equal(
      'event: tick\nid: 5\ndata: {"tick":5}\n\n',
      client:read(tonumber(client:read_line(), 16))
    )
  end)

  it("has no other example", function() page:check_all_used() end)
end)
