--- One connection to Redis. Requests are written at once, and one fiber gives each reply to the
--- request that is first in line. A request keeps its place if its caller goes away.
local core = require "tidewheel.core"
local net = require "tidewheel.internal.net"
local scopes = require "tidewheel.internal.fiber.scopes"
local wire = require "tidewheel.core.redis"

---@class tw.RedisRequest
---@field count integer # of the replies that it is due
---@field fiber? tw.Fiber # that waits for them
---@field on_done? fun(request: tw.RedisRequest) # runs before anything later is read
---@field [integer] any # the replies so far

---@class tw.RedisSession
---@field problem? string # once it has failed
---@field code? string
---@field on_message? async fun(channel: string, bytes: string)
---@field is_patient? boolean # a reply may take any time
---@field question string # the command that asks the server for its role
---@field first_answer any
---@field role_is_due number # when to ask it again
---@field witness? tw.RedisSession # to the same server; it ends with this one
---@field conn tw.Connection
---@field package codec tw.RedisCodec
---@field timeout number
---@field package requests tw.RedisRequest[] # from `first` to `last`
---@field package first integer
---@field package last integer
---@field package reader? tw.Fiber # only while something is due, so it keeps no run going
---@field package watcher? tw.Fiber
local Session = { __name = "tw.RedisSession" }
Session.__index = Session

Session.format = wire.format

---Closes the connection, and fails every request that is under way.
---@param problem string
---@param code string
function Session:fail(problem, code)
  if self.problem then return end
  self.problem, self.code = problem, code
  self.conn:abort()
  for i = self.first, self.last do
    if self.requests[i].fiber then core.wake(self.requests[i].fiber) end
  end
  if self.watcher then core.wake(self.watcher) end
  if self.witness then self.witness:fail(problem, code) end
end

function Session:close() self:fail("the client is closed", "closed") end

Session.__close = Session.close

---@param session tw.RedisSession
local function time_out(session)
  session:fail(("no reply within %g ms"):format(session.timeout), "timeout")
end

---@async
---@param session tw.RedisSession
---@return any reply # nil once the session has failed
local function read_reply(session)
  local conn = session.conn
  local reply, problem = session.codec:next()
  while reply == nil and not problem do
    local patience = not session.is_patient and session.timeout or nil
    local bytes, why = scopes.with_timeout(patience, conn.read_some, conn)
    if not bytes then return session:fail(("the connection was lost (%s)"):format(why), "reset") end
    reply, problem = session.codec:next(bytes)
  end
  if problem then return session:fail("the reply is not Redis's: " .. problem, "bad_data") end
  return reply
end

---@param session tw.RedisSession
local function answer(session, reply)
  local request = session.requests[session.first]
  if not request then return session:fail("a reply came unasked", "bad_data") end
  request[#request + 1] = reply
  if #request < request.count then return end
  session.requests[session.first], session.first = nil, session.first + 1
  if request.on_done then request:on_done() end
  if request.fiber then core.wake(request.fiber) end
end

---@async
---@param session tw.RedisSession
local function read_replies(session)
  while not session.problem and (session.first <= session.last or session.on_message) do
    local reply = read_reply(session)
    if session.on_message and type(reply) == "table" and reply[1] == "message" then
      session.on_message(reply[2], reply[3])
    elseif reply ~= nil then
      answer(session, reply)
    end
  end
end

---@async
---@param session tw.RedisSession
local function run_reader(session)
  local ok, err = pcall(read_replies, session)
  session.reader = nil
  if ok then return end
  if type(err) == "table" and err.kind == "timeout" then return time_out(session) end
  session:fail(tostring(err), "closed")
end

---Sends commands without waiting for their replies.
---@param bytes string
---@param request tw.RedisRequest
---@return true? sent
---@return string? message
---@return string? code
function Session:post(bytes, request)
  if self.problem then return nil, self.problem, self.code end
  local sent, problem, code = self.conn:try_write(bytes)
  if not sent then return nil, problem, code end
  self.last = self.last + 1
  self.requests[self.last] = request
  self.reader = self.reader or core.fiber(run_reader, self)
  return true
end

---Waits for the replies to a request that has been posted.
---@async
---@param request tw.RedisRequest
---@param patience number
---@return boolean is_over # they have come, or the session has failed
function Session:await(request, patience)
  if self.problem or #request == request.count then return true end
  request.fiber = core.current()
  local waited, woken = pcall(core.park, "redis", patience)
  request.fiber = nil
  if not waited then error(woken, 0) end
  return self.problem ~= nil or #request == request.count
end

---Sends commands and waits for their replies. Past the deadline the session is given up, since
---every later reply is behind these.
---@async
---@param bytes string
---@param request tw.RedisRequest
---@param deadline? number
---@return tw.RedisRequest? replies
---@return string? message
---@return string? code
function Session:exchange(bytes, request, deadline)
  core.check_wait "redis"
  local sent, problem, code = self:post(bytes, request)
  if not sent then return nil, problem, code end
  local is_over =
    self:await(request, deadline and math.max(deadline - core.now(), 0) or self.timeout)
  if #request == request.count then return request end
  if not is_over then time_out(self) end
  return nil, self.problem, self.code
end

---False once it has failed, or the server has closed it while it was idle.
---@return boolean
function Session:is_sound()
  local idle = not self.reader or self.reader:is_done() -- a run may end before the reader starts
  if idle and not self.conn:is_quiet() then self:close() end
  return not self.problem
end

---Waits for up to `ms`.
---@async
---@param ms number
---@return boolean has_failed
function Session:await_failure(ms)
  if self.problem then return true end
  self.watcher = core.current()
  core.park("redis", ms)
  self.watcher = nil
  return self.problem ~= nil
end

---@async
---@param session tw.RedisSession
---@param target tw.RedisTarget
local function introduce(session, target, deadline)
  local steps = {}
  if target.password or target.user then
    local password = target.password or ""
    steps[1] = target.user and { "AUTH", target.user, password } or { "AUTH", password }
  end
  if target.database ~= 0 then table.insert(steps, { "SELECT", target.database }) end
  for _, step in ipairs(steps) do
    local replies = session:exchange(Session.format(table.unpack(step)), { count = 1 }, deadline)
    local refusal = replies and type(replies[1]) == "table" and replies[1].error
    if refusal and step[1] == "AUTH" then -- the server's own words may quote the password
      session:fail(("the login was refused (%s)"):format(refusal:match "^%u*"), "denied")
    elseif refusal then
      session:fail(refusal, "redis")
    end
  end
end

---Connects and logs in, within the timeout.
---@async
---@param target tw.RedisTarget
---@param options { tls: any, timeout: number }
---@return tw.RedisSession? session
---@return string? message
---@return string? code
function Session.open(target, options)
  local deadline = core.now() + options.timeout
  local conn, problem, code = net.connect(target.address, options)
  if not conn then return nil, problem, code end
  local session = { conn = conn, codec = wire.codec(), requests = {}, first = 1, last = 0 }
  session.timeout, session.role_is_due = options.timeout, 0
  setmetatable(session, Session)
  local ok, err = pcall(introduce, session, target, deadline)
  if not ok then
    session:close()
    error(err, 0)
  end
  if session.problem then return nil, session.problem, session.code end
  return session
end

return Session
