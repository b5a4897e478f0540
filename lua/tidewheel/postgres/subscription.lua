--- `db:listen`: notifications, on a connection of their own that is made again when it is lost.
local Session = require "tidewheel.postgres.session"
local core = require "tidewheel.core"

local FIRST_PAUSE, LONGEST_PAUSE = 50, 5000 -- between tries at connecting
local QUIET_TIME = 10000 -- after which the server is asked whether it is still there
local MAX_NAME = 63 -- the server would cut a longer one short

local POOLED = "a pooler would lose notifications: listen on a pool that reaches the server itself"

---@class tw.postgres.Subscription
---@field private pool any
---@field private statements string # the LISTENs
---@field private session tw.postgres.Session|false
---@field private is_behind? boolean # it has been without a connection, and has not said so yet
---@field private reader? tw.Fiber
---@field private closed? true
local Subscription = { __name = "tw.postgres.Subscription" }
Subscription.__index = Subscription

---@private
function Subscription:drop()
  if self.session then self.session:close() end
  self.session = false
end

---@async
---@private
---@return any ok, string? message, string? code
function Subscription:connect()
  local pool = self.pool
  local deadline = core.now() + pool.timeout
  self:drop()
  local pgconn, problem, code = pool.target:connect(deadline)
  if not pgconn then return nil, Session.describe(pool.label, problem), code end
  local session = Session.new(pgconn, pool.label)
  self.session, session.deadline = session, deadline
  pgconn:keep_notifications()
  local ok
  ok, problem, code = session:set_up(pool.settings, false)
  if ok and session.is_pooled then return nil, pool.label .. ": " .. POOLED, "unsupported" end
  if not ok then return nil, problem, code end
  return session:script(self.statements)
end

---@async
---@private
function Subscription:reconnect()
  local pause = FIRST_PAUSE
  while not (self.closed or self:connect()) do
    self:drop()
    if not self.closed then core.park("get", pause) end
    pause = math.min(2 * pause, LONGEST_PAUSE)
  end
  self.is_behind = false
end

---Waits for input, and says whether the connection is still there. One whose peer has vanished
---would stay silent for ever, so after a while it is made to answer.
---@async
---@private
---@param session tw.postgres.Session
---@return any is_alive
function Subscription:await_input(session)
  if not session.owed then
    session.deadline = core.now() + QUIET_TIME
    if session:wait "r" then return session.pgconn:receive() end
    if self.closed then return false end
  end
  session.deadline = core.now() + math.min(self.pool.timeout, QUIET_TIME)
  if session.owed then return session:collect() end
  return session:script ""
end

local Turn = {}

function Turn:__close()
  local subscription = self[1]
  subscription.reader = nil
  if subscription.closed then subscription:drop() end
end

---Waits for the next notification. After a lost connection it gives the code "lost" once, when it
---is listening again: whatever was sent meanwhile has been missed.
---@async
---@return string? payload
---@return string channel # or a message
---@return "lost"|"closed"? code
function Subscription:get()
  core.check_wait "get"
  if self.reader then error("another fiber is waiting on the subscription", 2) end
  self.reader = core.current() or error("get needs a fiber: call it inside tw.run", 2)
  local _turn <close> = setmetatable({ self }, Turn)
  while not self.closed do
    local session = self.session
    if self.is_behind or not session then
      self:reconnect()
      if self.closed then break end
      return nil, self.pool.label .. ": notifications may have been lost", "lost"
    end
    local payload, channel = session.pgconn:notification()
    if payload then return payload, channel end
    self.is_behind = not self:await_input(session)
  end
  return nil, self.pool.label .. ": the subscription is closed", "closed"
end

---For `for payload, after_loss, channel in subscription:each() do`, until it is closed.
---@return async fun(): string?, boolean?, string?
function Subscription:each()
  ---@async
  return function()
    local after_loss = false
    while true do
      local payload, channel, code = self:get()
      if payload then return payload, after_loss, channel end
      if code == "closed" then return nil end
      after_loss = true
    end
  end
end

---A fiber that waits in `get` is given the code "closed".
function Subscription:close()
  self.closed, self.pool.subscriptions[self] = true, nil
  if not self.reader then return self:drop() end
  core.wake(self.reader)
  if self.session then self.session:interrupt() end
end
Subscription.__close = Subscription.close

---@async
---@param pool table
---@param ... string # channels
---@return tw.postgres.Subscription? subscription, string? message, string? code
function Subscription.open(pool, ...)
  local statements = {}
  for i = 1, math.max(select("#", ...), 1) do
    local name = select(i, ...)
    if type(name) ~= "string" or name == "" or #name > MAX_NAME or name:find "\0" then
      error(
        ("bad argument #%d to 'listen' (a name of 1 to %d bytes expected)"):format(i, MAX_NAME),
        0
      )
    end
    statements[i] = ('LISTEN "%s";'):format(name:gsub('"', '""'))
  end
  local self =
    { pool = pool, statements = table.concat(statements), session = false, closed = true }
  local _turn <close> = setmetatable({ setmetatable(self, Subscription) }, Turn)
  local ok, problem, code
  if not pool.closed then
    ok, problem, code = self:connect()
  end
  if pool.closed then return nil, pool.label .. ": the pool is closed", "closed" end
  if not ok then return nil, problem, code end
  self.closed, pool.subscriptions[self] = nil, true
  return self
end

return Subscription
