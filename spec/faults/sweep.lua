--- Repeats an exchange with the real command, failing its first `malloc`, then its second, and so
--- on until the exchange ends without reaching the fault; and likewise for every other allocator
--- and system call that it uses. SWEEP_PROBLEMS=N goes on past N problems, and prints the counts.
local files = require "spec.support.files"
local peer = require "spec.support.peer"
local process = require "spec.support.process"
local server = require "spec.support.server"
local tw = require "tidewheel"
local wait = require "spec.support.wait"

local sweep = {}

local SORTS = { allocation = 1, ["system call"] = 2 }
local CONTROL = "i4 i4 c24" -- as in inject.c
local PATIENCE = wait.PATIENCE / 6
local MAX_PROBLEMS = tonumber(os.getenv "SWEEP_PROBLEMS") or 1

---For a worker that is to `require "tidewheel_inject" "orders"`, and what that file holds at first.
sweep.ENV = {
  LD_PRELOAD = process.TIDEWHEEL .. "_inject.so",
  ASAN_OPTIONS = "verify_asan_link_order=0:" .. (os.getenv "ASAN_OPTIONS" or ""),
}
sweep.NO_ORDERS = CONTROL:pack(0, 0, "")

---Makes such a worker fail its next system call of that name.
function sweep.fail_next(started, name)
  local orders <close> = assert(io.open(started.folder.path .. "/orders", "r+b"))
  orders:write(CONTROL:pack(SORTS["system call"], 1, name))
end

local PROBE = [[
local tw = require "tidewheel"
require "tidewheel_inject" "orders"
local Probe = tw.protocol "probe"
function Probe:event_step()
  local line = self:read_line()
  if not line then return self:close() end
  if line == "collect" then collectgarbage() end
  for name, value in pairs(tw.stats()) do
    self:write(name, "=", tostring(value), " ")
  end
  self:write("pid=", tostring(require("tidewheel.core.process").id()), "\r\n")
end
return Probe
]]

local CONFIG = [[return { control = "control",
  servers = { %s, { listen = "127.0.0.1:0", protocol = "probe.lua" } } }]]

---Ends an exchange whose reply misleads. Any other error in one is a clear failure, and allowed.
function sweep.wrong(format, ...) error { wrong = format:format(...) } end

function sweep.expect(expected, actual)
  if expected == actual then return end
  sweep.wrong(
    "expected %q (%d bytes), got %q (%d)",
    expected:sub(1, 60),
    #expected,
    actual:sub(1, 60),
    #actual
  )
end

local Run = {}
Run.__index = Run

---Makes the worker fail its `n`th call of `name`. With the name "", it lists its calls instead.
function Run:arm(sort, name, n)
  self.start_of_text = self.orders:seek "end"
  self.orders:seek "set"
  self.orders:write(CONTROL:pack(0, n, name))
  self:set_sort(SORTS[sort])
end

function Run:set_sort(number)
  self.orders:seek "set"
  self.orders:write(("i4"):pack(number))
end

---What the worker has written since it was armed, if anything.
function Run:text()
  self.orders:seek("set", self.start_of_text)
  return self.orders:read(0) and self.orders:read "a"
end

function Run:stats(order)
  local stats, answered, line =
    {}, pcall(tw.with_timeout, PATIENCE, self.probe.ask, self.probe, order or "")
  assert(answered, "the worker hangs")
  for name, value in assert(line, "the worker has died"):gmatch "([%w_]+)=(%d+)" do
    stats[name] = tonumber(value)
  end
  return stats
end

function Run:descriptors() return #files.list(("/proc/%d/fd"):format(self.pid)) end

local function connect_and(exchange, address)
  local client <close> = assert(peer.connect(address))
  exchange(client)
end

---true | false, the error
function Run:exchange()
  return pcall(tw.with_timeout, PATIENCE, connect_and, self.case.exchange, self.address)
end

local function describe(failure)
  if tw.is_cancellation(failure) then return "the client was left waiting" end
  return failure.wrong or tostring(failure)
end

function Run:serve_healthy_client()
  local served, failure = self:exchange()
  if not served then error("a healthy client was not served: " .. describe(failure), 0) end
end

---Waits until `problem` finds none.
local function settle(problem)
  local deadline = tw.now() + PATIENCE
  while problem() do
    if tw.now() > deadline then error(problem() or "slow to settle", 0) end
    tw.await_sleep(1)
  end
end

function Run:has_more_descriptors() return self:descriptors() > self.open end

function Run:await_baseline()
  settle(function()
    local leaves_garbage = self.case.collected and self.failed == "Lua"
    for name, value in pairs(self:stats(leaves_garbage and "collect" or nil)) do
      local before = self.baseline[name]
      if value > before then return ("%s %d -> %d"):format(name, before, value) end
    end
    if not self:has_more_descriptors() then return nil end
    -- Lua can run out of memory between opening a file and giving it an owner. Then it is garbage.
    if self.failed == "Lua" then self:stats "collect" end
    return "a descriptor is left open"
  end)
