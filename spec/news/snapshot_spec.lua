local it = require("spec.support.loop").wrap(it)
local news = require "tidewheel.news"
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

  it("leave nothing behind if the store is closed in the same turn", function(t)
    local store = assert(news.open(t:own(support.site({}, "list")).path))
    assert(store:group "list")
    store:close()
    store = nil -- luacheck: ignore 311
    collectgarbage()
    tw.yield()
  end)
end)
