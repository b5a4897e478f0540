local protocols = require "spec.support.protocols"
local server = require "spec.support.server"
local sweep = require "spec.faults.sweep"

local SERVER = [[{ listen = "127.0.0.1:0", protocol = "handler.lua" }]]

local HANDLERS = {
  LuaSocket = [[
local socket = require "tidewheel.compat.luasocket"
return function(conn)
  local echo <close> = socket.tcp()
  echo:settimeout(60)
  assert(echo:connect("127.0.0.1", %d))
  assert(echo:send(assert(conn:read_line()) .. "\r\n"))
  conn:write(assert(echo:receive("*l", (assert(echo:receive(2))))), "\r\n")
end
]],
  ["a pooled cosocket"] = [[
local ngx = require "tidewheel.compat.ngx"
return function(conn)
  local echo <close> = ngx.socket.tcp()
  assert(echo:connect("127.0.0.1", %d))
  assert(echo:send { assert(conn:read_line()), "\r\n" })
  local line = assert(echo:receiveuntil "\r\n"())
  assert(echo:setkeepalive())
  conn:write(line, "\r\n")
end
]],
}

local count = 0

---Each line is new, so that a reply which was meant for an earlier client shows.
local function exchange(client)
  count = count + 1
  sweep.expect("line " .. count, assert(client:ask("line " .. count)))
end

describe("an adapter:", function()
  local echo, cases = nil, {}

  for name in pairs(HANDLERS) do
    cases[name] = { server = SERVER, exchange = exchange, calls = { "recv", "send" } }
    cases[name].collected = true -- as the libraries do when they raise
    sweep.specs(it, name, cases[name])
  end

  setup(function()
    echo = server.start {
      ["config.lua"] = ("return { servers = { %s } }"):format(SERVER),
      ["handler.lua"] = protocols.ECHO_SOURCE,
    }
    for name, case in pairs(cases) do
      case.files = { ["handler.lua"] = HANDLERS[name]:format(echo[1].port) }
    end
  end)
  teardown(function()
    local _echo <close> = echo
    echo:stop()
  end)
end)
