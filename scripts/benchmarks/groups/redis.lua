--- The Redis client's own CPU, beside nginx with lua-resty-redis.
local calls = require "benchmarks.calls"
local contenders = require "benchmarks.contenders"

local function beside_redis(client)
  return contenders.beside(client.name, calls.REDIS, function() return client end)
end

local CLIENTS = {
  beside_redis(contenders.tidewheel(calls.APP)),
  beside_redis(contenders.nginx "nginx_calls.conf"),
}

---@return bench.Case
local function case(name, title, call, count, fibers)
  return {
    name = "redis." .. name,
    title = "Redis client: " .. title,
    contenders = CLIENTS,
    measure = calls.cpu("redis_" .. call, count, fibers),
  }
end

return {
  case("get", "GET, one at a time", "get", 5000, 1),
  case("get_many", "GET, 64 at once", "get", 64 * 400, 64),
  case("pipeline", "a pipeline of 100 GETs", "pipeline", 1000, 1),
  case("list", "a list of 1,000", "list", 500, 1),
  case("large", "SET and GET of 1 MB", "large", 100, 1),
}
