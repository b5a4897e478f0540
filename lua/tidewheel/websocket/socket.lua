--- An open WebSocket, at either end. Every name on it is the app's to assign, so our state is
--- under keys that are not names, and we call its methods through `WebSocket`. The object itself
--- is made in src/lua/http/websocket_socket.c.
local log = require "tidewheel.log"
local tw = require "tidewheel"
local wire = require "tidewheel.core.websocket"

local CONTINUATION, TEXT, BINARY, CLOSE, PING, COMPRESSED = 0, 1, 2, 8, 9, 0x40
local PONG, MAX_CONTROL = 10, 125
local NORMAL, PROTOCOL_ERROR, NO_CODE, LOST, BAD_TEXT, TOO_BIG = 1000, 1002, 1005, 1006, 1007, 1009

local KINDS = { [TEXT] = "text", [BINARY] = "binary" }
local OPCODES = { text = TEXT, binary = BINARY }
local FAILURES = {
  [PROTOCOL_ERROR] = "bad frame",
  [BAD_TEXT] = "text is not UTF-8",
  [TOO_BIG] = "message too large",
}

local WORTH_COMPRESSING = 1024 -- below this, it saves no packet
local NOT_TEXT = 'text must be UTF-8: send this as "binary"'

local put, read, type = wire.put, wire.read, type

---@class tw.WebSocket
---@field ["tw.conn"] tw.Connection
---@field request? tw.Request # on a server
---@field response? tw.Response # on a client
---@field protocol? string # the subprotocol that was agreed
---@field close_code? integer # once it has closed
---@field close_reason? string
---@field ["tw.close_code"]? integer
---@field ["tw.head"]? string # of the request, until `request` is first used
---@field ["tw.is_client"]? true
---@field ["tw.window_bits"]? integer # if compression was agreed
---@field ["tw.fiber"]? tw.Fiber # that runs its handler
---@field ["tw.pong_due"] number|false|nil # the silence that ends it, after an unanswered ping
---@field ["tw.busy"]? tw.Fiber|true # input waits for the app; taking it wakes the fiber
---@field ["tw.closing"]? true # our close frame has been sent
---@field ["tw.deaf"]? true # the app has closed it, and wants no more messages
---@field [any] any # fields of your own
local WebSocket = wire.members

local function zlib() return require "tidewheel.core.zlib" end

---@param ws tw.WebSocket
local function wake_step(ws)
  if type(ws["tw.busy"]) == "userdata" then
    tw.wake(ws["tw.busy"] --[[@as tw.Fiber]])
  end
end

---Section 7.4, and the codes that have been registered since.
local function may_be_sent(code)
  return code >= 3000 and code <= 4999
    or code >= NORMAL and code <= 1014 and (code < 1004 or code > LOST)
end

---The peer's time to answer runs from when the kernel has our close frame.
---@async
---@param ws tw.WebSocket
local function await_farewell(ws, unsent_frame)
  local conn = ws["tw.conn"]
  local timeout = conn["tw.settings"].close_timeout
  if unsent_frame then conn:write(unsent_frame) end
  if not (conn:flush() and timeout) then return end
  tw.await_sleep(timeout)
  conn:close()
end

---Begins the closing handshake, or answers it. Messages that are on their way still arrive.
---@param code integer
---@param reason string
function WebSocket:send_close(code, reason)
  if self["tw.closing"] or self["tw.close_code"] then return end
  local payload = code == NO_CODE and "" or (">I2"):pack(code) .. reason
  local frame = wire.frame(CLOSE, payload, self["tw.is_client"])
  self["tw.closing"] = true
  self["tw.conn"]:spawn(await_farewell, self, not self["tw.conn"]:try_write(frame) and frame)
end

---Notes how it ended. Only the first call counts.
---@param code integer
---@param reason string
function WebSocket:note_end(code, reason)
  if self["tw.close_code"] then return end
  self["tw.close_code"], self.close_code, self.close_reason = code, code, reason
  wire.forget(self)
  wake_step(self)
end

---Notes that the connection has ended. `receive` still gives the messages that came before.
function WebSocket:note_loss()
  if self["tw.close_code"] then return end
  self["tw.closing"], self.close_code, self.close_reason = true, LOST, ""
end

