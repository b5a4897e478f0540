local sweep = require "spec.faults.sweep"
local tw = require "tidewheel"

local SERVER = [[{ listen = "127.0.0.1:0", protocol = "handler.lua" }]]

local HANDLER = [[
local frame = require "tidewheel.frame"
local Message = frame.record {
  { "kind", frame.upto " " },
  { "items", frame.list(frame.u8, frame.record { { "text", frame.bytes(frame.u16) } }) },
}
return function(conn) conn:write_frame(Message, (assert(conn:read_frame(Message)))) end
]]

local MESSAGE = "tides \3" .. (">s2 s2 s2"):pack("ebb", ("x"):rep(20000), "flood")

describe("frames:", function()
  sweep.specs(it, "a message that comes in two parts", {
    server = SERVER,
    files = { ["handler.lua"] = HANDLER },
    exchange = function(client)
      assert(client:write(MESSAGE:sub(1, 20)))
      tw.await_sleep(1)
      assert(client:write(MESSAGE:sub(21)))
      local text = client:read_all()
      sweep.expect(MESSAGE:sub(1, #text), text)
      assert(#text == #MESSAGE)
    end,
    calls = { "recv", "send" },
  })
end)
