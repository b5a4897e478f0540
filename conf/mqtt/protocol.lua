--- An MQTT 3.1.1 broker for any number of workers. A session lasts as long as its connection, and
--- there is no QoS 2. The numbers in comments are sections of the OASIS standard.
local crypto = require "tidewheel.crypto"
local frame = require "tidewheel.frame"
local log = require "tidewheel.log"
local passwords = require "tidewheel.passwords"
local schema = require "tidewheel.schema"
local shared = require "tidewheel.shared"
local tw = require "tidewheel"

local Mqtt = tw.protocol "mqtt"
Mqtt.schema =
  { passwords = schema.path { "A file of name:hash lines. Without it, all may log in" } }
Mqtt.limits = {
  idle_timeout = false, -- each client chooses its own keep-alive
  max_frame = "1000KiB", -- so that a message fits in tidewheel.shared
  max_spool = "16MiB", -- a subscriber that falls this far behind is dropped
  max_filters = schema.integer { "That one client subscribes to", min = 1, default = 256 },
}

-- Packets. The first byte is a type and its flags, so a packet with wrong flags is unknown.

local CONNECT, CONNACK, PUBLISH, PUBACK = 0x10, 0x20, 0x30, 0x40
local SUBSCRIBE, SUBACK, UNSUBSCRIBE, UNSUBACK = 0x82, 0x90, 0xA2, 0xB0
local PINGREQ, PINGRESP, DISCONNECT = 0xC0, 0xD0, 0xE0
local RETAIN, QOS_1, DUP = 1, 2, 8
local ACCEPTED, BAD_VERSION, BAD_ID, NOT_AUTHORIZED, REFUSED = 0, 1, 2, 5, 0x80

local function filters(item) return frame.list(frame.rest, item, { max = 1000 }) end

local record, when, flag = frame.record, frame.when, frame.flag
local Text, Id = frame.bytes(frame.u16), { "id", frame.u16 }
local Login = record {
  frame.bits {
    { "has_user", flag },
    { "has_password", flag },
    { "will_retain", 1 },
    { "will_qos", 2 },
    { "has_will", flag },
    { "clean", flag },
    { "reserved", flag },
  },
  { "keep_alive", frame.u16 },
  { "client", Text },
  { "will", when("has_will", record { { "topic", Text }, { "payload", Text } }) },
  { "user", when("has_user", Text) },
  { "password", when("has_password", Text) },
}
local Unknown = record { { "unread", frame.rest } }
local AtMostOnce = record { { "topic", Text }, { "payload", frame.rest } }
local AtLeastOnce = record { { "topic", Text }, Id, { "payload", frame.rest } }
local Body = frame.choice("header", {
  [CONNECT] = record {
    { "protocol", Text },
    { "version", frame.u8 },
    frame.choice("version", { [4] = Login }, Unknown),
  },
  [CONNACK] = record { "\0", { "code", frame.u8 } },
  [PUBLISH] = AtMostOnce,
  [PUBLISH | RETAIN] = AtMostOnce,
  [PUBLISH | QOS_1] = AtLeastOnce,
  [PUBLISH | QOS_1 | RETAIN] = AtLeastOnce,
  [PUBLISH | QOS_1 | DUP] = AtLeastOnce,
  [PUBLISH | QOS_1 | DUP | RETAIN] = AtLeastOnce,
  [PUBACK] = record { Id },
  [SUBSCRIBE] = record { Id, { "wanted", filters(frame.sequence { Text, frame.u8 }) } },
  [SUBACK] = record { Id, { "granted", filters(frame.u8) } },
  [UNSUBSCRIBE] = record { Id, { "filters", filters(Text) } },
  [UNSUBACK] = record { Id },
  [PINGREQ] = frame.nothing,
  [PINGRESP] = frame.nothing,
  [DISCONNECT] = frame.nothing,
}, Unknown)
local Length = frame.integer(4, { varint = true })
local Packet = record { { "header", frame.u8 }, frame.sized(Length, Body) }

-- Topics and filters (4.7)

local LONGEST_TOPIC, RETAINED = 1000, "mqtt/retained/"

local function is_text(text) return utf8.len(text) and not text:find("\0", 1, true) end

local function is_topic(text)
  return #text <= LONGEST_TOPIC and text:find "^[^\0+#]+$" and utf8.len(text)
end

---A wildcard is a whole level, and `#` is the last.
local function is_filter(text)
  local levels = "/" .. text .. "/"
  return text ~= ""
    and is_text(text)
    and not (levels:find "[^/][+#]" or levels:find "%+[^/]" or levels:find "#..")
end

---Sets `parent[key][subscriber]`, and keeps no empty table.
local function put(parent, key, subscriber, qos)
  local subscribers = parent[key] or {}
  subscribers[subscriber] = qos
  parent[key] = next(subscribers) and subscribers
end