end

---The names of the functions of that sort which the exchange calls.
function Run:survey(sort)
  self:arm(sort, "", 0)
  for _ = 1, 5 do
    self:serve_healthy_client()
    self:await_baseline()
  end
  self:set_sort(0)
  local names, seen = {}, {}
  for name in self:text():gmatch "[^\n]+" do
    names[#names + 1], seen[name] = not seen[name] and name or nil, true
  end
  -- A ring that has refused once is not used again, so that comes last.
  table.sort(names, function(a, b) return a:gsub("^io_", "~") < b:gsub("^io_", "~") end)
  return names
end

---The connection's end is part of the exchange, so the fault stays armed until it is closed.
function Run:attempt(sort, name, n)
  self:arm(sort, name, n)
  local served, failure = self:exchange()
  settle(function() return not self:text() and self:has_more_descriptors() and "it stays open" end)
  self:set_sort(0)
  self:stats()
  self.failed = self:text() and name
  local is_clear = not tw.is_cancellation(failure) and not (failure or "").wrong
  if not served and not (self.failed and is_clear) then error(describe(failure), 0) end
  self:serve_healthy_client()
  self:await_baseline()
  return served
end

function Run:__close()
  if self.companion then self.companion:close() end
  self.orders:close()
  self.probe:close()
  self.server:close()
end

local function start(case)
  local site = { ["probe.lua"] = PROBE, orders = sweep.NO_ORDERS }
  site["config.lua"] = CONFIG:format(case.server)
  for name, text in pairs(case.files or {}) do
    site[name] = text
  end
  local self = setmetatable({ case = case, server = server.start(site, { env = sweep.ENV }) }, Run)
  self.address =
    self.server[1].address:gsub("^unix:([^/])", "unix:" .. self.server.folder.path .. "/%1")
  self.orders = assert(io.open(self.server.folder.path .. "/orders", "r+b"))
  self.orders:setvbuf "no"
  self.probe = assert(peer.connect(self.server[2].address))
  self.companion = case.beside and case.beside(self.server)
  for _ = 1, 3 do -- modules, threads and pools come with the first exchanges, and stay
    self:serve_healthy_client()
  end
  self.pid = self:stats().pid
  self.open = wait.steady(function() return self:descriptors() end)
  self.baseline = self:stats()
  return self
end

---Goes on from where `progress` stands to the end, or to the next problem, which it returns.
local function go_on(case, sort, progress)
  local run <close> = start(case)
  progress.names = progress.names or run:survey(sort)
  local misses = 0
  while progress.names[1] do
    local name, n = progress.names[1], progress.n + 1
    progress.n = n
    local ok, outcome = pcall(run.attempt, run, sort, name, n)
    if not ok then
      local log = run.server:log():sub(-300):match "\n(.*)"
      return ("%s number %d: %s\n%s%s"):format(name, n, outcome, log, run:text() or "")
    end
    if run.failed then progress.failed[name] = (progress.failed[name] or 0) + 1 end
    progress.felt = progress.felt or not outcome
    misses = run.failed and 0 or misses + 1
    if misses == 3 then -- the count varies a little from one exchange to the next
      table.remove(progress.names, 1)
      progress.n, misses = 0, 0
    end
  end
  run.probe:close()
  table.insert(run.server.expected, "")
  run.server:stop()
end

local function run_sweep(case, sort, wanted)
  local progress, problems = { n = 0, failed = {} }, {}
  repeat
    local problem = go_on(case, sort, progress)
    problems[#problems + 1] = problem
  until not problem or #problems >= MAX_PROBLEMS
  local failed = progress.failed
  if os.getenv "SWEEP_PROBLEMS" then print(require("tidewheel.json").encode(failed)) end
  if problems[1] then error(table.concat(problems, "\n"), 0) end
  assert(progress.felt, "no fault reached the client")
  for _, name in ipairs(wanted) do
    assert(failed[name] or failed[name .. "64"], name .. " was never made to fail")
  end
end

---Declares two specs. `case` has a `server` (its settings as Lua), its `files`, `exchange(client)`,
---and `calls`, the system calls that must be among those made to fail. `beside(server)` may
---start something more, and return it to be closed. `collected` leaves sockets to the collector.
function sweep.specs(it, name, case)
  for sort, wanted in pairs { allocation = { "Lua", "malloc" }, ["system call"] = case.calls } do
    local title = ("%s survives the failure of each %s"):format(name, sort)
    it(title, function() tw.run(run_sweep, case, sort, wanted) end)
  end
end

return sweep
