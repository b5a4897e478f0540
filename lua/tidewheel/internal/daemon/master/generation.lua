--- One version of the configuration and the code, and the workers that run it. The first of them
--- reads the files; every later one is given the same texts, whatever is on disk by then.
local Rpc = require "tidewheel.internal.daemon.rpc"
local WorkerHandle = require "tidewheel.internal.daemon.master.worker_handle"
local core = require "tidewheel.core"
local daemon = require "tidewheel.core.daemon"
local log = require "tidewheel.log"
local resources = require "tidewheel.internal.daemon.master.resources"
local system = require "tidewheel.core.system"
local tw = require "tidewheel"

local FIRST_BACKOFF, LONGEST_BACKOFF = 100, 5000
local STABLE_AFTER = 10000
local LONGEST_PATIENCE = 5000 -- with one server of a replacement, while the others wait

---Where messages go when no configuration names a file.
local STDERR = assert(system.duplicate(2))

---@class tw.Generation
---@field number integer
---@field folder string
---@field path string
---@field size integer # how many workers it is to have
---@field settings table
---@field claims tw.Claims
---@field listeners tw.Resource[]
---@field labels string[]
---@field control? tw.Resource
---@field log? tw.Resource
---@field on_file? fun(file: tw.SourceFile)
---@field package start_timeout number|false
---@field package trusted tw.Snapshot # read before privileges were dropped
---@field package untrusted tw.Snapshot
---@field package slots tw.WorkerHandle[]
---@field package stand_ins table<integer, tw.WorkerHandle> # each lacks some server
---@field package hurried table<integer, boolean> # the last attempt had little time, and failed
---@field package keepers tw.Fiber[]
---@field package retired? boolean
local Generation = { __name = "tw.Generation" }
Generation.__index = Generation

local last_number = 0

---@param path string # absolute
---@param start_timeout number|false # until the configuration has given its own
---@return tw.Generation
function Generation.new(path, start_timeout)
  -- Resolved now, since a deployment may point a link on the way at the next release.
  local folder, problem = daemon.real_path(path:match "^(.*/)")
  if not folder then error(("cannot open %s (%s)"):format(path, problem), 0) end
  last_number = last_number + 1
  return setmetatable({
    number = last_number,
    folder = folder,
    path = folder .. path:match "/[^/]*$",
    start_timeout = start_timeout,
    claims = {},
    listeners = {},
    trusted = {},
    untrusted = {},
    slots = {},
    stand_ins = {},
    hurried = {},
    keepers = {},
  }, Generation)
end

---@param kind string
---@param name string
---@return tw.Resource
function Generation:claim(kind, name, ...)
  return resources.claim(self.claims, kind, name, self.folder, ...)
end

---What came from a worker without privileges is never given to one that still has them.
---@param key string
---@param file tw.SourceFile
---@param trusted boolean
function Generation:remember(key, file, trusted)
  local files = trusted and self.trusted or self.untrusted
  files[key] = files[key] or file
  if self.on_file then self.on_file(file) end
end

---Writes a line to where the master was started, even if the configuration has a log file.
---@param text string
function Generation.tell_terminal(text)
  local terminal <close> = io.open("/dev/fd/" .. STDERR, "a")
  if terminal then terminal:write(text, "\n") end
end

---@return integer fd
function Generation:stderr() return self.log and self.log.fd or STDERR end

---@param generation tw.Generation
local function check_wanted(generation)
  if generation.retired then error("the server is stopping", 0) end
end

---@param generation tw.Generation
local function adopt_settings(generation, settings)
  generation.settings, generation.start_timeout = settings, settings.start_timeout
  generation.size = settings.workers
  generation.log = settings.log_file and generation:claim("log", settings.log_file)
end

---@async
---@param generation tw.Generation
---@param worker tw.WorkerHandle
local function load(generation, worker, patience)
  local rpc = worker.rpc
  ---@async
  local function call(...)
    return tw.with_timeout(generation.start_timeout or nil, rpc.call, rpc, ...)
  end
  local settings = call("read", generation.path, worker.slot, generation.trusted)
  worker.privileged = false
  if not generation.settings then adopt_settings(generation, settings) end
  if table.concat(settings.addresses, " ") ~= table.concat(generation.settings.addresses, " ") then
    error(generation.path .. " lists other servers than when it was loaded; reload it", 0)
  end
  rpc:post("stderr", Rpc.descriptor(generation:stderr()))
  worker.problem = call("prepare", generation.untrusted, patience, generation.on_file ~= nil)
end

