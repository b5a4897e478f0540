-- Calls in any order, from any fiber, on connections in any state. It is at its best under ASan.
local bytes = require "spec.support.bytes"
local certs = require "spec.support.certs"
local loop = require "spec.support.loop"
local protocols = require "spec.support.protocols"
local tw = require "tidewheel"
local wait = require "spec.support.wait"

local it = loop.wrap(it)

local LIMITS =
  { memory_buffer = "4KiB", max_spool = "256KiB", max_line = 300, linger_timeout = "5ms" }
local MISUSE = { "another fiber", "is closed", "already", "not been flushed" }

local World = {}
World.__index = World

function World:pick(list) return list[self.random(1, #list)] end

function World:data() return bytes.noise(self:pick { 1, 100, 5000, 70000, 600000 }) end

function World:adopt(conn)
  self.conns[self.random(1, #self.conns < 8 and #self.conns + 1 or 8)] = conn
  self.all[conn] = true
  self.owed = self.owed + 1
  conn:defer(function() self.owed = self.owed - 1 end)
end

local ACTIONS = {
  function(conn) conn:read_line() end,
  function(conn, world) conn:read(#world:data()) end,
  function(conn) conn:read_some() end,
  function(conn) tw.await_read(conn, 1) end,
  function(conn) tw.await_write(conn, 1) end,
  function(conn, world) conn:write(world:data(), world:data()) end,
  function(conn, world) conn:try_write(world:data()) end,
  function(conn, world) conn:write_file(world.path, 0, #world:data()) end,
  function(conn, world)
    conn:write(function() world:act(conn) end)
  end,
  function(conn, world) conn:spawn(world.act, world, conn) end,
  function(conn) conn:flush() end,
  function(conn) conn:requeue() end,
  function(conn) return conn:unsent(), conn:peer(), conn:tls_info() end,
  function(conn, world) conn[world:pick { "close", "abort", "shutdown", "is_closed" }](conn) end,
  function(conn, world)
    if world.random(1, 4) == 1 then conn:start_tls(certs.server { verify = false }) end
  end,
  function() collectgarbage "step" end,
}

---Performs one action. It may time out or be refused as misuse, but nothing else.
function World:act(conn)
  local ok, failure = pcall(tw.with_timeout, 2, self:pick(ACTIONS), conn, self)
  if ok or failure.kind then return end
  for _, phrase in ipairs(MISUSE) do
    if failure:find(phrase) then return end
  end
  error(failure, 0)
end

function World:protocol()
  return protocols.class {
    init = function(conn) self:adopt(conn) end,
    event_step = function(conn) self:act(conn) end,
  }
end

function World:connect(listener, tls)
  local protocol = self.random(1, 2) == 1 and self:protocol() or nil
  local conn = tw.connect(listener.address, { tls = tls, limits = LIMITS, protocol = protocol })
  if conn and not protocol then self:adopt(conn) end
end

describe("any order of calls", function()
  for seed = 1, 4 do
    it(("runs each deferred call once and leaks nothing (seed %d)"):format(seed), function(t)
      local world = setmetatable({ random = bytes.random(seed), conns = {}, owed = 0 }, World)
      world.all, world.path = setmetatable({}, { __mode = "k" }), t:file(bytes.noise(600000))
      local secure = seed % 2 == 0
      local listener =
        t:listen(world:protocol(), { limits = LIMITS, tls = secure and certs.server() })
      certs.server()
      tw.nursery(function(n)
        for _ = 1, 6 do
          n:spawn(function()
            for round = 0, 199 do
              if round % 20 == 0 then world:connect(listener, secure and { verify = false }) end
              if world.conns[1] then world:act(world:pick(world.conns)) end
            end
          end)
        end
      end)
      listener:close()
      wait.till("every connection to end", function()
        for conn in pairs(world.all) do
          conn:abort()
          conn:close()
        end
        return tw.stats().connections == 0 and world.owed <= 0
      end)
      assert.equal(0, world.owed)
    end)
  end
end)
