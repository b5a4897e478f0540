local it = require("spec.support.loop").wrap(it)
local news = require "tidewheel.news"
local process = require "spec.support.process"
local sqlite = require "tidewheel.core.sqlite"
local support = require "spec.support.news"
local tw = require "tidewheel"

describe("a fiber's reads of a store", function()
  it("see another process's commit without waiting for the next turn", function(t)
    local site = t:own(support.site({}, "list"))
    assert.is_nil(site.store:group "new")
    assert(os.execute(("%s news create %s new"):format(os.getenv "TIDEWHEEL", site.path)))
    assert.equal("new", site.store:group("new").name)
  end)

  it("hold back the log only until the fiber waits", function(t)
    local site = t:own(support.site({}, "list"))
    local db = t:own(sqlite.open(site.path))
    assert(site.store:group "list")
    assert.equal(1, (db:row "PRAGMA wal_checkpoint(TRUNCATE)"))
    tw.yield()
    assert.equal(0, (db:row "PRAGMA wal_checkpoint(TRUNCATE)"))
  end)

  it("give the same from a cold file, and leave the loop free meanwhile", function(t)
    local messages = {}
    for n = 1, 600 do
      messages[n] = support.message(n, ("Line %d.\n"):format(n):rep(300))
    end
    local site = t:own(support.site { file = support.mbox(messages) })
    site:import { "file" }
    local reads = {
      function(store) return store:article("list", 300, "article") end,
      function(store) return store:overview("list", 1, 600) end,
      function(store) return store:find(support.id(500)) end,
    }
    local expected = {}
    for index, read in ipairs(reads) do
      expected[index] = { read(site.store) }
    end
    site.store:close()

    local can_tell = process.output({ "stat", "-fc", "%T", site.path }):find "^ext"
    local function open_cold()
      local store = assert(news.open(site.path, { server_name = "news.example.org" }))
      process.output { "dd", "if=" .. site.path, "iflag=nocache", "count=0", "status=none" }
      return store
    end
    for index, read in ipairs(reads) do
      local store <close> = open_cold()
      local other = tw.fiber(function() end)
      assert.same(expected[index], { read(store) })
      assert.is_true(other:is_done() or not can_tell)
      other:await()
      assert.same(expected[index], { read(store) })
    end

    local store <close>, got = open_cold(), nil
    pcall(tw.with_cancel, function(token)
      token:cancel()
      got = { reads[1](store) }
    end)
    assert.same(expected[1], got, "where a fiber cannot wait")
  end)

  it("leave nothing behind if the store is closed in the same turn", function(t)
    local store = assert(news.open(t:own(support.site({}, "list")).path))
    assert(store:group "list")
    store:close()
    store = nil -- luacheck: ignore 311
    collectgarbage()
    tw.yield()
  end)
end)
