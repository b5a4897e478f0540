local daemon = require "spec.support.daemon"
local it = require("spec.support.loop").wrap(it)
local process = require "spec.support.process"
local server = require "spec.support.server"
local support = require "spec.support.news"
local wait = require "spec.support.wait"

local CONFIG = 'return { control = "control", workers = 1, servers = { %s } }'

describe("an archive in a configuration of its own", function()
  it("hides what a news server elsewhere keeps private, until that lets go", function(t)
    local site = t:own(support.site { a = support.message "a" })
    for _, group in ipairs { "lists.open", "staff.board", "staff.news" } do
      site:import({ "a" }, nil, group)
    end
    local web = t:own(server.start {
      ["config.lua"] = CONFIG:format(daemon.WEB),
      ["app.lua"] = ("return require('tidewheel.http').archive(%q)"):format(site.path),
    })
    local function shown()
      local text = daemon.fetch(web[1]) .. daemon.fetch(web[1], "/lists.open/1/raw")
      return { board = text:find "staff.board" ~= nil, news = text:find "staff.news" ~= nil }
    end
    local function news_config(rights)
      local nntp = '{ listen = "127.0.0.1:0", protocol = "nntp", store = %q, rights = { %s } }'
      return CONFIG:format(nntp:format(site.path, rights))
    end
    local rights = '{ groups = "staff.*", read = "nobody" }, { groups = "*.news", read = "anyone" }'
    local function has_guard() return site.store:guards()[1] ~= nil end

    process.output { process.TIDEWHEEL, "check", site:write("config.lua", news_config(rights)) }
    assert.same({ board = true, news = true }, shown())

    local nntp = t:own(server.start { ["config.lua"] = news_config(rights) })
    local config = nntp.folder.path .. "/config.lua"
    wait.till("the rules", has_guard)
    assert.same({ board = false, news = true }, shown())
    assert.matches("Not found", daemon.fetch(web[1], "/staff.board/1/raw"))

    for _, rules in ipairs { "", rights } do
      nntp.folder:write("config.lua", news_config(rules))
      process.output { process.TIDEWHEEL, "reload", nntp.folder.path .. "/control" }
      wait.till("the new rules", function() return has_guard() == (rules ~= "") end)
      assert.equal(rules == "", shown().board)
    end
    nntp:stop()
    assert.is_false(shown().board)

    assert.matches(config, site:run({ "private" }).stdout, 1, true)
    assert.equal(0, site:run({ "private", "--forget", config }).status)
    assert.is_true(shown().board)
    web:stop()
  end)
end)
