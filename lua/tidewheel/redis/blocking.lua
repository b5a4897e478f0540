--- Commands that wait on the server. Each gets a connection to itself, so that it delays no other
--- call and can be taken back.
local Session = require "tidewheel.redis.session"
local commands = require "tidewheel.redis.commands"
local core = require "tidewheel.core"
local log = require "tidewheel.log"
local scopes = require "tidewheel.internal.fiber.scopes"

local MAX_IDLE = 8
local WITHDRAWAL_TIME = 250 -- that a caller waits for it; it then goes on without the caller
local UNBLOCK_PAUSE = 10
local SLICE = 100 -- of a wait that cannot be ended from outside

---@class tw.RedisOwnSession: tw.RedisSession
---@field id? integer|false # the server's number for it, or false if it may not be unblocked
---@field is_sliced? boolean # the wait under way ends by itself after a slice
---@field companion tw.RedisSession # the shared one, on which the server is asked meanwhile

---@class tw.RedisBlocking
---@field package name string
---@field package target tw.RedisTarget
---@field package options { tls: any, timeout: number }
---@field package dialler tw.RedisDialler
---@field package idle tw.RedisOwnSession[]
---@field package busy table<tw.RedisOwnSession, true>
---@field package closed? true
local Blocking = { __name = "tw.RedisBlocking" }
Blocking.__index = Blocking

---@param name string
---@param target tw.RedisTarget
---@param options table # for `Session.open`
---@param dialler tw.RedisDialler # of the shared session
---@return tw.RedisBlocking
function Blocking.new(name, target, options, dialler)
  local self = { name = name, target = target, options = options, dialler = dialler }
  self.idle, self.busy = {}, {}
  return setmetatable(self, Blocking)
end

---A session from before the shared one may lead to a server that has been replaced.
---@async
---@param self tw.RedisBlocking
---@param companion tw.RedisSession
---@return tw.RedisOwnSession? session, string? message, string? code
local function obtain(self, companion)
  while self.idle[1] do
    local session = table.remove(self.idle)
    if session.companion == companion and session:is_sound() then return session end
    session:close()
  end
  local session, problem, code = Session.open(self.target, self.options)
  if not session then return nil, problem, code end
  ---@cast session tw.RedisOwnSession
  session.companion, session.is_patient = companion, true
  if self.closed then session:close() end
  return session
end

