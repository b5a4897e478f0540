--- workloads.lua RUNTIME WORKLOAD FIBERS SECONDS: prints the CPU microseconds of one operation.
local runtime_name, workload_name, fibers, seconds = ...
fibers, seconds = math.tointeger(fibers), tonumber(seconds)

local REPEATS = 100 -- by each fiber

---Each gives `run(fn)`, which returns once every fiber has ended, and what those fibers call.
local runtimes = {}

function runtimes.tidewheel()
  local tw = require "tidewheel"
  return { run = tw.run, spawn = tw.fiber, yield = tw.yield, sleep = tw.await_sleep, unit = 1 }
end

function runtimes.cqueues()
  local cqueues = require "cqueues"
  local queue = cqueues.new()
  return {
    run = function(fn) assert(queue:wrap(fn):loop()) end,
    spawn = function(fn, ...) queue:wrap(fn, ...) end,
    yield = cqueues.poll,
    sleep = cqueues.poll,
    unit = 0.001,
  }
end

local runtime = runtimes[runtime_name]()
local spawn, yield, sleep = runtime.spawn, runtime.yield, runtime.sleep
local tw = runtime_name == "tidewheel" and require "tidewheel"

local done = 0
local function count() done = done + 1 end

---Starts all the fibers. Each makes its operation REPEATS times.
local function in_each_fiber(body)
  local function counted(i)
    body(i)
    done = done + REPEATS
  end
  return function()
    for i = 1, fibers do
      spawn(counted, i)
    end
  end
end

---Each is the root of one run, and counts its operations in `done`.
local workloads = {}

function workloads.spawn()
  for _ = 1, fibers do
    spawn(count)
  end
end

workloads.switch = in_each_fiber(function()
  for _ = 1, REPEATS do
    yield()
  end
end)

---Lengths differ, so that timers do not simply expire in the order they were set.
workloads.timer = in_each_fiber(function(i)
  local unit = runtime.unit
  for turn = 1, REPEATS do
    sleep((1 + (i + turn) % 10) * unit)
  end
end)

workloads.timeout = in_each_fiber(function()
  for _ = 1, REPEATS do
    tw.with_timeout(60000, yield)
  end
end)

function workloads.nursery()
  tw.nursery(function(nursery)
    for _ = 1, fibers do
      nursery:spawn(count)
    end
  end)
end

---Half of the fibers put and half get, so that one of each pair has to park.
function workloads.channel()
  local channel = tw.channel(0)
  local function produce()
    for i = 1, REPEATS do
      channel:put(i)
    end
  end
  local function consume()
    for _ = 1, REPEATS do
      if channel:get() then done = done + 1 end
    end
  end
  for _ = 1, fibers // 2 do
    spawn(produce)
    spawn(consume)
  end
end

---The buffer stays full, as when a consumer lags.
function workloads.backlog()
  local channel = tw.channel(1024)
  for i = 1, 1024 do
    channel:put(i)
  end
  for i = 1, fibers * REPEATS do
    channel:put(channel:get() + i)
  end
  done = done + fibers * REPEATS
end

function workloads.mutex()
  local mutex = tw.mutex()
  in_each_fiber(function()
    for _ = 1, REPEATS do
      local _lock <close> = mutex:guard()
      yield()
    end
  end)()
end

function workloads.select()
  local idle, busy = tw.channel(0), tw.channel(0)
  in_each_fiber(function(i)
    local cases = { { idle, "get" }, i % 2 == 0 and { busy, "get" } or { busy, "put", i } }
    for _ = 1, REPEATS do
      assert(tw.select(cases) == busy)
    end
  end)()
end

function workloads.cancel()
  tw.nursery(function(nursery)
    for _ = 1, fibers do
      nursery:spawn(sleep, 60000)
    end
    yield()
    nursery.token:cancel()
  end)
  done = done + fibers
end

local started = os.clock()
repeat
  runtime.run(workloads[workload_name])
until os.clock() - started >= seconds
assert(done > 0 and done % (fibers // 2) == 0, "some operations were not made")
print((os.clock() - started) * 1e6 / done)
