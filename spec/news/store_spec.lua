local news = require "tidewheel.news"
local support = require "spec.support.news"

local COUNT = 150

local function text(number)
  local extra = "Date: %d Jan 2001 00:00 GMT\nIn-Reply-To: <0@x>\nX-Tag: t%d\n"
  return support.message(number, ".dot\n", extra:format(number // 10 + 1, number))
end

describe("a store of one's own data", function()
  local own = news.store {
    server_name = "news.example.org",
    group = function(_, name) return name == "list" and { low = 1, high = COUNT } or nil end,
    groups = function() return {} end,
    find = function() return nil end,
    text = function(_, _, number) return number ~= 2 and text(number) or nil end,
  }

  it("answers as the SQLite store does with the same articles", function()
    local messages = {}
    for number = 1, COUNT do
      messages[number] = text(number)
    end
    local site <close> = support.site { mbox = support.mbox(messages) }
    site:import { "mbox" }
    site:run { "remove", "list:2" }

    local function answers(store)
      local all = {
        { store:article("list", 1, "article") },
        { (store:article("list", 2, "article")) },
        { store:adjacent("list", 1, 1) },
        { store:adjacent("list", 999, -1) },
        { (store:adjacent("list", COUNT, 1)) },
      }
      for _, method in ipairs { "overview", "numbers", "ids" } do
        all[method] = support.pages(store, method, "list", 0, 999)
      end
      for _, field in ipairs { "Subject", "References", "x-tag", "Newsgroups", ":bytes", "None" } do
        all[field] = support.pages(store, "header", "list", 2, 99, field)
      end
      return all
    end
    assert.same(answers(site.store), answers(own))
  end)

  it(
    "takes an article's Date for its arrival",
    function() assert.equal(10, own:first_since("list", 978307200 + 1)) end
  )

  it("is refused if a method is missing", function()
    assert.error_matches(function() news.store {} end, "needs a `group` method")
  end)
end)
