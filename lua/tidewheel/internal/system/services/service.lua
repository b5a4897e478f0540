--- One service: the fiber that runs its function again after a failure, and how that is stopped.
local Future = require "tidewheel.internal.sync.future"
local core = require "tidewheel.core"
local errors = require "tidewheel.internal.fiber.errors"
local log = require "tidewheel.log"
local scopes = require "tidewheel.internal.fiber.scopes"
local supervisor = require "tidewheel.internal.system.supervisor"

local FIRST_BACKOFF, LONGEST_BACKOFF = 100, 30000
local STABLE_AFTER = 10000 -- of running, after which a failure counts as a first one
local LOCK_POLL = 100

---@class tw.Service
---@field name string
---@field draining tw.Future # once the worker takes no new clients
---@field stopping tw.Future # once the service should finish its job and return
---@field ["tw.life"] tw.ServiceLife
local Service = { __name = "tw.Service" }
Service.__index = Service

---The framework's side of a service, which lasts from one start to the stop that follows.
---@class tw.ServiceLife
---@field service tw.Service
---@field declared tw.ServiceDeclaration
---@field state "starting"|"standby"|"running"|"restarting"|"finished"
---@field ready tw.Future # once it has first waited for work, failed or ended
---@field ended tw.Future
---@field failures integer
---@field error? string # the last failure
---@field package last_run? number # of a job that has an interval
---@field package has_taken? boolean # a value from a channel, since it was last started
---@field package waits table<{ cancel: function }, true> # for work, which a stop ends
---@field package fiber tw.Fiber
local Life = {}
Life.__index = Life

---@param future tw.Future
local function settle(future)
  if not future:is_done() then future:resolve() end
end

---@async
local function call_within(waits, token, fn, ...)
  local _token <close> = token
  waits[token] = true
  return fn(...)
end

local function end_idle(waits, token, ok, ...)
  waits[token] = nil
  if ok then return ... end
  local err = ...
  if errors.is_cancellation(err) and err.scope == token then return nil end
  errors.rethrow(err, errors.traceback(err))
end

---Calls `fn`, which waits for work, and gives nil instead if the service is told to stop.
---@async
---@param fn async fun(...): ...
---@param ... any # passed to `fn`
---@return any ... # what `fn` returned
function Service:idle(fn, ...)
  if self.stopping:is_done() then return nil end
  local life = self["tw.life"]
  local waits, token = life.waits, core.scope("idle", nil, fn)
  settle(life.ready)
  return end_idle(waits, token, xpcall(call_within, errors.trace, waits, token, fn, ...))
end

---@async
---@param ms number|string
---@return boolean goes_on # false, at once, if the service is told to stop
function Service:sleep(ms)
  self:idle(core.await_sleep, ms)
  return not self.stopping:is_done()
end

---A channel is not the service's to shut down: others may use it, and so will the next run.
---@param service tw.Service
---@param channel tw.Channel
local function each_value(service, channel)
  local life = service["tw.life"]
  ---@async
  return function()
    local value
    if channel:size() == 0 then value = service:idle(channel.get, channel) end
    if value == nil and channel:size() > 0 then value = channel:get() end
    if value ~= nil then life.has_taken = true end
    return value
  end
end

---Closing a subscription ends its own loop in the right way, so a message costs nothing more.
---@param service tw.Service
---@param subscription tw.Subscription
local function each_message(service, subscription)
  local waits, wait = service["tw.life"].waits, { cancel = function() subscription:close() end }
  waits[wait] = true
  if service.stopping:is_done() then subscription:close() end
  local forget = setmetatable({}, { __close = function() waits[wait] = nil end })
  return subscription:each(), subscription, nil, forget
end

---As `source:each()`, but once the service is told to stop it gives what is queued and then ends.
---@param source any # a channel or a subscription
---@return async fun(): any, boolean?
---@return any ...
function Service:each(source)
  if not (type(source) == "table" and source.each) then
    error("bad argument #1 to 'each' (channel or subscription expected)", 2)
  end
  settle(self["tw.life"].ready)
  if source.try_get then return each_value(self, source) end
  return each_message(self, source)
end

