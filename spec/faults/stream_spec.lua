local bytes = require "spec.support.bytes"
local protocols = require "spec.support.protocols"
local sweep = require "spec.faults.sweep"
local tw = require "tidewheel"

local SERVER = [[{ listen = "127.0.0.1:0", protocol = "handler.lua",
  limits = { max_per_address = 9 } }]]

local function echo(client) sweep.expect("hello", assert(client:ask "hello")) end

local LARGE = bytes.noise(600000)

-- A Unix socket takes little, so most of this goes through the spool.
local SPOOLING = [[
local file <close> = assert(io.open "large")
local text = file:read "a"
return function(conn)
  for at = 1, #text, 200000 do
    if not conn:write(text:sub(at, at + 199999)) then return end
  end
end
]]

-- Two streams that are ready in one turn share a submission to the ring.
local RELAY = [[
local tw, Echo = require "tidewheel", require "echo"
return function(conn)
  local line = assert(conn:read_line())
  local first <close> = assert(tw.socket_pair { protocol = Echo })
  local second <close> = assert(tw.socket_pair { protocol = Echo })
  for _ = 1, 2 do
    first:write(line, "\r\n")
    second:write(line, "\r\n")
    assert(assert(first:read_line()) == assert(second:read_line()))
  end
  conn:write(line, "\r\n")
end
]]

local FIBERS = [[
local tw = require "tidewheel"
local function same(...) return ... end
return function(conn)
  local line = assert(conn:read_line())
  conn:defer(same)
  local channel = tw.channel(0)
  tw.nursery(function(nursery)
    nursery:spawn(channel.put, channel, line)
    line = tw.with_timeout(60000, channel.get, channel)
  end)
  assert(not pcall(tw.with_timeout, 0, tw.await_sleep, 60000))
  assert(tw.read_file "handler.lua")
  conn:write(conn:spawn(same, line, {}):await(), "\r\n")
end
]]

-- A permit that is lost leaves the next client waiting.
local GUARDS = [[
local tw = require "tidewheel"
local mutex, semaphore, gate = tw.mutex(), tw.semaphore(), tw.gate(1)
return function(conn)
  local _lock <close> = mutex:guard()
  local _permit <close> = semaphore:guard()
  local _pass <close> = assert(gate:guard())
  conn:write(assert(conn:read_line()), "\r\n")
end
]]

-- More than the pool of coroutines holds.
local CROWD = [[
local tw = require "tidewheel"
return function(conn)
  local line, last = assert(conn:read_line())
  for _ = 1, 260 do last = conn:spawn(tw.yield) end
  last:await()
  conn:write(line, "\r\n")
end
]]

describe("a stream:", function()
  sweep.specs(it, "a line echo", {
    server = SERVER,
    files = { ["handler.lua"] = protocols.ECHO_SOURCE },
    exchange = echo,
    calls = { "accept4", "recv", "send" },
  })

  sweep.specs(it, "spooled output", {
    server = [[{ listen = "unix:socket", protocol = "handler.lua" }]],
    files = { ["handler.lua"] = SPOOLING, large = LARGE },
    exchange = function(client)
      tw.await_read(client)
      tw.await_sleep(2)
      local text = client:read_all()
      sweep.expect(LARGE:sub(1, #text), text)
      assert(#text == #LARGE)
    end,
    calls = { "sendfile" },
  })

  sweep.specs(it, "a batch", {
    server = SERVER,
    files = { ["handler.lua"] = RELAY, ["echo.lua"] = protocols.ECHO_SOURCE },
    exchange = echo,
    calls = tw.backend() == "ring" and { "ring send", "ring recv", "io_uring_submit" } or {},
  })

  sweep.specs(it, "work in many fibers", {
    server = SERVER,
    files = { ["handler.lua"] = FIBERS },
    exchange = echo,
    calls = { "read" },
  })

  sweep.specs(it, "work under locks", {
    server = SERVER,
    files = { ["handler.lua"] = GUARDS },
    exchange = echo,
    calls = {},
  })

  sweep.specs(it, "a crowd of fibers", {
    server = SERVER,
    files = { ["handler.lua"] = CROWD },
    exchange = echo,
    calls = {},
  })
end)
