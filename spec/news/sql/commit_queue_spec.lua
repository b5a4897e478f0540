local CommitQueue = require "tidewheel.news.sql.commit_queue"
local disk = require "tidewheel.core.disk"
local support = require "spec.support.news"
local tw = require "tidewheel"
local wait = require "spec.support.wait"

local it = require("spec.support.loop").wrap(it)

---A queue whose commits each wait for an outcome from `finish`, and the batches that it was given.
local function gated_queue()
  local outcomes, batches = {}, {}
  local queue = CommitQueue.new(function(batch)
    batches[#batches + 1] = batch
    local outcome = wait.till("an outcome", function() return outcomes[#batches] end)
    if outcome == "raise" then error "broken" end
    if outcome == "fail" then return nil, "no room", "full" end
    return batch
  end)
  return queue, function(outcome) outcomes[#outcomes + 1] = outcome end, batches
end

local function submit(queue, change)
  local fiber = tw.fiber(pcall, queue.submit, queue, change)
  tw.yield()
  tw.yield()
  return fiber
end

describe("group commit", function()
  it("gathers what comes during a commit into the next, and answers only after it", function()
    local queue, finish, batches = gated_queue()
    local a, b, c = submit(queue, "a"), submit(queue, "b"), submit(queue, "c")
    assert.is_false(a:is_done())
    finish "ok"
    assert.same({ true, "a" }, { a:await() })
    assert.is_false(b:is_done())
    finish "ok"
    assert.same({ { true, "b" }, { true, "c" } }, { { b:await() }, { c:await() } })
    assert.same({ { "a" }, { "b", "c" } }, batches)
  end)

  it("gives a failure to its own batch alone", function()
    local queue, finish = gated_queue()
    local a, b = submit(queue, "a"), submit(queue, "b")
    finish "raise"
    assert.matches("broken", select(2, a:await()))
    local c = submit(queue, "c")
    finish "fail"
    assert.same({ true, nil, "no room", "full" }, { b:await() })
    finish "ok"
    assert.same({ true, "c" }, { c:await() })
  end)

  it("goes on when the caller that opened a batch is cancelled", function()
    local queue, finish = gated_queue()
    submit(queue, "a")
    assert.is_false((pcall(tw.with_timeout, 1, queue.submit, queue, "b")))
    local c = submit(queue, "c")
    finish "ok"
    finish "ok"
    assert.same({ true, "c" }, { c:await() })
  end)

  it("numbers concurrent posts in order, and stores one copy of an id", function(t)
    local store = t:own(support.site(nil, "list")).store
    local posts, outcomes = {}, {}
    for index, name in ipairs { "a", "b", "a", "c" } do
      posts[index] = tw.fiber(store.add, store, support.article(name), { "list" })
    end
    for index, post in ipairs(posts) do
      local places, _, code = post:await()
      outcomes[index] = code or places[1].number
    end
    assert.same({ 1, 2, "duplicate", 3 }, outcomes)
  end)

  it("leaves the loop free while a post waits for another writer", function(t)
    local site = t:own(support.site(nil, "list"))
    local post
    do
      local _lock <close> = assert(disk.lock(site.path .. "-lock", 0))
      post = tw.fiber(site.store.add, site.store, support.article "a", { "list" })
      tw.await_sleep(20)
      assert.is_false(post:is_done())
      assert.equal(0, site.store:group("list").count)
    end
    assert.equal(1, post:await()[1].number)
  end)
end)
