---@meta tidewheel.core.redis

---src/lua/db/redis.c describes each method.
---@class tw.RedisCodec
---@field next fun(self, bytes?: string): any, string?

---@class tw.CoreRedis
---@field format fun(...: string|number): string
---@field codec fun(): tw.RedisCodec
local redis = {}

return redis
