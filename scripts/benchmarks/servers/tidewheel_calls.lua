--- The calls of ../calls.lua. Those of the peers are in nginx_calls.lua and asyncpg_calls.py.
local shared = require "tidewheel.shared"
local tw = require "tidewheel"

local SMALL, LARGE = ("x"):rep(32), ("x"):rep(1000000)
local RECORD = { id = 42, name = "North Quay", depth = 4.5, berths = { "north", "south" } }

local GETS = {}
for i = 1, 100 do
  GETS[i] = { "GET", "small" }
end

local redis, db
local serial = 0

local calls = {}

function calls.incr() return shared.incr "count" end
function calls.get() return shared.get "small" end
function calls.set() return shared.set("small", SMALL) end
function calls.table() return shared.set("record", RECORD) and shared.get("record").id == 42 end
function calls.large() return shared.set("large", LARGE) and #shared.get "large" == #LARGE end

function calls.expiring()
  serial = serial + 1
  return shared.incr("visitor " .. serial, 1, 100)
end

function calls.redis_get() return redis:call("GET", "small") == SMALL end
function calls.redis_pipeline() return redis:pipeline(GETS)[100] == SMALL end
function calls.redis_list() return #redis:call("LRANGE", "list", 0, -1) == 1000 end

function calls.redis_large()
  return redis:call("SET", "large", LARGE) and #redis:call("GET", "large") == #LARGE
end

function calls.postgres_row() return db:query("SELECT * FROM tides WHERE id = $1", 42)[1].id == 42 end
function calls.postgres_rows() return #db:query("SELECT * FROM tides WHERE id <= $1", 1000) == 1000 end

local function move(tx, id)
  assert(tx:query("UPDATE tides SET height = height - $1 WHERE id = $2", 0.5, id))
  return tx:query("UPDATE tides SET height = height + $1 WHERE id = $2", 0.5, id + 1).affected == 1
end

function calls.postgres_transaction()
  serial = serial + 2
  return db:transaction(move, serial % 1000 + 1)
end

local function prepare(name, port)
  if name:find "^redis" and not redis then
    redis = require("tidewheel.redis").client("redis://127.0.0.1:" .. port)
    assert(redis:call("SET", "small", SMALL))
    for _ = 1, 1000 do
      assert(redis:call("RPUSH", "list", SMALL))
    end
  elseif name:find "^postgres" and not db then
    local url = ("postgresql://bench@127.0.0.1:%s/postgres"):format(port)
    db = require("tidewheel.postgres").open(url, { prepare = true }) -- as asyncpg does
  elseif name == "get" then
    assert(calls.set())
  end
end

local function repeat_call(call, count)
  for _ = 1, count do
    if not call() then error "a call failed" end
  end
end

return function(req)
  local name, count, fibers = req.query.call, tonumber(req.query.count), tonumber(req.query.fibers)
  prepare(name, req.query.port)
  local began = tw.now()
  tw.nursery(function(n)
    for _ = 1, fibers do
      n:spawn(repeat_call, calls[name], count // fibers)
    end
  end)
  return 200, {}, tostring(tw.now() - began)
end
