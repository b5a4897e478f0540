--- pauses.lua WRITES: prints the CPU microseconds of the longest turn beside 200 MB of records.
--- A turn is 64 requests, of which WRITES replace a record. The turns span two collections.
local writes = math.tointeger((...))

local LIVE_KIB, SHARDS = 200e6 / 1024, 1024

collectgarbage "incremental" -- stock Lua starts out generational, with far longer pauses

local shards, count = {}, 0

local function store(id)
  local shard = shards[id % SHARDS] or {}
  shard[id // SHARDS + 1] = { id = id, name = "user " .. id, tags = { "reader", id }, score = 0.5 }
  shards[id % SHARDS] = shard
end

local function turn(number)
  for i = 1, 64 do
    local _ = { path = "/users/" .. number, headers = { host = "localhost" }, params = { id = i } }
    if i <= writes then store(math.random(count)) end
  end
end

while count % 10000 > 0 or collectgarbage "count" < LIVE_KIB do
  count = count + 1
  store(count)
end
collectgarbage()

local collections, longest, number = 0, 0, 0
local Witness = {}
function Witness.__gc()
  collections = collections + 1
  setmetatable({}, Witness)
end
setmetatable({}, Witness)

while collections < 2 do
  local started = os.clock()
  number = number + 1
  turn(number)
  longest = math.max(longest, os.clock() - started)
end
print(longest * 1e6)