---Calls the job whenever it is due. A run counts only once it has ended well.
---@async
---@param life tw.ServiceLife
---@param lock? tw.ServiceLock
local function repeat_job(life, lock)
  local every = life.declared.options.every --[[@as number]]
  life.last_run = lock and lock:last_run() or life.last_run
  while true do
    local due = life.last_run and life.last_run + every or core.now()
    if not life.service:sleep(math.max(due - core.now(), 0)) then return end
    local began = core.now()
    life.declared.fn(life.service)
    life.last_run = began - due < every and due or began -- runs that were missed are not made up
    if lock then lock:note_run(life.last_run) end
  end
end

---@async
---@param life tw.ServiceLife
local function work(life)
  local service, options, lock = life.service, life.declared.options, nil
  while options.single and supervisor.active and not lock do
    lock = require("tidewheel.internal.system.services.lock").try(service.name)
    life.state = "standby"
    if not lock and not service:sleep(LOCK_POLL) then return end
  end
  local _lock <close> = lock
  if lock and service.stopping:is_done() then return end
  life.state = "running"
  if options.every then return repeat_job(life, lock) end
  life.declared.fn(service)
  life.state = "finished"
  if lock then service.stopping:await() end -- or each of the other workers would run it in turn
end

---@async
---@param life tw.ServiceLife
local function supervise(life)
  local service, delay = life.service, 0
  local longest = math.min(life.declared.options.every or math.huge, LONGEST_BACKOFF)
  repeat
    local began = core.now()
    life.has_taken = false
    local ok, err = xpcall(work, errors.trace, life)
    local traceback = errors.traceback(err)
    if ok or core.interrupted() and errors.is_cancellation(err) then return end
    life.state, life.failures = "restarting", life.failures + 1
    life.error = errors.describe(err):match "[^\n]*"
    errors.report(err, traceback, nil, "service " .. service.name)
    if core.now() - began > STABLE_AFTER then delay = 0 end
    delay = math.min(math.max(2 * delay, FIRST_BACKOFF), longest)
  -- One bad value must not cost those that are queued behind it, even during a stop.
  until not (service:sleep(delay) or life.has_taken)
end

function Life:__close()
  self.state = "finished"
  settle(self.ready)
  settle(self.ended)
end

---@async
---@param life tw.ServiceLife
---@param predecessor? tw.ServiceLife
local function live(life, predecessor)
  local _life <close> = life
  if predecessor then
    -- This life must not end first, even if it is cancelled: the next one waits only for it.
    local _shield <close> = core.scope("service", nil, live, true)
    predecessor.ended:await()
    life.last_run = predecessor.last_run
  end
  supervise(life)
end

---@param declared tw.ServiceDeclaration
---@param predecessor? tw.ServiceLife # of the same name, which must end first
---@return tw.ServiceLife
function Life.start(declared, predecessor)
  local life = setmetatable({
    declared = declared,
    state = "starting",
    ready = Future.new(),
    ended = Future.new(),
    failures = 0,
    waits = {},
  }, Life)
  life.service = setmetatable({
    name = declared.name,
    draining = Future.new(),
    stopping = Future.new(),
    ["tw.life"] = life,
  }, Service)
  life.fiber = core.fiber(live, life, predecessor)
  return life
end

---@async
---@param life tw.ServiceLife
local function cancel_if_late(life, ms)
  if pcall(scopes.with_timeout, ms, life.ended.await, life.ended) or core.interrupted() then
    return
  end
  local text = "service %s has not returned %.3g s after it was told to stop; cancelling it"
    .. " (wait for work with service:each, sleep or idle, or give it more `grace`)"
  if life.fiber:cancel() then log.warn(text, life.service.name, ms / 1000) end
end

---Tells the service to finish, and cancels it if its grace runs out first. A second call can only
---leave it less time.
---@param limit? number # on the grace
function Life:stop(limit)
  if self.ended:is_done() then return end
  settle(self.service.stopping)
  for wait in pairs(self.waits) do
    wait:cancel()
  end
  local ms = math.min(self.declared.options.grace or math.huge, limit or math.huge)
  if ms < math.huge then core.fiber(cancel_if_late, self, ms) end
end

---A single service makes way for one in a worker that is staying. One that is stopping already
---is hurried, since a stop may follow a reload.
---@param limit? number # on its grace
function Life:drain(limit)
  settle(self.service.draining)
  if self.declared.options.single or self.service.stopping:is_done() then self:stop(limit) end
end

return Life
