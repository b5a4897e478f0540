-- A store that Redis's clients can use: tidewheel serve conf/kv.lua
-- Then: redis-cli -p 6380 set tide high
return {
  workers = 1, -- the keys are in one worker's memory, so a reload starts empty
  servers = { { listen = "127.0.0.1:6380", protocol = "kv/protocol.lua" } },
}