---Filters with wildcards make a tree. A node has a child for each next level, and at `HERE` the
---subscribers whose filter ends there, each with its QoS. A QoS of nil removes one.
local HERE = 1
local function graft(node, filter, subscriber, qos)
  if not filter then return put(node, HERE, subscriber, qos) end
  local level, rest = filter:match "^([^/]*)/(.*)"
  local child = node[level or filter] or {}
  graft(child, rest, subscriber, qos)
  node[level or filter] = next(child) and child
end

---Calls `visit(subscribers, message)` for each filter that matches the topic from `at` on.
local function match(node, topic, at, visit, message)
  local is_wild = at > 1 or topic:byte() ~= 36 -- a leading wildcard does not match "$"
  if is_wild and node["#"] then visit(node["#"][HERE], message) end
  if at > #topic + 1 then return node[HERE] and visit(node[HERE], message) end
  local slash = topic:find("/", at, true) or #topic + 1
  local child = node[topic:sub(at, slash - 1)]
  if child then match(child, topic, slash + 1, visit, message) end
  if is_wild and node["+"] then match(node["+"], topic, slash + 1, visit, message) end
end

-- Delivery. A message is a PUBLISH packet. Each worker serves its own clients.

local clients, by_topic, wildcards = {}, {}, {}
local try_write = tw.Connection.try_write
local LAST_ID, BACKLOG = 0xFFFF, 64 * 1024

---A client acknowledges in order (4.6), so two counts tell which identifiers are in use.
local function at_least_once(conn, header, message)
  local sent = conn.sent or 0
  if sent - (conn.acknowledged or 0) == LAST_ID then return nil end
  conn.sent = sent + 1
  return Packet:encode {
    header = header | QOS_1,
    id = sent % LAST_ID + 1,
    topic = message.topic,
    payload = message.payload,
  }
end

---Never waits, so no subscriber can hold up a publisher.
local function send(subscribers, message, retain)
  local header, wants_ack = PUBLISH | (retain or 0), message.header & QOS_1 ~= 0
  local plain = Packet:encode(
    message.header == header and message
      or { header = header, topic = message.topic, payload = message.payload }
  )
  for conn, qos in pairs(subscribers) do
    local bytes = plain
    if wants_ack and qos == 1 then bytes = at_least_once(conn, header, message) end
    if not (bytes and try_write(conn, bytes)) and not conn:is_closed() then conn:abort() end
  end
end

local function deliver(message)
  local subscribers = by_topic[message.topic]
  if subscribers then send(subscribers, message) end
  if next(wildcards) then match(wildcards, message.topic, 1, send, message) end
end

local function publish(message)
  if message.header & RETAIN ~= 0 then
    assert(shared.set(RETAINED .. message.topic, message.payload ~= "" and message or nil))
  end
  assert(shared.relay("mqtt", message))
  deliver(message)
end

