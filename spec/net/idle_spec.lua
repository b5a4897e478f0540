-- The server and the crowd are separate processes, each with the descriptor limit to itself.
local certs = require "spec.support.certs"
local loop = require "spec.support.loop"
local process = require "spec.support.process"
local wait = require "spec.support.wait"

local it = loop.wrap(it, { long = true })

-- A handshake takes many times as long under the sanitizers.
local COUNT, TLS_COUNT = 10000, os.getenv "TIDEWHEEL_SANITIZE" and 1000 or 10000

-- It answers each line with what the worker holds: connections, fibers, timers and buffer bytes.
local CENSUS = [[
  local tw = require "tidewheel"
  local Census = tw.protocol "census"

  function Census:event_step()
    if not self:read_line() then return self:close() end
    local now = tw.stats()
    self:write(now.connections, " ", now.fibers, " ", now.timers, " ", now.buffer_bytes, "\r\n")
  end

  return Census
]]

local CONFIG = [[
  return {
    control = "control",
    servers = { { listen = "127.0.0.1:0", protocol = "census.lua", tls = %s } },
  }
]]

local CROWD = [[
  local tw, address, count, ca = require "tidewheel", ...
  local OPENERS, held = 50, {}
  require("tidewheel.core.system").raise_descriptor_limit()

  local function open()
    for _ = 1, count // OPENERS do
      local conn = assert(tw.connect(address, { tls = ca and { ca = ca } }))
      assert(conn:write "count\n" and conn:read_line())
      table.insert(held, conn)
    end
  end

  tw.run(function()
    tw.nursery(function(n)
      for _ = 1, OPENERS do n:spawn(open) end
    end)
    io.stderr:write "all open"
    tw.await_sleep(600000)
  end)
]]

local function census(client)
  local connections, fibers, timers, buffers = client:ask("count"):match "(%d+) (%d+) (%d+) (%d+)"
  return tonumber(connections), tonumber(fibers), tonumber(timers), tonumber(buffers)
end

local function hold(t, count, tls)
  local server = t:server { ["census.lua"] = CENSUS, ["config.lua"] = CONFIG:format(tls) }
  t:baseline(server)
  local healthy = t:bystander(server[1], census, { tls = tls })
  local observer = t:connect(server[1], tls and true)
  local connections, fibers, timers = census(observer)

  local crowd <close> = process.start {
    env = { OPENSSL_CONF = certs.policy "Groups = X25519" }, -- some systems prefer slow ones
    process.TIDEWHEEL,
    "run",
    t:file(CROWD),
    server[1].address,
    count,
    tls and certs.ca(),
  }
  for opened = count // 100, count, count // 100 do
    wait.till(opened .. " connections", function()
      assert(crowd:is_running(), crowd:stderr())
      return census(observer) >= connections + opened
    end)
  end
  wait.till("the last answers", function() return crowd:stderr() == "all open" end)
  healthy:check()
  healthy:stop()

  wait.till("the worker to hold nothing for them", function()
    local held, fibers_now, timers_now, buffers = census(observer)
    assert.is_true(held >= count)
    return buffers == 0 and fibers_now < fibers + 5 and timers_now < timers + 5
  end)
end

describe("10,000 idle connections hold no fiber, timer or buffer #optional", function()
  it("in the clear", function(t) hold(t, COUNT) end)

  it("under TLS", function(t)
    local identity = certs.server()
    hold(t, TLS_COUNT, ("{ cert = %q, key = %q }"):format(identity.cert, identity.key))
  end)
end)