---Starts a worker and has it load everything. Raises if it cannot.
---@async
---@param generation tw.Generation
---@param patience? number # as for `config.prepare`
---@return tw.WorkerHandle
local function prepare_worker(generation, slot, patience)
  check_wanted(generation)
  local worker = WorkerHandle.start(generation, slot)
  generation.slots[slot] = worker
  local ok, problem = pcall(load, generation, worker, patience)
  if ok then return worker end

  local died = worker.rpc:is_closed()
  if not died then worker:kill() end
  check_wanted(generation)
  if tw.is_cancellation(problem) and not core.interrupted() then
    problem = ("%s did not finish loading in %g s (see start_timeout)"):format(
      generation.path,
      generation.start_timeout / 1000
    )
  elseif died then
    pcall(tw.with_timeout, 1000, worker.ended.await, worker.ended)
    worker:kill()
    problem = ("a worker %s while loading %s"):format(worker.ended:await(), generation.path)
  end
  error(problem, 0)
end

---@param generation tw.Generation
local function bind(generation)
  local settings = generation.settings
  for i, address in ipairs(settings.addresses) do
    generation.listeners[i] = generation:claim("listener", address)
  end
  generation.control = settings.control and generation:claim("control", settings.control)
end

---Calls `fn(slot)` for the slots from `first` on, all at once, and raises the first failure.
---@async
---@param generation tw.Generation
local function for_slots(generation, first, fn)
  local ok, failure = pcall(tw.nursery, function(nursery)
    for slot = first, generation.size do
      nursery:spawn(fn, slot)
    end
  end)
  if not ok then error(failure.primary or failure, 0) end
end

---Gets every worker ready and every socket bound, or raises. No client is served yet.
---@async
function Generation:prepare()
  prepare_worker(self, 1)
  local bound, problem = pcall(bind, self)
  if not bound then error(("%s: %s"):format(self.path, problem), 0) end
  for_slots(self, 2, function(slot) prepare_worker(self, slot) end)
end

---Raises unless the new worker has every server. One that has only some, as while a database is
---down, serves those until a whole one relieves it. The servers may instead all be slow, so after
---an attempt in which none was ready in its share of the time, the next has the whole of it.
---@async
---@param generation tw.Generation
local function replace(generation, slot)
  local stand_in, count = generation.stand_ins[slot], #generation.listeners
  local is_covered = stand_in and stand_in.state == "serving"
  local patience = math.min((generation.start_timeout or math.huge) / (count + 1), LONGEST_PATIENCE)
  local hurries = count > 1 and not is_covered and not generation.hurried[slot]
  generation.hurried[slot] = hurries
  local worker = prepare_worker(generation, slot, hurries and patience or nil)
  generation.hurried[slot] = false
  worker:serve()
  if worker.problem then
    generation.stand_ins[slot], generation.slots[slot] = worker, nil
    error(("%s\nworker %d has the other servers meanwhile"):format(worker.problem, worker.pid), 0)
  end
  if is_covered then stand_in:dismiss "reload" end
  generation.stand_ins[slot] = nil
end

---Keeps a slot filled. The first loss is made good at once; while they go on, ever more slowly.
---@async
---@param generation tw.Generation
local function keep(generation, slot)
  local delay = 0
  while true do
    local worker = generation.slots[slot]
    if worker then
      worker.left:await()
      local served = worker.served
      if served and (worker.worn_out or tw.now() - served > STABLE_AFTER) then delay = 0 end
      if delay > 0 then log.warn("starting another worker in %g s", delay / 1000) end
      worker.served = nil
    end
    tw.await_sleep(delay)
    delay = math.min(math.max(2 * delay, FIRST_BACKOFF), LONGEST_BACKOFF)

    local ok, problem = pcall(replace, generation, slot)
    if generation.keepers[slot] ~= tw.current() then return end
    if ok then log.info("worker %d started", generation.slots[slot].pid) end
    if not ok then log.error("cannot start a worker: %s", problem) end
  end
end

---Has the workers accept, and keeps their number from then on.
---@async
function Generation:serve()
  check_wanted(self)
  for_slots(self, 1, function(slot)
    local worker = self.slots[slot]
    self.labels = tw.with_timeout(self.start_timeout or nil, worker.serve, worker)
  end)
  check_wanted(self)
  for slot = 1, self.size do
    self.keepers[slot] = tw.fiber(keep, self, slot)
  end
end

---@param generation tw.Generation
---@param reason "reload"|"stop"
local function vacate(generation, slot, reason)
  if generation.keepers[slot] then generation.keepers[slot]:cancel() end
  for _, worker in pairs { generation.slots[slot], generation.stand_ins[slot] } do
    worker:dismiss(reason)
  end
  generation.keepers[slot], generation.slots[slot], generation.stand_ins[slot] = nil, nil, nil
end

function Generation:grow()
  self.size = self.size + 1
  WorkerHandle.tell_all "take_turns"
  self.keepers[self.size] = tw.fiber(keep, self, self.size)
end

---The last worker always stays.
function Generation:shrink()
  if self.size == 1 then return end
  vacate(self, self.size, "reload")
  self.size = self.size - 1
end

---@param reason "reload"|"stop"
function Generation:retire(reason)
  self.retired = true
  for slot = 1, self.size or 1 do
    vacate(self, slot, reason)
  end
end

return Generation
