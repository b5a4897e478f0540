local loop = require "spec.support.loop"
local process = require "spec.support.process"

local it = loop.wrap(it)

---The numbers that a script returns, under the command.
local function measure(t, code)
  local script = t:file(("print((function() %s end)())"):format(code))
  local numbers = {}
  for word in process.output({ process.TIDEWHEEL, "run", script }):gmatch "%S+" do
    numbers[#numbers + 1] = assert(tonumber(word))
  end
  return table.unpack(numbers)
end

describe("the command's heap", function()
  it("is collected a little at a time, yet stays within three times what is live", function(t)
    local live, peak, largest_step = measure(
      t,
      [[
      local kept = {}
      for i = 1, 100000 do kept[i] = { i } end
      collectgarbage()
      local live = collectgarbage "count"
      local last, peak, largest_step = live, live, 0
      for i = 1, 600000 do
        local _, now = { i }, collectgarbage "count"
        last, peak, largest_step = now, math.max(peak, now), math.max(largest_step, last - now)
      end
      return live, peak, largest_step]]
    )
    assert.is_true(largest_step > 0 and largest_step < 512, largest_step .. " KiB in one step")
    assert.is_true(peak < 3 * live)
  end)

  for plain = 0, 2 do
    it(("stays bounded when one object in %d has a finalizer"):format(plain + 1), function(t)
      local peak = measure(
        t,
        ([[
        local tw, class, peak = require "tidewheel", { __gc = function() end }, 0
        tw.run(function()
          for i = 1, 1500000 do
            setmetatable({}, class)
            for _ = 1, %d do local _ = {} end
            if i %% 500 == 0 then
              peak = math.max(peak, collectgarbage "count")
              tw.yield()
            end
          end
        end)
        return peak // 1024]]):format(plain)
      )
      assert.is_true(peak < 40, peak .. " MiB")
    end)
  end

  it("keeps blocks of every size whole as they grow, move and are reused", function(t)
    local checked = measure(
      t,
      [[
      math.randomseed(1)
      local slots, checked = {}, 0
      for round = 1, 40000 do
        local at, size = math.random(round % 8000 + 1), math.random(1100)
        local old = slots[at]
        if old then
          assert(old.text == old.letter:rep(old.size) and #old == old.size // 12)
          for i, value in ipairs(old) do assert(value == i + old.size) end
          checked = checked + 1
        end
        local letter = string.char(round % 256)
        slots[at] = { size = size, letter = letter, text = letter:rep(size) }
        for i = 1, size // 12 do slots[at][i] = i + size end
        if round % 15000 == 0 then slots = {} end
      end
      return checked]]
    )
    assert.is_true(checked > 10000)
  end)

  -- A sanitizer brings its own allocator, which holds on to what is freed.
  if os.getenv "TIDEWHEEL_SANITIZE" then return end

  it("goes back to the system, though its newest objects live on", function(t)
    local full, emptied = measure(
      t,
      [[
      local function resident()
        return io.lines("/proc/self/status", "a")():match "VmRSS:%s*(%d+)" // 1024
      end
      local start, list = resident(), nil
      for i = 1, 600000 do list = { list, i } end
      local full, newest = resident() - start, { ("x"):rep(100), ("x"):rep(10000) }
      list = nil
      collectgarbage()
      return full, resident() - start, #newest]]
    )
    assert.is_true(full > 40 and emptied < full / 4, ("%d, then %d MiB"):format(full, emptied))
  end)
end)