---@param self tw.RedisBlocking
---@param session tw.RedisOwnSession
local function release(self, session)
  self.busy[session] = nil
  if session.problem or #self.idle >= MAX_IDLE then return session:close() end
  self.idle[#self.idle + 1] = session
end

---Ends the wait in such a way that the server says whether it had handed something out. Merely
---closing the connection would lose a reply that was on its way.
---@async
---@param session tw.RedisOwnSession
---@param request tw.RedisRequest
local function unblock(session, request)
  local deadline = core.now() + session.timeout
  while session.id and core.now() < deadline do
    local replies =
      session.companion:exchange(Session.format("CLIENT", "UNBLOCK", session.id), { count = 1 })
    if not replies then break end
    -- The command may not have arrived yet, and a pipeline may block again.
    if session:await(request, UNBLOCK_PAUSE) then return end
  end
  if not session.is_sliced then session.conn:shutdown() end -- the server then closes its side
  session:await(request, session.timeout)
end

---Takes back commands whose caller has gone, and puts back what they have taken.
---@async
---@param self tw.RedisBlocking
---@param session tw.RedisOwnSession
---@param request tw.RedisRequest
---@param list (string|number)[][]
local function withdraw(self, session, request, list)
  -- The session is closed even if the run is ending.
  if session.id ~= nil then pcall(unblock, session, request) end
  session:close()
  release(self, session)
  for i = #list, 1, -1 do
    local undo = commands.undo(list[i], request[i])
    if undo then
      local shared, problem = self.dialler:get()
      local replies
      if shared then
        replies, problem = shared:exchange(Session.format(table.unpack(undo)), { count = 1 })
      end
      problem = replies and commands.error_in(replies[1]) or problem
      if problem then
        log.error(
          "%s: cannot put back what a cancelled %s took: %s",
          self.name,
          list[i][1],
          problem
        )
      end
    end
  end
end

---Silence is normal on the session itself, so a server that has gone is found out by asking it.
---@async
---@param session tw.RedisOwnSession
---@param request tw.RedisRequest
---@return true? answered, string? message, string? code
local function await(session, request, deadline)
  while not session:await(request, math.min(session.timeout, math.max(deadline - core.now(), 0))) do
    if core.now() >= deadline then
      return nil, ("no reply within %g ms"):format(session.timeout), "timeout"
    end
    local alive, problem, code = session.companion:exchange(Session.format "PING", { count = 1 })
    if not alive and #request < request.count then return nil, problem, code end
  end
  if #request == request.count then return true end
  return nil, session.problem, session.code
end

---Waits in short slices, each of which is answered. So a user who may not send CLIENT UNBLOCK
---can give up too, and lose nothing.
---@async
---@param session tw.RedisOwnSession
---@param request tw.RedisRequest
---@param command (string|number)[]
---@param at integer # the place of its timeout
---@return true? answered, string? message, string? code
local function await_in_slices(session, request, command, at, deadline)
  local seconds, slice = tonumber(command[at]), { table.unpack(command) }
  local ending = seconds == 0 and math.huge or core.now() + seconds * 1000
  session.is_sliced = true
  repeat
    request[1], slice[at] = nil, math.max(math.min(ending - core.now(), SLICE), 2) / 1000
    local ok, problem, code = session:post(Session.format(table.unpack(slice)), request)
    if ok then
      ok, problem, code = await(session, request, deadline)
    end
    if not ok then return nil, problem, code end
  until request[1] or core.now() >= ending
  session.is_sliced = false
  return true
end

---@async
---@param session tw.RedisOwnSession
---@param request tw.RedisRequest
---@return true? answered, string? message, string? code
local function converse(session, list, bytes, request, deadline)
  if session.id == nil then
    local questions = Session.format("CLIENT", "ID") .. Session.format("CLIENT", "UNBLOCK", 0)
    local replies, problem, code = session:exchange(questions, { count = 2 })
    if not replies then return nil, problem, code end
    session.id = not (commands.error_in(replies[1]) or commands.error_in(replies[2])) and replies[1]
  end
  local at = not session.id and #list == 1 and commands.timeout_at(list[1])
  if at and (tonumber(list[1][at]) or -1) >= 0 then
    return await_in_slices(session, request, list[1], at, deadline)
  end
  local sent, problem, code = session:post(bytes, request)
  if not sent then return nil, problem, code end
  return await(session, request, deadline)
end

---As `Session:exchange`, for `list`, whose text is `bytes`.
---@async
---@param companion tw.RedisSession
---@param list (string|number)[][]
---@param bytes string
---@param request tw.RedisRequest
---@param deadline number
---@param awaits_replicas? boolean
---@return tw.RedisRequest? replies, string? message, string? code
function Blocking:exchange(companion, list, bytes, request, deadline, awaits_replicas)
  core.check_wait "redis"
  local session, problem, code = obtain(self, companion)
  if not session then return nil, problem, code end
  self.busy[session] = true
  -- WAIT covers what was replicated up to its connection's last write, so that needs one.
  if awaits_replicas then
    session:post(Session.format("PUBLISH", "tidewheel:wait", ""), { count = 1 })
  end
  local ok, answered
  ok, answered, problem, code = pcall(converse, session, list, bytes, request, deadline)
  if ok and answered then
    release(self, session)
    return request
  end
  local withdrawal = core.fiber(withdraw, self, session, request, list)
  pcall(scopes.shield, WITHDRAWAL_TIME, withdrawal.await, withdrawal)
  if not ok then error(answered, 0) end
  return nil, problem, code
end

function Blocking:close()
  self.closed = true
  for session in pairs(self.busy) do
    session:close()
  end
  while self.idle[1] do
    table.remove(self.idle):close()
  end
end

return Blocking
