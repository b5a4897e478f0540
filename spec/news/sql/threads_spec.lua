local bytes = require "spec.support.bytes"
local support = require "spec.support.news"

local COUNT = 120

---Each thread's subjects, as one sorted list of sorted lists.
local function normal(threads)
  local lines = {}
  for _, names in pairs(threads) do
    table.sort(names)
    lines[#lines + 1] = table.concat(names, " ")
  end
  table.sort(lines)
  return lines
end

local function threads_in(store, group)
  local found, latest = {}, math.maxinteger
  for _, thread in ipairs(store:threads(group, math.maxinteger, COUNT)) do
    local numbers, names = store:thread(group, thread.first, 1, COUNT, 1), {}
    assert.same({ first = numbers[1], last = numbers[#numbers], size = #numbers }, thread)
    assert.same({ thread.last }, store:thread(group, thread.first, math.maxinteger, 1, -1))
    assert.is_true(thread.last < latest)
    for i, number in ipairs(numbers) do
      names[i] = store:text(group, number):match "Subject: (%S+)"
    end
    found[#found + 1], latest = names, thread.last
  end
  return normal(found)
end

describe("a store's threads", function()
  it("are the same whatever the order of arrival, and hold together after removals", function()
    for seed = 1, 5 do
      local random, roots, chains, messages = bytes.random(seed), {}, {}, {}
      for n = 1, COUNT do
        local parent = n > 1 and random(1, 5) > 1 and random(1, n - 1)
        roots[n] = parent and roots[parent] or n
        chains[n] = (chains[parent] or "") .. " " .. support.id(n)
        local field = parent and random(1, 2) == 1 and "In-Reply-To: " .. support.id(parent)
          or "References:" .. (chains[parent] or "")
        table.insert(messages, random(1, n), support.message(n, nil, field .. "\n"))
      end
      local site <close> = support.site { mbox = support.mbox(messages) }
      site:import { "mbox" }

      local expected, removals = {}, {}
      for n, root in ipairs(roots) do
        if seed > 2 and random(1, 3) == 1 then
          removals[#removals + 1] = { kind = "remove", message_id = support.id(n) }
        else
          expected[root] = expected[root] or {}
          table.insert(expected[root], tostring(n))
        end
      end
      assert(site.store.commit(removals))
      assert.same(normal(expected), threads_in(site.store, "list"))
    end
  end)

  it("are each group's own, and join replies to an article that is missing", function()
    local function reply(name, to)
      return support.message(name, nil, "References: " .. support.id(to) .. "\n")
    end
    local site <close> = support.site {
      all = support.mbox {
        reply("a", "lost"),
        reply("b", "a"),
        reply("c", "b"),
        reply("d", "lost"),
        reply("self", "self"),
      },
      some = support.mbox { reply("a", "lost"), reply("c", "b") },
    }
    site:import { "all" }
    site:import({ "some" }, nil, "other")
    assert.same({ "a b c d", "self" }, threads_in(site.store, "list"))
    assert.same({ "a", "c" }, threads_in(site.store, "other"))
  end)
end)
