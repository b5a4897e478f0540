local bystander = require "spec.support.bystander"
local daemon = require "spec.support.daemon"
local loop = require "spec.support.loop"
local postgres = require "spec.support.postgres"
local process = require "spec.support.process"

local it = loop.wrap(it)

describe("a worker that dies while PostgreSQL is down", function()
  it("comes back at once for its other servers, and for the news with the database", function(t)
    local cluster = t:own(postgres.start())
    local url = cluster:database()
    process.output { process.TIDEWHEEL, "news", "create", url, "demo.talk" }
    local news = ([[{ listen = "127.0.0.1:0", protocol = "nntp", store = %q }]]):format(url)
    local server = daemon.start(t, "", { ["config.lua"] = daemon.config("", news) })
    local sessions = "SELECT count(*) FROM pg_stat_activity WHERE datname = 'spec1'"
    t:baseline(server, function() return tonumber(cluster:sql(sessions)) end)

    cluster:stop()
    server:crash(server:workers(1)[1])
    server:expect_log "cannot start a worker: .*servers%[3%]: cannot open the store"
    local healthy = t:bystander(server[1], bystander.http(), { reconnect = true })
    local reader = t:connect(server[3])
    healthy:check()

    cluster:start()
    assert.matches("^20", reader:read_line())
    assert.matches("^211", reader:ask "GROUP demo.talk")
    server:workers(1)
  end)
end)
