local certs = require "spec.support.certs"
local protocols = require "spec.support.protocols"
local sweep = require "spec.faults.sweep"

local SERVER = [[{ listen = "127.0.0.1:0", protocol = "echo.lua", tls = { cert = %q, key = %q } }]]

describe("TLS:", function()
  sweep.specs(it, "a handshake and an echo", {
    server = SERVER:format(certs.server().cert, certs.server().key),
    files = { ["echo.lua"] = protocols.ECHO_SOURCE },
    exchange = function(client)
      assert(client:start_tls())
      sweep.expect("hello", assert(client:ask "hello"))
    end,
    calls = { "recv", "send" },
  })
end)
