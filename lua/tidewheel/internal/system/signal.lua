--- Signals. One descriptor receives them all, and each object that asked for one is told.
local core = require "tidewheel.core"
local object = require "tidewheel.internal.net.object"
local signals = require "tidewheel.core.signal"
local watch = require "tidewheel.core.watch"

local STATE = object.STATE

local signal = {}

---True to use a pipe and SIGCHLD in place of the system's own descriptors for signals and children.
signal.PORTABLE = os.getenv "TIDEWHEEL_IO" == "poll"

---A fault would come again at once, and the first two never reach a process.
local UNCATCHABLE = { KILL = true, STOP = true, SEGV = true, BUS = true, FPE = true, ILL = true }

local names = {}
for name, number in pairs(signals.numbers) do
  names[number] = name
end

---@param name string|integer # "TERM", "SIGTERM" or a number
---@return integer
function signal.number(name)
  if math.type(name) == "integer" then
    return name --[[@as integer]]
  end
  local number = type(name) == "string" and signals.numbers[name:upper():gsub("^SIG", "")]
  return number or error(("%s is not a signal"):format(name), 0)
end

---@param number integer
---@return string|integer name # the number itself if it has no name
function signal.name(number) return names[number] or number end

---@class tw.Signal: tw.Object
local Signal = object.kind "tw.Signal"
local Source = object.kind "tw.SignalSource"

---@type table<integer, tw.Signal[]>
local listeners = {}
---@type tw.Object?
local source

---@param self tw.Signal
local function tell(self, number)
  local pending = self[STATE].pending
  for _, earlier in ipairs(pending) do
    if earlier == number then return end
  end
  pending[#pending + 1] = number
  watch.wake(self)
  Signal.requeue(self)
end

local function hand_out()
  for number in signals.next do
    for _, listener in ipairs(listeners[number] or {}) do
      tell(listener, number)
    end
  end
end

---@param self tw.Signal
local function unsubscribe(self)
  local state = self[STATE]
  for number in pairs(state.numbers) do
    local others = {}
    for _, listener in ipairs(listeners[number]) do
      if listener ~= self then others[#others + 1] = listener end
    end
    listeners[number] = others[1] and others
    if not others[1] then signals.release(number) end
  end
  state.numbers = {}
  if source and not next(listeners) then
    source:close()
    source = nil
    signals.close()
  end
end

---Stops listening. A signal that nothing else listens for is handled as it was before.
function Signal:close()
  unsubscribe(self)
  watch.methods.close(self)
end

function Signal:abort()
  unsubscribe(self)
  watch.methods.abort(self)
end

---The next signal. Several of one kind that nobody took in between count as one.
---@async
---@return string|integer|nil name # without "SIG"
---@return string? message
---@return string? code
function Signal:await()
  core.check_cancelled "signal:await"
  local pending = self[STATE].pending
  while not pending[1] and not Signal.is_closed(self) do
    watch.await(self, "signal:await")
  end
  if Signal.is_closed(self) then return nil, "signal:await: closed", "closed" end
  return signal.name(table.remove(pending, 1))
end

---@async
---@param self tw.Signal
local function step(self)
  local pending = self[STATE].pending
  local number = table.remove(pending, 1)
  if pending[1] then Signal.requeue(self) end
  object.deliver(self, number and signal.name(number))
end

local function open_source()
  local fd, problem, code = signals.open(signal.PORTABLE)
  if not fd then return nil, problem, code end
  source, problem, code = object.new(Source, hand_out, { fd = fd, events = "r" })
  if not source then signals.close() end
  return source, problem, code
end

local function numbers_of(wanted)
  local numbers = {}
  for _, name in ipairs(type(wanted) == "table" and wanted or { wanted }) do
    local number = signal.number(name)
    if UNCATCHABLE[names[number]] then error(("signal: %s cannot be caught"):format(name), 3) end
    numbers[number] = true
  end
  if not next(numbers) then error("signal: a signal's name, or a list of them, expected", 3) end
  return numbers
end

---Calls `event_step(self, name)` for each signal; without a handler, `await` gives them. The
---object does not keep `tw.run` going.
---@param wanted string|integer|(string|integer)[]
---@param handler? tw.Stepper
---@return tw.Signal? signal
---@return string? message
---@return string? code
function signal.listen(wanted, handler)
  local numbers = numbers_of(wanted)
  local self = object.new(object.class(Signal, handler), handler and step, {})
  self[STATE] = { numbers = {}, pending = {} }
  self:defer(unsubscribe) -- for when a failed fiber closes it
  if not source then
    local opened, problem, code = open_source()
    if not opened then return self:close(), problem, code end
  end
  for number in pairs(numbers) do
    if not signals.catch(number) then
      self:close()
      error(("signal: %d cannot be caught"):format(number), 2)
    end
    listeners[number] = listeners[number] or {}
    table.insert(listeners[number], self)
    self[STATE].numbers[number] = true
  end
  return self
end

return signal
