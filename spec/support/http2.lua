--- A small HTTP/2 client over a peer, which can also send any frame at all.
local http2 = {}

http2.PREFACE = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
http2.END_STREAM, http2.ACK, http2.END_HEADERS, http2.PADDED = 1, 1, 4, 8

---Maps each word to its place, counting from `first`, and back.
local function numbered(first, words)
  local both = {}
  for word in words:gmatch "%S+" do
    both[word], both[first], first = first, word, first + 1
  end
  return both
end

local TYPES = numbered(
  0,
  "DATA HEADERS PRIORITY RST_STREAM SETTINGS PUSH_PROMISE PING GOAWAY WINDOW_UPDATE CONTINUATION"
)
local ERRORS = numbered(
  0,
  [[NO_ERROR PROTOCOL_ERROR INTERNAL_ERROR FLOW_CONTROL_ERROR SETTINGS_TIMEOUT STREAM_CLOSED
  FRAME_SIZE_ERROR REFUSED_STREAM CANCEL COMPRESSION_ERROR CONNECT_ERROR ENHANCE_YOUR_CALM]]
)

-- What a reply can use of HPACK's static table (RFC 7541 appendix A).
local STATUSES = numbered(8, "200 204 206 304 400 404 500")
local NAMES = numbered(
  18,
  [[accept-ranges accept access-control-allow-origin age allow authorization cache-control
  content-disposition content-encoding content-language content-length content-location
  content-range content-type cookie date etag expect expires from host if-match if-modified-since
  if-none-match if-range if-unmodified-since last-modified link location max-forwards
  proxy-authenticate proxy-authorization range referer refresh retry-after server set-cookie
  strict-transport-security transfer-encoding user-agent vary via www-authenticate]]
)

-- Its Huffman code is canonical, so the symbols of each length give it. These cover text.
local SYMBOLS = {
  [5] = "012aceiost",
  [6] = " %-./3456789=A_bdfghlmnpru",
  [7] = ":BCDEFGHIJKLMNOPQRSTUVWYjkqvwxyz",
  [8] = "&*,;XZ",
  [10] = '!"()?',
  [11] = "'+|",
  [12] = "#>",
  [13] = "\0$@[]~",
  [14] = "^}",
  [15] = "<`{",
  [19] = "\\\195\208",
}

