--- `tw.future`: an outcome that is set once and awaited by any number of fibers.
local WaitQueue = require "tidewheel.core.wait_queue"
local arguments = require "tidewheel.internal.sync.arguments"
local check_wait = require("tidewheel.core").check_wait

---@class tw.Future
---@field package outcome? table # as `pcall` gives it, packed
---@field package waiters tw.WaitQueue
local Future = { __name = "tw.Future" }
Future.__index = Future

---@param future tw.Future
local function settle(future, ...)
  if future.outcome then error("the future has been settled already", 3) end
  future.outcome = table.pack(...)
  future.waiters:wake_all()
end

---@return tw.Future
function Future.new() return setmetatable({ waiters = WaitQueue.new() }, Future) end

---@param ... any # what `await` returns
function Future:resolve(...) settle(self, true, ...) end

---@param err any # what `await` raises
function Future:reject(err) settle(self, false, err) end

---@return boolean
function Future:is_done() return self.outcome ~= nil end

---As `await`, for a future that is settled.
---@return any ...
function Future:result()
  local outcome = self.outcome
  if not outcome then error("result: the future is not ready", 2) end
  if not outcome[1] then error(outcome[2], 0) end
  return table.unpack(outcome, 2, outcome.n)
end

---@async
---@param timeout? nil # is refused
---@return any ...
function Future:await(timeout)
  if timeout then arguments.refuse_timeout "await" end
  if not self.outcome then
    check_wait "await"
    WaitQueue.wait("await", nil, self.waiters)
  end
  return self:result()
end

---@return integer fibers
function Future:waiting() return self.waiters:count() end

return Future
