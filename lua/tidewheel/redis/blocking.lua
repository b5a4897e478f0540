--- Commands that wait on the server. Each gets a connection to itself, so that it delays no other
--- call and can be taken back.
local Link = require "tidewheel.redis.link"
local commands = require "tidewheel.redis.commands"
local core = require "tidewheel.core"
local log = require "tidewheel.log"
local scopes = require "tidewheel.internal.fiber.scopes"

local MAX_IDLE = 8
local WITHDRAWAL_TIME = 250 -- that a caller waits for it; it then goes on without the caller
local UNBLOCK_PAUSE = 10
local SLICE = 100 -- of a wait that cannot be ended from outside

---@class tw.RedisOwnLink: tw.RedisLink
---@field id? integer|false # the server's number for it, or false if it may not be unblocked
---@field is_sliced? boolean # the wait under way ends by itself after a slice
---@field companion tw.RedisLink # the shared link, through which the server is asked meanwhile

---@class tw.RedisBlocking
---@field package name string
---@field package target tw.RedisTarget
---@field package options { tls: any, timeout: number }
---@field package dialler tw.RedisDialler
---@field package idle tw.RedisOwnLink[]
---@field package busy table<tw.RedisOwnLink, true>
---@field package closed? true
local Blocking = { __name = "tw.RedisBlocking" }
Blocking.__index = Blocking

---@param name string
---@param target tw.RedisTarget
---@param options table # for `Link.open`
---@param dialler tw.RedisDialler # of the shared link
---@return tw.RedisBlocking
function Blocking.new(name, target, options, dialler)
  local self = { name = name, target = target, options = options, dialler = dialler }
  self.idle, self.busy = {}, {}
  return setmetatable(self, Blocking)
end

---A link from before the shared one may lead to a server that has been replaced.
---@async
---@param self tw.RedisBlocking
---@param companion tw.RedisLink
---@return tw.RedisOwnLink? link, string? message, string? code
local function obtain(self, companion)
  while self.idle[1] do
    local link = table.remove(self.idle)
    if link.companion == companion and link:is_sound() then return link end
    link:close()
  end
  local link, problem, code = Link.open(self.target, self.options)
  if not link then return nil, problem, code end
  ---@cast link tw.RedisOwnLink
  link.companion, link.is_patient = companion, true
  if self.closed then link:close() end
  return link
end

