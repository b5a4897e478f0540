local loop = require "spec.support.loop"
local testing = require "tidewheel.testing"
local tw = require "tidewheel"

describe("a fiber-local slot", function()
  local own, inherited = tw.fiber_local(), tw.fiber_local { inherit = true }
  local function both() return { own:get(), inherited:get() } end

  it("is empty in a new fiber, unless it inherits", function()
    testing.run(function()
      own:set "mine"
      inherited:set "ours"
      assert.same({ nil, "ours" }, tw.fiber(both):await())
      assert.same({ nil, "ours" }, tw.fiber(function() return tw.fiber(both):await() end):await())
      assert.same({ nil, "ours" }, tw.nursery(function(n) return n:spawn(both):await() end))
      assert.same({ "mine", "ours" }, tw.with_timeout(1000, coroutine.wrap(both)))
    end)
  end)

  it("is copied at the spawn, and later changes do not cross", function()
    testing.run(function()
      inherited:set(1)
      local child = tw.fiber(function()
        local found = inherited:get()
        inherited:set "child's"
        return found
      end)
      inherited:set(false)
      assert.same({ 1, false }, { child:await(), inherited:get() })
    end)
  end)

  it("lets go of its value when the fiber ends, though the handle is kept", function()
    testing.run(function()
      local alive = setmetatable({}, { __mode = "k" })
      local function keep(fails)
        own:set {}
        alive[own:get()] = true
        assert(not fails)
      end
      local failing, ending = tw.fiber(keep, true), tw.fiber(keep)
      loop.raised(failing.await, failing)
      ending:await()
      collectgarbage()
      assert.is_nil(next(alive))
    end)
  end)

  it("does not last from one step of a connection to the next", function()
    local Recall = tw.protocol "recall"
    function Recall:event_step()
      local line = self:read_line()
      if not line then return end
      self:write(inherited:get() or "-")
      inherited:set(line)
    end
    assert.equal("---", testing.replay(Recall, "a\nb\nc\n"))
  end)

  it("lasts for an HTTP request and its streamed body, but not into the next", function()
    local function app(req)
      local pieces = { "<" .. (own:get() or "unset") .. ">" }
      own:set(req.path)
      return 200,
        {},
        function()
          local piece = table.remove(pieces)
          return piece and piece .. own:get()
        end
    end
    testing.with_app(app, function(server)
      local output =
        server:exchange "GET /a HTTP/1.1\r\nHost: x\r\n\r\nGET /b HTTP/1.1\r\nHost: x\r\n\r\n"
      assert.matches("<unset>/a.*<unset>/b", output)
    end)
  end)

  it("is empty and cannot be set outside a fiber", function()
    assert.is_nil(own:get())
    assert.matches("needs a fiber", loop.raised(own.set, own, 1))
    assert.matches("inherits is not an option", loop.raised(tw.fiber_local, { inherits = true }))
  end)
end)