---Section 7.1.7.
---@param ws tw.WebSocket
local function fail(ws, code, reason)
  reason = reason or FAILURES[code] or ""
  log.debug("%s: closing with %d: %s", ws["tw.conn"], code, reason)
  WebSocket.send_close(ws, code, reason)
  ws["tw.conn"]:close()
  WebSocket.note_end(ws, code, reason)
end

---@param ws tw.WebSocket
local function take_close(ws, payload)
  local code, reason = #payload >= 2 and (">I2"):unpack(payload) or NO_CODE, payload:sub(3)
  if payload ~= "" and not may_be_sent(code) then return fail(ws, PROTOCOL_ERROR) end
  if not wire.is_text(reason) then return fail(ws, BAD_TEXT) end
  WebSocket.send_close(ws, code, "")
  if not ws["tw.is_client"] then ws["tw.conn"]:close() end -- the server goes first (section 7.1.1)
  WebSocket.note_end(ws, code, reason)
end

---@param ws tw.WebSocket
local function take_compressed(ws, payload, opcode)
  local data, problem = zlib().inflate_message(payload, ws["tw.conn"]["tw.settings"].max_message)
  if problem == "too_long" then return fail(ws, TOO_BIG) end
  if not data then return fail(ws, BAD_TEXT, "bad compression") end
  if opcode == TEXT and not wire.is_text(data) then return fail(ws, BAD_TEXT) end
  return data, KINDS[opcode]
end

---@param ws tw.WebSocket
local function send_control(ws, opcode, payload)
  if ws["tw.closing"] or ws["tw.close_code"] then
    return nil, "ping: the WebSocket is closed", "closed"
  end
  local ok, problem, code = put(ws, opcode, payload)
  if ok then return true end
  return nil, problem, code
end

---Acts on what the scanner has found.
---@param payload string|false
---@param opcode integer
---@return string? data # if it was a message that the app wants
---@return ("text"|"binary")? kind
function WebSocket:take(payload, opcode)
  if not payload then
    if opcode ~= CONTINUATION then fail(self, opcode) end
  elseif opcode == PING then
    send_control(self, PONG, payload)
  elseif opcode == CLOSE then
    take_close(self, payload)
  elseif opcode ~= PONG and not self["tw.deaf"] then
    if KINDS[opcode] then return payload, KINDS[opcode] end
    return take_compressed(self, payload, opcode & ~COMPRESSED)
  end
end

---The next message. One that is interrupted loses nothing.
---@async
---@return string? data
---@return string kind # "text" or "binary"; without data, a message
---@return string? code # "closed": see `close_code`
function WebSocket:receive()
  repeat
    local payload, event = read(self)
    if OPCODES[event] then return payload, event end
    if self["tw.busy"] then wake_step(self) end
    if payload ~= nil then
      local data, kind = WebSocket.take(self, payload, event)
      if data then
        return data, kind --[[@as string]]
      end
    elseif not self["tw.close_code"] then
      WebSocket.note_end(self, LOST, event)
      self["tw.conn"]:close()
    end
  until self["tw.close_code"]
  return nil, ("receive: the WebSocket has closed with %d"):format(self["tw.close_code"]), "closed"
end

---For `for data, kind in ws:messages() do`, which ends when the WebSocket does.
---@return async fun(ws: tw.WebSocket): string?, string
---@return tw.WebSocket
function WebSocket:messages()
  local _ = self["tw.conn"] -- a missing `self` fails here, where the traceback can say why
  return WebSocket.receive, self
end

---Raises in the caller's caller.
local function refuse(data, opcode)
  if not opcode then error('a message\'s kind must be "text" or "binary"', 3) end
  error("a message must be a string, not a " .. type(data), 3)
end

---@param window_bits? integer|false
---@return integer opcode
---@return string payload
local function compress(opcode, data, window_bits)
  if not window_bits or #data < WORTH_COMPRESSING then return opcode, data end
  local may = opcode == BINARY or wire.is_text(data)
  local smaller = may and zlib().deflate_message(data, window_bits)
  if smaller then return opcode | COMPRESSED, smaller end
  return opcode, data
end

---@param ws tw.WebSocket
local function drop(ws)
  log.debug("%s dropped: it has fallen too far behind", ws["tw.conn"])
  WebSocket.note_end(ws, LOST, "too far behind")
  ws["tw.conn"]:abort()
  return nil, "send: the peer has fallen too far behind, and is dropped", "full"
