--- The calls of tidewheel_calls.lua, on a shared dictionary and lua-resty-redis.
-- luacheck: read globals ngx
---@diagnostic disable: undefined-global
local Redis = require "nginx.redis"
local cjson = require "cjson"

local SMALL, LARGE = ("x"):rep(32), ("x"):rep(1000000)
local RECORD = { id = 42, name = "North Quay", depth = 4.5, berths = { "north", "south" } }

local state, serial = ngx.shared.state, 0

local calls = {}

function calls.incr() return state:incr("count", 1, 0) end
function calls.get() return state:get "small" end
function calls.set() return state:set("small", SMALL) end
function calls.large() return state:set("large", LARGE) and #state:get "large" == #LARGE end

function calls.table()
  return state:set("record", cjson.encode(RECORD)) and cjson.decode((state:get "record")).id == 42
end

function calls.expiring()
  serial = serial + 1
  if serial % 1000 == 0 then ngx.update_time() end
  return state:incr("visitor " .. serial, 1, 0, 0.1)
end

function calls.redis_get(redis) return redis:get "small" == SMALL end
function calls.redis_list(redis) return #redis:lrange("list", 0, -1) == 1000 end
function calls.redis_large(redis) return redis:set("large", LARGE) and #redis:get "large" == #LARGE end

function calls.redis_pipeline(redis)
  redis:init_pipeline(100)
  for _ = 1, 100 do
    redis:get "small"
  end
  return redis:commit_pipeline()[100] == SMALL
end

---A connection serves one thread at a time, so each takes its own from the pool.
local function repeat_call(name, count)
  local call, redis = calls[name], name:find "^redis" and Redis:new()
  if redis then
    assert(redis:connect("127.0.0.1", tonumber(ngx.var.arg_port)))
    for _ = 1, redis:setnx("small", SMALL) * 1000 do
      assert(redis:rpush("list", SMALL))
    end
  end
  for _ = 1, count do
    if not call(redis) then error "a call failed" end
  end
  if redis then redis:set_keepalive(60000, 100) end
end

return function()
  local count, fibers, threads = tonumber(ngx.var.arg_count), tonumber(ngx.var.arg_fibers), {}
  assert(calls.set())
  ngx.update_time()
  local began = ngx.now()
  for i = 1, fibers do
    threads[i] = ngx.thread.spawn(repeat_call, ngx.var.arg_call, count / fibers)
  end
  for i = 1, fibers do
    assert(ngx.thread.wait(threads[i]))
  end
  ngx.update_time()
  ngx.print((ngx.now() - began) * 1000)
end
