--- A client for Redis and Valkey. Any number of fibers share it, and their commands are pipelined.
local Blocking = require "tidewheel.redis.blocking"
local Dialler = require "tidewheel.redis.dialler"
local Session = require "tidewheel.redis.session"
local Subscriber = require "tidewheel.redis.subscriber"
local commands = require "tidewheel.redis.commands"
local core = require "tidewheel.core"
local parse_url = require "tidewheel.redis.url"
local role = require "tidewheel.redis.role"
local schema = require "tidewheel.schema"
local settings = require "tidewheel.redis.settings"

local OPTIONS = schema.record { fields = settings.CLIENT }

local DEFAULT_TIMEOUT = 5000
local ROLE_INTERVAL = 1000 -- after which the next call also asks whether the server is the primary
local NO_TRAITS = {}

local error_in = commands.error_in

---@class tw.Redis
---@field database integer
---@field package name string # for messages: it has no password in it
---@field package timeout number
---@field package limits_blocking boolean # whether the timeout holds for a blocking command too
---@field package blocking tw.RedisBlocking
---@field package dialler tw.RedisDialler
---@field package subscriber tw.RedisSubscriber
---@field package closed? true
local Client = { __name = "tw.Redis" }
Client.__index = Client

function Client:__tostring() return self.name end

---@param client tw.Redis
local function failure(client, problem, code)
  return nil, ("%s: %s"):format(client.name, problem), code
end

---When a call that begins now must be over.
---@param client tw.Redis
local function begin(client)
  if not core.current() then error("Redis can only be called in a fiber (use tw.run)", 3) end
  return not client.closed and core.now() + client.timeout or nil
end

---Gives up a session to a server that is no longer the primary, since its name may lead to the new
---one by now. The commands have run, but a read may be stale and a message may have gone nowhere.
---@param session tw.RedisSession
---@param answer any # to `session.question`
---@param publishes? boolean
---@return string? problem
local function check_role(session, answer, publishes)
  if not role.is_replica(answer) then return nil end
  if not publishes and role.is_replica(session.first_answer) then return nil end
  local problem = "the server is a replica, not the primary"
  session:fail(problem, "reset")
  return problem
end

---@async
---@param client tw.Redis
---@param traits table<tw.RedisTrait, true>
---@param list? (string|number)[][] # the commands, if they are free to block
---@return any[]? replies # errors included
---@return string? message
---@return string? code
local function exchange(client, bytes, count, traits, list)
  local deadline = begin(client)
  if not deadline then return failure(client, "the client is closed", "closed") end
  local session, problem, code = client.dialler:get()
  if not session then return failure(client, problem, code) end
  local blocks = list and (traits.blocks or traits.awaits_replicas)
  local asks_role = traits.publishes or traits.may_publish
  if not blocks and core.now() >= session.role_is_due then
    asks_role, session.role_is_due = true, core.now() + ROLE_INTERVAL
  end
  local request = { count = count }
  if asks_role then
    bytes, request.count = bytes .. session.question, count + 1
  end
  local replies
  if blocks then
    deadline = client.limits_blocking and deadline or math.huge
    replies, problem, code = client.blocking:exchange(
      session,
      assert(list),
      bytes,
      request,
      deadline,
      traits.awaits_replicas
    )
  else
    replies, problem, code = session:exchange(bytes, request, deadline)
  end
  if not replies then return failure(client, problem, code) end
  for i = 1, count do
    local refusal = error_in(replies[i])
    if refusal and refusal:find "^READONLY" then
      session:fail(refusal, "reset") -- the other calls on it may have run
      return replies
    end
  end
  problem = asks_role and check_role(session, replies[count + 1], traits.publishes)
  if problem then return failure(client, problem, "reset") end
  return replies
end

---Sends one command. A null reply is false. It is never sent twice, so after any failure other than
---"redis" it may or may not have been carried out.
---@async
---@param ... string|number # the command's name and arguments
---@return any reply
---@return string? message
---@return string? code
function Client:call(...)
  local trait = commands.check(...)
  local traits, list = trait and { [trait] = true } or NO_TRAITS, trait and { { ... } }
  local replies, problem, code = exchange(self, Session.format(...), 1, traits, list)
  if not replies then return nil, problem, code end
  if error_in(replies[1]) then return failure(self, replies[1].error, "redis") end
  return replies[1]
end

local function format_all(list)
  local parts, traits = {}, {}
  for i, command in ipairs(list) do
    local trait = commands.check(table.unpack(command))
    if trait then traits[trait] = true end
    parts[i] = Session.format(table.unpack(command))
  end
  return table.concat(parts), #parts, traits
