--- A publish/subscribe broker. Each command is a line, and is answered with OK or ERR:
---
---     SUB topic          sends `MSG topic length`, the payload and CRLF for each PUB
---     UNSUB topic
---     PUB topic length   followed by that many bytes and CRLF
---     STARTTLS
---     AUTH token         needed before SUB and PUB, if the server has a `check_token`
---
--- A subscriber is also sent PING now and then, which it may ignore.
local schema = require "tidewheel.schema"
local tw = require "tidewheel"

local Broker = tw.protocol "broker"

Broker.limits = {
  max_line = 256,
  max_spool = "4MiB", -- a subscriber that falls this far behind is dropped
  max_payload = schema.size { "Of one message", default = "1MiB" },
  max_topics = schema.count { "That one client subscribes to", default = 100 },
  payload_timeout = schema.duration { "For the whole of a payload", default = "10s" },
  heartbeat = schema.duration { "Between one PING and the next", default = "30s" },
}

---A subscriber is anything with an `on_message`, so other servers can share the table.
function Broker:configure(options)
  self.subscribers = options.subscribers or {} -- topic -> set of subscribers
  self.admitted = not options.check_token
end

---Never waits, so no subscriber can hold up a publisher.
function Broker:deliver(...)
  local _, _, code = self:try_write(...)
  if code == "full" then self:abort() end
end

function Broker:on_message(topic, payload)
  self:deliver("MSG ", topic, " ", #payload, "\r\n", payload, "\r\n")
end

function Broker:send_heartbeats()
  while self.limits.heartbeat do
    tw.await_sleep(self.limits.heartbeat)
    self:deliver "PING\r\n"
  end
end

local commands = {}

function commands.UNSUB(conn, topic)
  if not (conn.topics and conn.topics[topic]) then return "ERR not subscribed" end
  conn.topics[topic], conn.subscribers[topic][conn] = nil, nil
  conn.topic_count = conn.topic_count - 1
  if not next(conn.subscribers[topic]) then conn.subscribers[topic] = nil end
  return "OK"
end

function Broker:unsubscribe_all()
  for topic in pairs(self.topics) do
    commands.UNSUB(self, topic)
  end
end

function commands.SUB(conn, topic)
  if not topic:find "^%S+$" then return "ERR usage: SUB topic" end
  if not conn.topics then
    conn.topics, conn.topic_count = {}, 0
    conn:defer(conn.unsubscribe_all)
    conn:spawn(conn.send_heartbeats, conn)
  end
  if conn.topics[topic] then return "OK" end
  if conn.topic_count == conn.limits.max_topics then return "ERR too many topics" end
  conn.subscribers[topic] = conn.subscribers[topic] or {}
  conn.topics[topic], conn.subscribers[topic][conn] = true, true
  conn.topic_count = conn.topic_count + 1
  return "OK"
end

local function read_payload(conn, length)
  local payload = conn:read(length)
  return payload and conn:read_line() == "" and payload
end

---After a refusal there is no telling payload from commands, so the connection ends.
function commands.PUB(conn, args)
  local topic, digits = args:match "^(%S+) (%d+)$"
  if not topic then return "ERR usage: PUB topic length", "close" end
  local length, limits = tonumber(digits), conn.limits
  if length > limits.max_payload then return "ERR payload too large", "close" end
  local payload = tw.with_timeout(limits.payload_timeout or nil, read_payload, conn, length)
  if not payload then return "ERR payload does not match its length", "close" end

  for subscriber in pairs(conn.subscribers[topic] or {}) do
    subscriber:on_message(topic, payload)
  end
  return "OK"
end

function commands.STARTTLS(conn)
  if not conn.options.starttls or conn:is_secure() then return "ERR TLS is not on offer" end
  if conn.topics then return "ERR STARTTLS must come before SUB" end
  return "OK", "upgrade"
end

function commands.AUTH(conn, token)
  if conn.admitted then return "OK" end
  if conn.options.starttls and not conn:is_secure() then return "ERR STARTTLS must come first" end
  local valid, problem = conn.options.check_token(token)
  if problem then return "ERR tokens cannot be checked now" end
  if not valid then return "ERR bad token", "close" end
  conn.admitted = true
  return "OK"
end

local function refuse_stranger() return "ERR AUTH must come first", "close" end

function Broker:event_step()
  local line, _, code = self:read_line()
  if code == "too_long" then self:write "ERR line too long\r\n" end
  if not line then return self:close() end

  local verb, args = line:match "^(%S*) ?(.*)$"
  local command = commands[verb:upper()]
  if not command then return self:write "ERR unknown command\r\n" end
  local is_open = command == commands.AUTH or command == commands.STARTTLS
  if not (is_open or self.admitted) then command = refuse_stranger end
  local reply, sequel = command(self, args)
  self:write(reply, "\r\n")
  if sequel == "close" then self:close() end
  if sequel == "upgrade" then self:start_tls(self.options.starttls) end
end

return Broker