local function unhuffman(coded)
  local text, code, length = {}, 0, 0
  for bit = 0, #coded * 8 - 1 do
    code, length = code << 1 | coded:byte(bit // 8 + 1) >> 7 - bit % 8 & 1, length + 1
    local symbols = SYMBOLS[length] or ""
    if code < #symbols then
      text[#text + 1], code, length = symbols:sub(code + 1, code + 1), 0, 0
    else
      code = code - #symbols
    end
  end
  assert(length < 8, "a symbol that this client does not know")
  return table.concat(text)
end

local function decode_fields(block)
  local at, fields = 1, {}
  local function integer(bits)
    local value, shift = block:byte(at) % (1 << bits), 0
    local more = value == (1 << bits) - 1
    at = at + 1
    while more do
      local byte = block:byte(at)
      value, more, shift, at = value + (byte % 128 << shift), byte >= 128, shift + 7, at + 1
    end
    return value
  end
  local function text()
    local coded, size = block:byte(at) >= 128, integer(7)
    at = at + size
    return coded and unhuffman(block:sub(at - size, at - 1)) or block:sub(at - size, at - 1)
  end
  while at <= #block do
    local first = block:byte(at)
    local index = integer(first >= 128 and 7 or first >= 64 and 6 or first >= 32 and 5 or 4)
    if first // 32 ~= 1 then -- else it is the table's new size
      local name = index == 0 and text() or STATUSES[index] and ":status" or NAMES[index]
      local value = first >= 128 and STATUSES[index] or text()
      fields[name] = fields[name] and fields[name] .. "\n" .. value or value
    end
  end
  return fields
end

---A string as HPACK has it.
function http2.literal(text)
  if #text < 127 then return string.char(#text) .. text end
  local size, rest = "\127", #text - 127
  while rest >= 128 do
    size, rest = size .. string.char(rest % 128 + 128), rest // 128
  end
  return size .. string.char(rest) .. text
end

---A field block, from names and values in turn.
function http2.fields(...)
  local parts = {}
  for i, text in ipairs { ... } do
    parts[i] = (i % 2 == 1 and "\0" or "") .. http2.literal(text)
  end
  return table.concat(parts)
end

---The block of a request. `line` is "METHOD target"; the rest are names and values in turn.
function http2.request(line, ...)
  local method, path = line:match "^(%S+) (.*)$"
  return http2.fields(":method", method, ":scheme", "http", ":path", path)
    .. http2.fields(":authority", "example.org", ...)
end

function http2.frame(type, flags, id, payload)
  payload = payload or ""
  return (">I3BBI4"):pack(#payload, math.type(type) and type or TYPES[type], flags, id) .. payload
end

function http2.reset(id) return http2.frame("RST_STREAM", 0, id, (">I4"):pack(ERRORS.CANCEL)) end

function http2.window(id, size) return http2.frame("WINDOW_UPDATE", 0, id, (">I4"):pack(size)) end

---A block as frames. The request ends with it unless it is `open`.
function http2.headers(id, block, open)
  local frames = {}
  for at = 1, #block, 16384 do
    local flags = (at == 1 and not open and http2.END_STREAM or 0)
      | (at + 16384 > #block and http2.END_HEADERS or 0)
    local type = at == 1 and "HEADERS" or "CONTINUATION"
    frames[#frames + 1] = http2.frame(type, flags, id, block:sub(at, at + 16383))
  end
  return table.concat(frames)
end

local Client = {}
Client.__index = Client

---Sends the preface. `window` is each stream's at first; by default it never runs out.
function http2.client(peer, window)
  local self = setmetatable({ peer = peer, socket = peer.socket, streams = {} }, Client)
  self.next_id, self.goaways, self.pongs, self.answered = 1, {}, 0, 1
  self:send(
    http2.PREFACE,
    http2.frame("SETTINGS", 0, 0, (">I2I4I2I4"):pack(1, 0, 4, window or 1 << 30)),
    http2.window(0, 1 << 30)
  )
  return self
end

---Serves `app` on an ephemeral port for the length of the spec: client, listener.
function http2.serve(t, app, options, window)
  local listener = t:own(require("tidewheel.http").listen("127.0.0.1:0", app, options))
  local tls = options and options.tls and { alpn = "h2" }
  return http2.client(t:connect(listener, tls), window), listener
end

---A healthy HTTP/2 client of `listener`, which gets `target` with a status of success.
function http2.bystander(t, listener, target)
  return t:bystander(listener, function(peer)
    peer.http2 = peer.http2 or http2.client(peer)
    local status = peer.http2:get(target or "/").status
    assert(status < 300, "status " .. status)
  end)
end

function Client:send(...) return self.peer:write(...) end

function Client:close() self.peer:close() end

---What is known of a stream: { id, heads, pieces, size, window, ended, reset }.
function Client:stream(id)
  self.streams[id] = self.streams[id]
    or { id = id, heads = {}, pieces = {}, size = 0, window = 65535 }
  return self.streams[id]
end

function Client:new_stream()
  self.next_id = self.next_id + 2
  return self:stream(self.next_id - 2)
end

---Sends a whole request without a body. The arguments are those of `http2.request`.
function Client:start(...)
  local stream = self:new_stream()
  self:send(http2.headers(stream.id, http2.request(...)))
  return stream
end

---The same, with a body to follow.
function Client:open(...)
  local stream = self:new_stream()
  self:send(http2.headers(stream.id, http2.request(...), true))
  return stream
end

local handlers = {}

function handlers.DATA(_, stream, flags, payload)
  table.insert(stream.pieces, payload)
  stream.size, stream.ended = stream.size + #payload, flags & http2.END_STREAM ~= 0
end

function handlers.CONTINUATION(_, stream, flags, payload)
  stream.block = stream.block .. payload
  if flags & http2.END_HEADERS == 0 then return end
  local headers = decode_fields(stream.block)
  table.insert(stream.heads, { status = tonumber(headers[":status"]), headers = headers })
  headers[":status"], stream.ended = nil, stream.ends_with_block
end

function handlers.HEADERS(self, stream, flags, payload)
  stream.block, stream.ends_with_block = "", flags & http2.END_STREAM ~= 0
  handlers.CONTINUATION(self, stream, flags, payload)
end

function handlers.RST_STREAM(_, stream, _, payload) stream.reset = ERRORS[(">I4"):unpack(payload)] end

function handlers.WINDOW_UPDATE(_, stream, _, payload)
  stream.window = stream.window + (">I4"):unpack(payload)
end

function handlers.GOAWAY(self, _, _, payload)
  local last, code = (">I4I4"):unpack(payload)
  table.insert(self.goaways, { last = last, code = ERRORS[code] })
end

function handlers.SETTINGS(self, _, flags)
  if flags == 0 then self:send(http2.frame("SETTINGS", http2.ACK, 0)) end
end

function handlers.PING(self, _, flags, payload)
  self.pongs = self.pongs + flags
  if flags == 0 then self:send(http2.frame("PING", http2.ACK, 0, payload)) end
end

---Takes in one frame; false at the end of input.
function Client:receive()
  local first = self.peer:read_some(1)
  if not first then return false end
  local size, type, flags, id = (">I3BBI4"):unpack(first .. self.peer:read(8))
  handlers[TYPES[type]](self, self:stream(id), flags, self.peer:read(size))
  return true
end

---Takes in frames until `probe` gives a true value, and returns that.
function Client:await(probe)
  while not probe() do
    assert(self:receive(), "the connection ended")
  end
  return probe()
end

---Takes in all that the server has sent by now.
function Client:sync()
  for _ = 1, 2 do -- an answer to a PING overtakes what was ready with it
    local before = self.pongs
    self:send(http2.frame("PING", 0, 0, "12345678"))
    self:await(function() return self.pongs > before end)
  end
end

---Reads to the end of the connection, and returns the code of its last GOAWAY.
function Client:ending()
  repeat
  until not self:receive()
  return self.goaways[1] and self.goaways[#self.goaways].code
end

function Client:await_reset(stream)
  return self:await(function() return stream.reset end)
end

---The code with which a stream is refused. nghttp2 1.67 and 1.68 end the whole connection for it,
---as RFC 9113 section 5.4.1 allows.
function Client:await_error(stream)
  return self:await(function() return stream.reset or self.goaways[1] and self.goaways[1].code end)
end

---Sends part of a body as the stream's window allows, until the server has answered.
function Client:upload(stream, body, last)
  local at = 1
  repeat
    self:await(function() return stream.window > 0 or stream.ended or stream.reset end)
    if stream.ended or stream.reset then return end
    local piece = body:sub(at, at + math.min(stream.window, 16384) - 1)
    at, stream.window = at + #piece, stream.window - #piece
    self:send(http2.frame("DATA", last and at > #body and http2.END_STREAM or 0, stream.id, piece))
  until at > #body
end

---The next head of a stream: { status, headers }. Repeated fields are joined by LF.
function Client:head(stream)
  self:await(function() return stream.heads[1] or stream.reset end)
  return assert(table.remove(stream.heads, 1), stream.reset)
end

---The next head, with the `body` that goes with it. Fails if the stream is reset first.
function Client:response(stream)
  local response = self:head(stream)
  if response.status < 200 then return response end
  self:await(function() return stream.ended or stream.reset end)
  assert(stream.ended, stream.reset)
  response.body = table.concat(stream.pieces)
  return response
end

function Client:get(target, ...) return self:response(self:start("GET " .. target, ...)) end

--- The rest lets spec.support.http take it for a peer that speaks HTTP/1.1.

local function begin_request(self, head)
  local fields, length = {}, 0
  for name, value in head:gmatch "\n([^:\r]+):[ \t]*([^\r]-)[ \t]*%f[\r]" do
    name = name:lower()
    if name == "content-length" then length = tonumber(value) end
    if name ~= "host" then table.move({ name, value }, 1, 2, #fields + 1, fields) end
  end
  local stream = (length > 0 and self.open or self.start)(
    self,
    head:match "^%S+ %S+",
    table.unpack(fields)
  )
  stream.owed, self.writing = length, length > 0 and stream or nil
end

---Translates requests. Each head must be whole, and a body must have a length.
function Client:write(...)
  local text = table.concat { ... }
  while text ~= "" do
    local stream = self.writing
    local size = stream and math.min(stream.owed, #text) or select(2, text:find "\r\n\r\n")
    if stream then
      stream.owed = stream.owed - size
      self.writing = stream.owed > 0 and stream or nil
      self:upload(stream, text:sub(1, size), stream.owed == 0)
    else
      begin_request(self, text:sub(1, size))
    end
    text = text:sub(size + 1)
  end
  return true
end

---Reads the replies in the order of their requests, with `head` or `response`.
function Client:in_turn(read)
  local response = read(self, self:stream(self.answered))
  if response.status >= 200 then self.answered = self.answered + 2 end
  return response
end

return http2