end

---Redis undoes nothing when a command fails, and goes on with the next.
---@param client tw.Redis
---@param replies any[]
local function outcome(client, replies)
  local first, failed = nil, 0
  for i, reply in ipairs(replies) do
    if error_in(reply) then
      first, failed = first or i, failed + 1
    end
  end
  if not first then return replies end
  if failed == #replies then return failure(client, replies[first].error, "redis") end
  local text = "%s: %s (command %d of %d failed; %d of the others took effect)"
  text = text:format(client.name, replies[first].error, first, #replies, #replies - failed)
  return nil, text, "partial", replies
end

---Sends commands together, and gives their replies. If only some of them fail, the code is
---"partial", and the replies come after it, with `{ error = text }` for each failure.
---@async
---@param list (string|number)[][]
---@return any[]? replies
---@return string? message
---@return string? code
---@return any[]? partial
function Client:pipeline(list)
  local bytes, count, traits = format_all(list)
  if count == 0 then return {} end
  local replies, problem, code = exchange(self, bytes, count, traits, list)
  if not replies then return nil, problem, code end
  return outcome(self, table.move(replies, 1, count, 1, {}))
end

---As `pipeline`, with no other client's command in between. No command blocks in a transaction.
---@async
---@param list (string|number)[][]
---@return any[]? replies
---@return string? message
---@return string? code
---@return any[]? partial
function Client:transaction(list)
  local bytes, count, traits = format_all(list)
  bytes = Session.format "MULTI" .. bytes .. Session.format "EXEC"
  local replies, problem, code = exchange(self, bytes, count + 2, traits)
  if not replies then return nil, problem, code end
  local executed = replies[count + 2]
  if not error_in(executed) then return outcome(self, executed) end
  local each = table.move(replies, 2, count + 1, 1, {})
  local all_ran, _, how_many = outcome(self, each)
  if error_in(replies[1]) and (all_ran or how_many == "partial") then
    local text = "%s: %s (so the commands ran one by one, and took effect)"
    return nil, text:format(self.name, replies[1].error), "partial", each
  end
  for _, reply in ipairs(each) do
    if error_in(reply) then return failure(self, reply.error, "redis") end
  end
  return failure(self, executed.error, "redis")
end

---Returns once the server has confirmed it. It is renewed whenever the connection has been lost.
---@async
---@param channel string
---@param options? tw.SubscribeOptions
---@return tw.Subscription? subscription
---@return string? message
---@return string? code
function Client:subscribe(channel, options)
  if type(channel) ~= "string" then error("bad argument #1 to 'subscribe' (string expected)", 2) end
  local deadline = begin(self)
  if not deadline then return failure(self, "the client is closed", "closed") end
  local subscription, problem, code = self.subscriber:add(channel, options, deadline)
  if not subscription then return failure(self, problem, code) end
  return subscription
end

---Fails the calls that are under way, and ends the subscriptions.
function Client:close()
  self.closed = true
  self.dialler:hang_up()
  self.blocking:close()
  self.subscriber:close()
end

Client.__close = Client.close

local redis = {}

---@class tw.RedisOptions
---@field password? string # in place of the URL's
---@field tls? tw.TlsOptions # for a rediss URL
---@field timeout? number|string # for a whole call, connecting included; 5 s unless it blocks

---Makes a client, which connects when it is first used. Raises on a mistake.
---@param url string
---@param options? tw.RedisOptions
---@return tw.Redis
function redis.client(url, options)
  local target = parse_url(schema.check(settings.URL, url, "the URL")) --[[@as tw.RedisTarget]]
  local chosen = schema.check(OPTIONS, options or {})
  if chosen.tls and not target.secure then error('tls needs a "rediss://" URL', 2) end
  target.password = chosen.password or target.password
  local timeout = chosen.timeout == nil and DEFAULT_TIMEOUT or chosen.timeout or math.huge
  local dialling = { tls = chosen.tls or target.secure, timeout = timeout }
  ---@async
  local dialler = Dialler.new(function() return role.open(target, dialling) end)
  local name = "Redis at " .. target.address
  return setmetatable({
    name = name,
    database = target.database,
    timeout = timeout,
    limits_blocking = chosen.timeout ~= nil,
    dialler = dialler,
    blocking = Blocking.new(name, target, dialling, dialler),
    subscriber = Subscriber.new(name, target, dialling),
  }, Client)
end

return redis