---@param self tw.RedisBlocking
---@param link tw.RedisOwnLink
local function release(self, link)
  self.busy[link] = nil
  if link.problem or #self.idle >= MAX_IDLE then return link:close() end
  self.idle[#self.idle + 1] = link
end

---Ends the wait in such a way that the server says whether it had handed something out. Merely
---closing the connection would lose a reply that was on its way.
---@async
---@param link tw.RedisOwnLink
---@param request tw.RedisRequest
local function unblock(link, request)
  local deadline = core.now() + link.timeout
  while link.id and core.now() < deadline do
    local replies =
      link.companion:exchange(Link.format("CLIENT", "UNBLOCK", link.id), { count = 1 })
    if not replies then break end
    -- The command may not have arrived yet, and a pipeline may block again.
    if link:await(request, UNBLOCK_PAUSE) then return end
  end
  if not link.is_sliced then link.conn:shutdown() end -- the server then closes its side
  link:await(request, link.timeout)
end

---Takes back commands whose caller has gone, and puts back what they have taken.
---@async
---@param self tw.RedisBlocking
---@param link tw.RedisOwnLink
---@param request tw.RedisRequest
---@param list (string|number)[][]
local function withdraw(self, link, request, list)
  -- The link is closed even if the run is ending.
  if link.id ~= nil then pcall(unblock, link, request) end
  link:close()
  release(self, link)
  for i = #list, 1, -1 do
    local undo = commands.undo(list[i], request[i])
    if undo then
      local shared, problem = self.dialler:get()
      local replies
      if shared then
        replies, problem = shared:exchange(Link.format(table.unpack(undo)), { count = 1 })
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

---Silence is normal on the link itself, so a server that has gone is found out by asking it.
---@async
---@param link tw.RedisOwnLink
---@param request tw.RedisRequest
---@return true? answered, string? message, string? code
local function await(link, request, deadline)
  while not link:await(request, math.min(link.timeout, math.max(deadline - core.now(), 0))) do
    if core.now() >= deadline then
      return nil, ("no reply within %g ms"):format(link.timeout), "timeout"
    end
    local alive, problem, code = link.companion:exchange(Link.format "PING", { count = 1 })
    if not alive and #request < request.count then return nil, problem, code end
  end
  if #request == request.count then return true end
  return nil, link.problem, link.code
end

---Waits in short slices, each of which is answered. So a user who may not send CLIENT UNBLOCK
---can give up too, and lose nothing.
---@async
---@param link tw.RedisOwnLink
---@param request tw.RedisRequest
---@param command (string|number)[]
---@param at integer # the place of its timeout
---@return true? answered, string? message, string? code
local function await_in_slices(link, request, command, at, deadline)
  local seconds, slice = tonumber(command[at]), { table.unpack(command) }
  local ending = seconds == 0 and math.huge or core.now() + seconds * 1000
  link.is_sliced = true
  repeat
    request[1], slice[at] = nil, math.max(math.min(ending - core.now(), SLICE), 2) / 1000
    local ok, problem, code = link:post(Link.format(table.unpack(slice)), request)
    if ok then
      ok, problem, code = await(link, request, deadline)
    end
    if not ok then return nil, problem, code end
  until request[1] or core.now() >= ending
  link.is_sliced = false
  return true
end

---@async
---@param link tw.RedisOwnLink
---@param request tw.RedisRequest
---@return true? answered, string? message, string? code
local function converse(link, list, bytes, request, deadline)
  if link.id == nil then
    local questions = Link.format("CLIENT", "ID") .. Link.format("CLIENT", "UNBLOCK", 0)
    local replies, problem, code = link:exchange(questions, { count = 2 })
    if not replies then return nil, problem, code end
    link.id = not (commands.error_in(replies[1]) or commands.error_in(replies[2])) and replies[1]
  end
  local at = not link.id and #list == 1 and commands.timeout_at(list[1])
  if at and (tonumber(list[1][at]) or -1) >= 0 then
    return await_in_slices(link, request, list[1], at, deadline)
  end
  local sent, problem, code = link:post(bytes, request)
  if not sent then return nil, problem, code end
  return await(link, request, deadline)
end

---As `Link:exchange`, for `list`, whose text is `bytes`.
---@async
---@param companion tw.RedisLink
---@param list (string|number)[][]
---@param bytes string
---@param request tw.RedisRequest
---@param deadline number
---@param awaits_replicas? boolean
---@return tw.RedisRequest? replies, string? message, string? code
function Blocking:exchange(companion, list, bytes, request, deadline, awaits_replicas)
  core.check_wait "redis"
  local link, problem, code = obtain(self, companion)
  if not link then return nil, problem, code end
  self.busy[link] = true
  -- WAIT covers what was replicated up to its connection's last write, so that needs one.
  if awaits_replicas then link:post(Link.format("PUBLISH", "tidewheel:wait", ""), { count = 1 }) end
  local ok, answered
  ok, answered, problem, code = pcall(converse, link, list, bytes, request, deadline)
  if ok and answered then
    release(self, link)
    return request
  end
  local withdrawal = core.fiber(withdraw, self, link, request, list)
  pcall(scopes.shield, WITHDRAWAL_TIME, withdrawal.await, withdrawal)
  if not ok then error(answered, 0) end
  return nil, problem, code
end

function Blocking:close()
  self.closed = true
  for link in pairs(self.busy) do
    link:close()
  end
  while self.idle[1] do
    table.remove(self.idle):close()
  end
end

return Blocking
