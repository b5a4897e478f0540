local loop = require "spec.support.loop"
local postgres = require "tidewheel.postgres"
local support = require "spec.support.postgres"
local tw = require "tidewheel"

local code, raised, it = loop.code, loop.raised, loop.wrap(it)

describe("listening to PostgreSQL", function()
  local cluster
  setup(function() cluster = support.start() end)
  teardown(function() cluster:close() end)

  local function notify(db, ...) assert(db:query("SELECT pg_notify($1, $2)", ...)) end

  it("gives each notification in order, with its channel", function(t)
    local db, odd = t:own(postgres.open(cluster:url(), { size = 1 })), 'A "b"; c'
    local heard = assert(db:listen("tides", odd))
    notify(db, "other", "not this")
    assert(
      db:query "SELECT pg_notify('tides', n || repeat('~', 500)) FROM generate_series(1, 999) n"
    )
    notify(db, odd, "")
    for n = 1, 999 do
      assert.same({ n .. ("~"):rep(500), "tides" }, { heard:get() })
    end
    assert.same({ "", odd }, { heard:get() })
    assert.matches("1 to 63 bytes", raised(db.listen, db, ("x"):rep(64)))
  end)

  it("loses nothing to a cancelled wait, and ends with its pool", function(t)
    local db = t:own(postgres.open(cluster:url()))
    local heard = assert(db:listen "tides")
    assert.equal("timeout", code(tw.within(1, heard.get, heard)))
    notify(db, "tides", "ebb")
    assert.same({ "ebb", false, "tides" }, { heard:each()() })
    local reader = loop.parked(heard.get, heard)
    assert.matches("another fiber", raised(heard.get, heard))
    db:close()
    assert.equal("closed", code(reader:await()))
    assert.is_nil(heard:each()())
    assert.equal("closed", code(db:listen "tides"))
  end)

  it("listens again after an outage, and then says what may have been lost", function(t)
    local own = t:own(support.start())
    local db = t:own(postgres.open(own:url()))
    local heard, closing = assert(db:listen "tides"), assert(db:listen "tides")
    local reader, leaver = loop.parked(heard.get, heard), loop.parked(closing.get, closing)
    own:stop()
    assert.equal("unavailable", code(db:listen "tides"))
    closing:close()
    assert.equal("closed", code(leaver:await()))
    own:start()
    assert.equal("lost", code(reader:await()))
    notify(db, "tides", "flood")
    assert.equal("flood", heard:get())
  end)

  it("is refused behind a pooler", function(t)
    local bouncer, url = cluster:bouncer(cluster:url(), 1)
    t:own(bouncer)
    assert.equal("unsupported", code(t:own(postgres.open(url)):listen "tides"))
  end)
end)
