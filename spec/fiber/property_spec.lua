--- Fibers do random things to each other. Whatever happens, nothing may be lost or left.
local loop = require "spec.support.loop"
local tw = require "tidewheel"

local SEEDS, FIBERS, PERMITS = 150, 120, 2

local random = math.random

local function pick(list) return list[random(#list)] end

local actions = {}

local function act(world, depth)
  for _ = 1, random(4) do
    pick(actions)(world, depth + 1)
  end
end

---Only a cancellation may come out of random actions.
local function survive(fn, ...)
  local ok, err = pcall(fn, ...)
  if not ok and not tw.is_cancellation(err) then error(err, 0) end
end

---Every block that is entered must be left exactly once.
local function block(world, depth)
  if depth > 5 then return tw.await_sleep(random(0, 5)) end
  world.entered = world.entered + 1
  local _left <close> = loop.on_exit(function() world.left = world.left + 1 end)
  act(world, depth)
end

local function spawn(world, depth, nursery)
  if #world.fibers >= FIBERS then return end
  local fiber = nursery and nursery:spawn(survive, block, world, depth)
    or tw.fiber(survive, block, world, depth)
  table.insert(world.fibers, fiber)
  return fiber
end

local function new_value(world)
  world.values = world.values + 1
  return world.values
end

local function note_sent(world, channel, value) table.insert(world.sent[channel], value) end
local function note_received(world, channel, value) table.insert(world.received[channel], value) end

local function add(action) actions[#actions + 1] = action end

add(function() tw.yield() end)
add(function() tw.await_sleep(random(10)) end)
add(function() tw.advance(random(3)) end)
add(function() collectgarbage("step", 4) end)
add(function(world) spawn(world, 0) end)
add(function(world) pick(world.fibers):cancel() end)
add(function(world) return world.tokens[1] and pick(world.tokens):cancel() end)
add(function(world, depth) survive(tw.with_timeout, random(0, 20), block, world, depth) end)
add(function(world, depth) survive(tw.shield, random(20), block, world, depth) end)
add(function(world) survive(world.event.wait, world.event) end)
add(function(world) world.event[pick { "send", "broadcast" }](world.event) end)
add(function(world) return random(30) == 1 and pick(world.channels):shutdown() end)
add(function(world) return random(30) == 1 and world.client:close() end)

add(function(world)
  local fiber = pick(world.fibers)
  if fiber ~= tw.current() then fiber:await() end
end)

add(function(world, depth)
  survive(tw.with_cancel, function(token)
    table.insert(world.tokens, token)
    block(world, depth)
  end)
end)

add(function(world, depth)
  local children = {}
  survive(tw.nursery, function(nursery)
    table.insert(world.tokens, nursery.token)
    for _ = 1, random(3) do
      children[#children + 1] = spawn(world, depth, nursery)
    end
    block(world, depth)
  end)
  for _, child in ipairs(children) do
    assert.is_true(child:is_done())
  end
end)

add(function(world, depth)
  local generator = coroutine.wrap(function()
    tw.with_timeout(random(20), function()
      block(world, depth)
      coroutine.yield "item"
      block(world, depth)
    end)
  end)
  assert.equal("item", generator())
  survive(tw.await_sleep, random(0, 3))
  assert.is_nil(generator())
end)

add(function(world)
  local channel, value = pick(world.channels), new_value(world)
  if channel[pick { "put", "try_put" }](channel, value) then note_sent(world, channel, value) end
end)

add(function(world)
  local channel = pick(world.channels)
  note_received(world, channel, channel:get())
end)

add(function(world)
  local offered = new_value(world)
  local channel, value = tw.select {
    { pick(world.channels), "get" },
    { pick(world.channels), "get" },
    { pick(world.channels), "put", offered },
    timeout = random(0, 20),
  }
  if value then (value == offered and note_sent or note_received)(world, channel, value) end
end)

add(function(world, depth)
  local _permit <close> = world.semaphore:guard()
  world.inside = world.inside + 1
  local _out <close> = loop.on_exit(function() world.inside = world.inside - 1 end)
  assert.is_true(world.inside <= PERMITS)
  block(world, depth)
end)

add(function(world, depth)
  if world.mutex:owner() == tw.current() then return end
  local _lock <close> = world.mutex:guard()
  block(world, depth)
  assert.equal(tw.current(), world.mutex:owner())
end)

add(function(world)
  local value = new_value(world)
  if world.client:write(value, "\n") then table.insert(world.written, value) end
end)

add(function(world)
  local _turn <close> = world.reading:guard()
  table.insert(world.read, tonumber(world.server:read_line() or ""))
end)

local function new_world()
  local world = { fibers = {}, tokens = {}, sent = {}, received = {}, written = {}, read = {} }
  world.entered, world.left, world.values, world.inside = 0, 0, 0, 0
  world.channels = { tw.channel(0), tw.channel(1), tw.channel(3) }
  for _, channel in ipairs(world.channels) do
    world.sent[channel], world.received[channel] = {}, {}
  end
  world.semaphore, world.mutex, world.reading = tw.semaphore(PERMITS), tw.mutex(), tw.mutex()
  world.event = tw.event()
  world.client, world.server = assert(tw.socket_pair())
  return world
end

---Those that are left wait for each other, or for what will never come.
local function cancel_the_rest(world)
  while tw.stats().fibers > 1 do
    tw.await_sleep(random(50))
    for _, fiber in ipairs(world.fibers) do
      if random(3) == 1 then fiber:cancel() end
    end
  end
end

local function check(world)
  assert.equal(world.entered, world.left)
  assert.equal(PERMITS, world.semaphore:available())
  assert.is_nil(world.mutex:owner())
  assert.equal(0, world.semaphore:waiting() + world.mutex:waiting() + world.event:waiting())
  for _, channel in ipairs(world.channels) do
    assert.equal(0, channel:waiting())
    channel:shutdown()
    for value in channel:each() do
      note_received(world, channel, value)
    end
    table.sort(world.sent[channel])
    table.sort(world.received[channel])
    assert.same(world.sent[channel], world.received[channel])
  end
  world.client:close()
  for line in function() return world.server:read_line() end do
    table.insert(world.read, tonumber(line))
  end
  world.server:close()
  assert.same(world.written, world.read)
end

describe("random spawns, waits, cancels and closes", function()
  teardown(math.randomseed)

  it("lose nothing and leave nothing", function()
    local blocks, values, lines = 0, 0, 0
    for seed = 1, SEEDS do
      math.randomseed(seed)
      local ok, failure = pcall(loop.run, function()
        local world = new_world()
        for _ = 1, 40 do
          spawn(world, 0)
        end
        cancel_the_rest(world)
        check(world)
        blocks, lines = blocks + world.left, lines + #world.read
        values = values + #world.received[world.channels[1]]
      end, { virtual = true })
      assert(ok, ("seed %d: %s"):format(seed, failure))
    end
    assert.is_true(math.min(blocks, values, lines) > SEEDS, "too little happened")
  end)
end)
