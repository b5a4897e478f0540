local frame = require "tidewheel.frame"
local loop = require "spec.support.loop"
local testing = require "tidewheel.testing"
local tw = require "tidewheel"

local Request =
  frame.record { { "verb", frame.upto " " }, { "numbers", frame.list(frame.u8, frame.i32) } }

local function handler(answer)
  local Handler = tw.protocol "sums"
  function Handler:event_step()
    local request = self:read_frame(Request)
    if not request then return self:close() end
    answer(self, request)
  end
  return Handler
end

describe("testing.fuzz", function()
  local Divider = handler(function(conn, request)
    if request.verb == "divide" then conn:write(request.numbers[1] // request.numbers[2]) end
  end)
  local EXAMPLES = { { verb = "divide", numbers = { 6, 3 } } }

  it("finds a fault by varying an example, and gives an input that repeats it", function()
    local problem = loop.raised(testing.fuzz, Divider, Request, { examples = EXAMPLES })
    local input = load("return " .. problem:match 'the input (".-") made the handler fail')()
    assert.matches("unexpected error", loop.raised(testing.replay, Divider, input))
  end)

  it("sends the same bytes for the same seed, and others for another", function()
    local function sent(seed)
      local inputs = {}
      local function record(conn) inputs[#inputs + 1] = conn:read_some() end
      testing.fuzz(record, Request, { seed = seed, rounds = 20 })
      return inputs
    end
    assert.same(sent(7), sent(7))
    assert.are_not.same(sent(7), sent(8))
  end)

  it("opens every connection as it is told, and sends broken frames too", function()
    local firsts, Broken = {}, tw.protocol "broken"
    function Broken:event_step()
      local request = assert(self:read_frame(Request))
      if not self.greeted then firsts[request.verb] = true end
      self.greeted = true
    end
    local options = { opening = { { verb = "hello", numbers = {} } } }
    assert.matches("read_frame", loop.raised(testing.fuzz, Broken, Request, options))
    assert.same({ hello = true }, firsts)
  end)
end)