local function send_retained(conn, filter, qos)
  local function send_stored(subscribers, key)
    local message, problem = shared.get(key)
    assert(not problem, problem)
    if message then send(subscribers, message, RETAIN) end
  end
  local stem = filter:match "^(.-)/?[+#]"
  if not stem then return send_stored({ [conn] = qos }, RETAINED .. filter) end
  local alone = {}
  graft(alone, filter, conn, qos)
  for _, key in ipairs(assert(shared.keys(RETAINED .. stem))) do
    match(alone, key:sub(#RETAINED + 1), 1, send_stored, key)
    if conn:unsent() > BACKLOG then conn:flush() end
    tw.pace()
  end
end

---A login claims its client identifier. All workers hear the claims in one order, and a connection
---gives way to any that comes after its own (3.1.4).
local function hear_claim(claim)
  local conn = clients[claim.client]
  if conn and not conn.ticket then conn:abort() end
  if conn and conn.ticket == claim.ticket then conn.ticket = nil end
end

---The end of its session is the only way to tell a client that QoS 1 has not been kept.
local function drop_reliable_subscribers()
  log.warn "messages from other workers were lost, so subscribers at QoS 1 are disconnected"
  for _, conn in pairs(clients) do
    conn.ticket = nil -- its claim may be among them
    for _, qos in pairs(conn.filters) do
      if qos == 1 then conn:abort() end
    end
  end
end

tw.service("mqtt", function(service)
  local limits = { max_messages = 100000, max_bytes = "32MiB" }
  local others <close> = assert(shared.subscribe("mqtt", limits))
  for message, after_loss in service:each(others) do
    if after_loss then drop_reliable_subscribers() end
    if message.client then
      hear_claim(message)
    else
      deliver(message)
    end
  end
end)

-- Sessions. A handler returns nothing, or what the client did wrong.

local handlers = {}

local function set_filter(conn, filter, qos)
  conn.filters[filter] = qos
  if filter:find "[+#]" then return graft(wildcards, filter, conn, qos) end
  put(by_topic, filter, conn, qos)
end

local function end_session(conn)
  if clients[conn.client] == conn then clients[conn.client] = nil end
  for filter in pairs(conn.filters) do
    set_filter(conn, filter, nil)
  end
  if conn.will then publish(conn.will) end
end

local function begin_session(conn, login)
  local ticket, will = crypto.random(16), login.will
  local client = login.client ~= "" and login.client or ticket
  if will then will.header = PUBLISH | QOS_1 * math.min(login.will_qos, 1) | login.will_retain end
  if clients[client] then clients[client]:abort() end
  clients[client] = conn
  conn.client, conn.ticket, conn.filters, conn.will = client, ticket, {}, will
  conn:defer(end_session)
  assert(shared.publish("mqtt", { client = client, ticket = ticket }))
end

local function is_sound_login(login)
  if login.reserved or (login.password and not login.user) then return false end
  if not (is_text(login.client) and is_text(login.user or "")) then return false end
  if login.will then return login.will_qos < 3 and is_topic(login.will.topic) end
  return login.will_qos == 0 and login.will_retain == 0
end

local function refuse(conn, code, why)
  conn:write_frame(Packet, { header = CONNACK, code = code })
  return why
end

local function connect(conn, login)
  if login.header ~= CONNECT then return "the first packet is not CONNECT" end
  if login.version ~= 4 then return refuse(conn, BAD_VERSION, "the version is not 3.1.1") end
  if login.protocol ~= "MQTT" or not is_sound_login(login) then return "a malformed CONNECT" end
  if login.client == "" and not login.clean then return refuse(conn, BAD_ID, "no identifier") end
  if conn.admits and not (login.password and conn.admits(login.user, login.password)) then
    return refuse(conn, NOT_AUTHORIZED, "a wrong name or password")
  end
  begin_session(conn, login)
  conn:set_timeouts { silence = login.keep_alive > 0 and login.keep_alive * 1500 }
  conn:write_frame(Packet, { header = CONNACK, code = ACCEPTED })
end

local function on_publish(conn, message)
  if message.unread then return "a PUBLISH at QoS 2, which is not served, or with wrong flags" end
  if not (by_topic[message.topic] or is_topic(message.topic)) then return "a bad topic" end
  publish(message)
  if message.id then conn:write_frame(Packet, { header = PUBACK, id = message.id }) end
end

for flags = 0, 15 do
  handlers[PUBLISH | flags] = on_publish
end

handlers[PUBACK] = function(conn, packet)
  local count = conn.acknowledged or 0
  if count < (conn.sent or 0) and packet.id == count % LAST_ID + 1 then
    conn.acknowledged = count + 1
  end
end

handlers[SUBSCRIBE] = function(conn, packet)
  if not packet.wanted[1] then return "a SUBSCRIBE without filters" end
  local granted, room = {}, conn.limits.max_filters
  for _ in pairs(conn.filters) do
    room = room - 1
  end
  for i, wanted in ipairs(packet.wanted) do
    local filter, qos = table.unpack(wanted)
    if qos > 2 or not is_filter(filter) then return "a malformed SUBSCRIBE" end
    if not conn.filters[filter] then room = room - 1 end
    local fits = #filter <= LONGEST_TOPIC and (room >= 0 or conn.filters[filter])
    granted[i] = fits and math.min(qos, 1) or REFUSED
    if fits then set_filter(conn, filter, granted[i]) end
  end
  conn:write_frame(Packet, { header = SUBACK, id = packet.id, granted = granted })
  for i, wanted in ipairs(packet.wanted) do
    if granted[i] ~= REFUSED then send_retained(conn, wanted[1], granted[i]) end
  end
end

handlers[UNSUBSCRIBE] = function(conn, packet)
  if not packet.filters[1] then return "an UNSUBSCRIBE without filters" end
  for _, filter in ipairs(packet.filters) do
    if not is_filter(filter) then return "a malformed UNSUBSCRIBE" end
    if conn.filters[filter] then set_filter(conn, filter, nil) end
  end
  conn:write_frame(Packet, { header = UNSUBACK, id = packet.id })
end

handlers[PINGREQ] = function(conn) conn:write_frame(Packet, { header = PINGRESP }) end

handlers[DISCONNECT] = function(conn)
  conn.will = nil
  conn:hang_up()
end

local function unexpected() return "an unexpected packet" end

function Mqtt:configure(options)
  self.admits = options.passwords and passwords.file(options.passwords)
end

function Mqtt:event_step()
  local packet, problem, code = self:read_frame(Packet)
  if packet then
    local handler = self.client and (handlers[packet.header] or unexpected) or connect
    problem = packet.id == 0 and "a packet identifier of 0" or handler(self, packet)
  end
  if not problem then return end
  if code ~= "eof" then log.info("%s is disconnected: %s", self:peer(), problem) end
  self:close()
end

return Mqtt
