-- The server is a process of its own, so that each side has the descriptor limit to itself.
local certs = require "spec.support.certs"
local loop = require "spec.support.loop"
local system = require "tidewheel.core.system"
local tw = require "tidewheel"

local it = loop.wrap(it)

system.raise_descriptor_limit()

local OPENERS = 50

-- It answers each line with what the worker holds: connections, fibers, timers and buffer bytes.
local CENSUS = [[
  local tw = require "tidewheel"
  local Census = tw.protocol "census"

  function Census:event_step()
    if not self:read_line() then return self:close() end
    local now = tw.stats()
    self:write(("%d %d %d %d\n"):format(now.connections, now.fibers, now.timers, now.buffer_bytes))
  end

  return Census
]]

local CONFIG = [[
  return { servers = { { listen = "127.0.0.1:0", protocol = "census.lua", tls = %s } } }
]]

local function census(conn)
  conn:write "count\n"
  local counts = {}
  for count in assert(conn:read_line()):gmatch "%d+" do
    counts[#counts + 1] = tonumber(count)
  end
  return table.unpack(counts)
end

---Opens `count` connections that each ask once, and checks what the server holds for them.
local function hold(t, count, tls)
  local server = t:server { ["census.lua"] = CENSUS, ["config.lua"] = CONFIG:format(tls) }
  local options = { tls = tls and { ca = certs.ca() } }
  local function connect() return t:own(tw.connect(server[1].address, options)) end

  local observer = connect()
  local connections, fibers, timers = census(observer)
  local held = {}
  tw.nursery(function(n)
    for _ = 1, OPENERS do
      n:spawn(function()
        for _ = 1, count // OPENERS do
          local conn = connect()
          census(conn)
          table.insert(held, conn)
        end
      end)
    end
  end)

  local now = { census(observer) }
  assert.same({ connections + count, 0 }, { now[1], now[4] })
  assert.is_true(now[2] < fibers + 5 and now[3] < timers + 5)
  for _, conn in ipairs(held) do
    conn:abort()
  end
  observer:close()
end

describe("idle connections hold no fiber, timer or buffer", function()
  it("when there are 10,000", function(t) hold(t, 10000) end)

  it("when there are 1,000 under TLS", function(t)
    local identity = certs.server()
    hold(t, 1000, ("{ cert = %q, key = %q }"):format(identity.cert, identity.key))
  end)
end)
