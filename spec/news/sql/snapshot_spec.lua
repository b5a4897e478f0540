local it = require("spec.support.loop").wrap(it)
local news = require "tidewheel.news"
local process = require "spec.support.process"
local sqlite = require "tidewheel.core.sqlite"
local support = require "spec.support.news"
local tw = require "tidewheel"

-- Says of each read whether it gives what a blocking one does, and whether another fiber ran
-- meanwhile. The last is made where a fiber cannot wait.
local COLD_READS = [=[
local news, tw = require "tidewheel.news", require "tidewheel"
local reads = { { "article", "list", 300, "article" }, { "overview", "list", 1, 600 },
  { "find", "<500@example.org>" } }
local function answer(store, read)
  local first, second, third = store[read[1]](store, table.unpack(read, 2))
  if type(first) == "table" then first = first[1].number end
  return table.concat { first, second or "", third or "" }
end
local warm <close> = assert(news.open(arg[1]))
for _, read in ipairs(reads) do read.expected = answer(warm, read) end

local function try(read, run)
  local store <close> = assert(news.open(arg[1]))
  local other, got = tw.fiber(function() end), nil
  run(function() got = answer(store, read) end)
  print(("%s %s %s"):format(read[1], got == read.expected and "same" or "differs", other:is_done()))
  other:await()
end
tw.run(function()
  for _, read in ipairs(reads) do try(read, function(fn) fn() end) end
  try(reads[1], function(fn) pcall(tw.with_cancel, function(token) token:cancel() fn() end) end)
end)
]=]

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
    local script = site:write("cold.lua", COLD_READS)
    local env = {
      LD_PRELOAD = process.TIDEWHEEL .. "_cold.so",
      ASAN_OPTIONS = require("spec.faults.sweep").ENV.ASAN_OPTIONS,
    }
    assert.equal(
      "article same true\noverview same true\nfind same true\narticle same false\n",
      process.output { process.TIDEWHEEL, "run", script, site.path, env = env }
    )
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
