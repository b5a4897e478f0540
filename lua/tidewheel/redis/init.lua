--- A client for Redis and Valkey. Any number of fibers share it, and their commands are pipelined.
local Dialler = require "tidewheel.redis.dialler"
local Link = require "tidewheel.redis.link"
local Subscriber = require "tidewheel.redis.subscriber"
local core = require "tidewheel.core"
local parse_url = require "tidewheel.redis.url"
local schema = require "tidewheel.schema"
local settings = require "tidewheel.redis.settings"

local OPTIONS = schema.record { fields = settings.CLIENT }

---Commands that would change the connection under its other users, and what to do instead.
local REFUSED = {}
for remedy, names in pairs {
  ["use subscribe"] = "SUBSCRIBE PSUBSCRIBE SSUBSCRIBE UNSUBSCRIBE PUNSUBSCRIBE SUNSUBSCRIBE",
  ["use transaction, or EVAL"] = "MULTI EXEC DISCARD WATCH",
  ["put it in the URL"] = "AUTH SELECT HELLO",
  ["it would disturb other calls"] = "MONITOR RESET QUIT SYNC PSYNC REPLCONF CLIENT_REPLY",
} do
  for name in names:gmatch "%S+" do
    REFUSED[name:gsub("_", " ")] = remedy
  end
end

---@class tw.Redis
---@field database integer
---@field package name string # for messages: it has no password in it
---@field package timeout number
---@field package dialler tw.RedisDialler
---@field package subscriber tw.RedisSubscriber
---@field package closed? true
local Client = { __name = "tw.Redis" }
Client.__index = Client

function Client:__tostring() return self.name end

local function format(name, ...)
  if type(name) ~= "string" then error("a Redis command begins with its name", 3) end
  local command = name:upper()
  if command == "CLIENT" then command = ("CLIENT %s"):format(... or ""):upper() end
  if REFUSED[command] then error(("%s cannot be sent: %s"):format(command, REFUSED[command]), 3) end
  return Link.format(name, ...)
end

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

local function error_in(reply) return type(reply) == "table" and reply.error end

---@async
---@param client tw.Redis
---@return any[]? replies
---@return string? message
---@return string? code
local function exchange(client, bytes, count)
  local deadline = begin(client)
  if not deadline then return failure(client, "the client is closed", "closed") end
  local link, problem, code = client.dialler:get()
  if not link then return failure(client, problem, code) end
  local replies
  replies, problem, code = link:exchange(bytes, { count = count }, deadline)
  if not replies then return failure(client, problem, code) end
  for i = 1, count do
    local refusal = error_in(replies[i])
    if refusal then
      -- The server has become a replica, and its name may lead to the new primary by now.
      if refusal:find "^READONLY" then link:fail(refusal, "redis") end
      return failure(client, refusal, "redis")
    end
  end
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
  local replies, problem, code = exchange(self, format(...), 1)
  if not replies then return nil, problem, code end
  return replies[1]
end

local function format_all(commands)
  local parts = {}
  for i, command in ipairs(commands) do
    parts[i] = format(table.unpack(command))
  end
  return table.concat(parts), #parts
end

---Sends commands together, and gives their replies. If any is an error, that is the failure.
---@async
---@param commands (string|number)[][]
---@return any[]? replies
---@return string? message
---@return string? code
function Client:pipeline(commands)
  local bytes, count = format_all(commands)
  if count == 0 then return {} end
  local replies, problem, code = exchange(self, bytes, count)
  if not replies then return nil, problem, code end
  return table.move(replies, 1, count, 1, {})
end

---As `pipeline`, with no other client's command in between.
---@async
---@param commands (string|number)[][]
---@return any[]? replies
---@return string? message
---@return string? code
function Client:transaction(commands)
  local bytes, count = format_all(commands)
  bytes = Link.format "MULTI" .. bytes .. Link.format "EXEC"
  local replies, problem, code = exchange(self, bytes, count + 2)
  if not replies then return nil, problem, code end
  for _, reply in ipairs(replies[count + 2]) do
    if error_in(reply) then return failure(self, reply.error, "redis") end
  end
  return replies[count + 2]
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
  self.subscriber:close()
end

Client.__close = Client.close

local redis = {}

---@class tw.RedisOptions
---@field password? string # in place of the URL's
---@field tls? tw.TlsOptions # for a rediss URL
---@field timeout? number|string # for a whole call, connecting included; 5 s

---Makes a client, which connects when it is first used. Raises on a mistake.
---@param url string
---@param options? tw.RedisOptions
---@return tw.Redis
function redis.client(url, options)
  local target = parse_url(schema.check(settings.URL, url, "the URL")) --[[@as tw.RedisTarget]]
  local chosen = schema.check(OPTIONS, options or {})
  if chosen.tls and not target.secure then error('tls needs a "rediss://" URL', 2) end
  target.password = chosen.password or target.password
  local dialling = { tls = chosen.tls or target.secure, timeout = chosen.timeout or math.huge }
  local name = "Redis at " .. target.address
  return setmetatable({
    name = name,
    database = target.database,
    timeout = dialling.timeout,
    dialler = Dialler.new(target, dialling),
    subscriber = Subscriber.new(name, target, dialling),
  }, Client)
end

return redis