end

---Only those who work for this peer alone may be held up by it.
---@param ws tw.WebSocket
local function may_wait(ws)
  if ws["tw.conn"]:in_own_fiber() then return true end
  local current = tw.current()
  return current and (ws["tw.is_client"] or current == ws["tw.fiber"])
end

---Queues a message. At `max_spool`, the socket's own fibers and a client's wait; for any other
---fiber the peer is dropped, so that it delays nobody.
---@async
---@param data string
---@param kind? "text"|"binary" # "text"
---@return true? ok
---@return string? message
---@return string? code
function WebSocket:send(data, kind)
  local opcode = OPCODES[kind or "text"]
  if not opcode or type(data) ~= "string" then refuse(data, opcode) end
  if #data >= WORTH_COMPRESSING then
    opcode, data = compress(opcode, data, self["tw.window_bits"])
  end
  while true do
    local ok, detail, code = put(self, opcode, data)
    if ok then
      if detail and may_wait(self) then tw.pace() end
      return true
    end
    if ok == false then error(NOT_TEXT, 2) end
    if code ~= "full" then return nil, detail, "closed" end
    if not may_wait(self) then return drop(self) end
    self["tw.conn"]:flush() -- rather than a write that waits, which might follow a close frame
  end
end

---Sends one message to many, framing and compressing it once. It never waits: a peer that has
---fallen too far behind is dropped.
---@param sockets table<tw.WebSocket, any>|tw.WebSocket[] # a set or a list
---@param data string
---@param kind? "text"|"binary"
---@return integer count # of those that it was queued for
function WebSocket.broadcast(sockets, data, kind)
  local opcode, made = OPCODES[kind or "text"], {}
  if not opcode or type(data) ~= "string" then refuse(data, opcode) end
  if opcode == TEXT and not wire.is_text(data) then error(NOT_TEXT, 2) end
  local function message_for(window_bits)
    made[window_bits] = made[window_bits] or { compress(opcode, data, window_bits) }
    return table.unpack(made[window_bits])
  end
  return type(sockets) == "table" and wire.put_all(sockets, message_for, drop)
    or error("broadcast takes WebSockets, in a set or a list", 2)
end

---Sends a ping. It never waits, and the answer is not reported.
---@param data? string # up to 125 bytes
---@return true? ok
---@return string? message
---@return string? code
function WebSocket:ping(data)
  data = data or ""
  if type(data) ~= "string" or #data > MAX_CONTROL then
    error("a ping holds a string of at most 125 bytes", 2)
  end
  return send_control(self, PING, data)
end

---Returns at once. What is queued is sent first, and messages that still come are dropped.
---@param code? integer # 1000
---@param reason? string # up to 123 bytes
function WebSocket:close(code, reason)
  code, reason = code or NORMAL, reason or ""
  if math.type(code) ~= "integer" or not may_be_sent(code) then
    error(
      ("%s is not a close code that may be sent; an app's own are 4000 to 4999"):format(code),
      2
    )
  elseif type(reason) ~= "string" or #reason > MAX_CONTROL - 2 or not wire.is_text(reason) then
    error("a close reason must be at most 123 bytes of UTF-8", 2)
  end
  self["tw.deaf"] = true
  WebSocket.send_close(self, code, reason)
  wake_step(self)
  if self["tw.conn"]:is_closed() then self["tw.conn"]:close() end -- frees what it has kept
end

---Whether it is too late to send.
---@return boolean
function WebSocket:is_closed()
  return (self["tw.closing"] or self["tw.close_code"]) ~= nil or self["tw.conn"]:is_closed()
end

---@return integer bytes
function WebSocket:unsent() return self["tw.conn"]:unsent() end

---Starts a fiber that is cancelled when the WebSocket closes, and closes it if it fails.
---@param fn function
---@param ... any
---@return tw.Fiber
function WebSocket:spawn(fn, ...) return self["tw.conn"]:spawn(fn, ...) end

---Calls `fn(ws)` once it has closed, however that comes about.
---@param fn fun(ws: tw.WebSocket)
function WebSocket:defer(fn)
  if not tw.is_callable(fn) then error("bad argument #1 to 'defer' (function expected)", 2) end
  self["tw.conn"]:defer(function()
    WebSocket.note_loss(self)
    fn(self)
  end)
end

return WebSocket
