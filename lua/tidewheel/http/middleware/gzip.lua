--- gzip for replies, and for requests' bodies.
local fields = require "tidewheel.http.message.fields"
local pieces = require "tidewheel.http.message.pieces"
local remembered = require "tidewheel.http.message.remembered"
local reply = require "tidewheel.http.server.reply"
local request = require "tidewheel.http.server.request"
local tw = require "tidewheel"
local wire = require "tidewheel.core.http"
local zlib = require "tidewheel.core.zlib"

local LEVEL = 4 -- on mail, zlib's default takes twice as long to save 5% more
local MIN_SIZE = 256
local ONE_STEP = 32 * 1024
local MAX_AT_ONCE = 1024 * 1024 -- the faster compressor cannot work in steps

local gzip = {}

---A body that compresses another. It holds no compressor until it is first called.
---@param next_piece tw.NextPiece
---@param source? any # is closed with it
---@param prompt? boolean # each piece reaches the client at once, for a little more size
---@return tw.NextPiece
function gzip.body(next_piece, source, prompt)
  local deflater, ended
  local waiting = function() end ---@type fun(): string?

  ---@async
  local function compress()
    if ended then return nil end
    deflater = deflater or zlib.deflater(LEVEL)
    local piece = waiting() or next_piece()
    if piece and type(piece) ~= "string" then return piece end -- for the server to refuse
    if piece and #piece > ONE_STEP then
      waiting = pieces.of { piece }
      piece = waiting()
    end
    ended = not piece
    return deflater:feed(piece or "", ended and "finish" or prompt and "flush" or "more")
  end
  return pieces.closing(compress, source, function() return deflater and deflater:close() end)
end

local TEXTUAL = { json = true, xml = true, javascript = true, wasm = true, ndjson = true }

---By content type. Event streams are left alone, as each would hold a compressor while it lasts.
local IS_TEXT = remembered(function(content_type)
  local media_type = fields.parse(content_type)
  return (media_type:find "^text/" or TEXTUAL[media_type:match "^.*%A(.*)"]) ~= nil
    and media_type ~= "text/event-stream"
end)

local LOWER = remembered(function(text) return tostring(text):lower() end)

local function is_compressible(status, headers)
  local content_type, control = headers["content-type"], headers["cache-control"]
  return (status ~= 101 and status ~= 204 and status ~= 206)
    and (content_type == nil or content_type and IS_TEXT[content_type])
    and not headers["content-encoding"]
    and not (control and LOWER[control]:find("no-transform", 1, true))
end

local function joined(values) return table.concat(values, ", ") end

local function last_of(values) return values[#values] end

---An upstream may repeat a field, even one that has one value. Browsers then take the last type.
local AS_ONE =
  { vary = joined, ["cache-control"] = joined, etag = last_of, ["content-type"] = last_of }

---The app's table may be shared between replies, and may use capitals. The copy has no metatable
---yet, since that would be called for each field that it lacks.
local function own_copy(headers)
  local copy = {}
  for name, value in pairs(headers or {}) do
    name = LOWER[name]
    if AS_ONE[name] and type(value) == "table" then value = AS_ONE[name](value) end
    copy[name] = value
  end
  return copy
end

---The server can no longer check a length that has been taken out of the headers.
---@param next_piece tw.NextPiece
---@param length integer
local function held_to(next_piece, length)
  local left = length
  ---@async
  return function()
    local piece = next_piece()
    left = left - (type(piece) == "string" and #piece or 0)
    if left < 0 or not piece and left > 0 then
      error(("the body does not have its content-length of %d"):format(length), 0)
    end
    return piece
  end
end

local function whole_text(body)
  if type(body) == "string" then return body end
  local parts = {}
  for piece in pieces.of { body } do
    parts[#parts + 1] = piece
  end
  return parts[2] and table.concat(parts) or parts[1]
end

local long_step = tw.semaphore()

---A long text takes milliseconds. So those queue, and other fibers get a turn before each.
---@async
local function at_once(body, size)
  local _file <close> = reply.closable(body)
  local _turn <close> = size > ONE_STEP and long_step:guard() or nil
  if size > ONE_STEP then tw.yield() end
  return zlib.gzip(whole_text(body))
end

local function size_of(body)
  return type(body) == "string" and #body or reply.is_file(body) and body.length
end

---@async
local function compressed(body, length)
  local size = size_of(body)
  if not size then return gzip.body(length and held_to(body, length) or body, body, true) end
  return size > MAX_AT_ONCE and gzip.body(pieces.of { body }, body) or at_once(body, size)
end

---A body that belies its `length` is left for the server to refuse.
local function is_worthwhile(body, length)
  local size = size_of(body)
  if size then return size >= MIN_SIZE and size == (length or size) end
  return tw.is_callable(body) and (length or MIN_SIZE) >= MIN_SIZE
end

---Compressed bytes need a strong ETag of their own (RFC 9110 section 8.8.3), so the app's gets this
---ending. A weak one would not do, since it never satisfies If-Match.
local MARK = '+gzip"'

local MARKED = remembered(
  function(etag) return type(etag) == "string" and etag:gsub('^(".*)"$', "%1" .. MARK) or etag end
)

---A field of the request, if it names an ETag of ours.
local function with_mark(req, name)
  local field = request.header(req, name)
  return field and field:find(MARK, 1, true) and field
end

---Gives the app back the ETags that it made.
---@param req tw.Request
---@return string? held # those of the compressed versions that the client has
local function unmark_conditions(req)
  if not (rawget(req, "headers") or wire.is_conditional(req["tw.head"])) then return nil end
  local wanted, held = with_mark(req, "if-match"), with_mark(req, "if-none-match")
  -- The app could send only a range of the plain bytes, which would not fit the client's part.
  if wanted or with_mark(req, "if-range") then
    req.headers.range, req.headers["if-range"] = nil, nil
  end
  if wanted then req.headers["if-match"] = wanted:gsub("%" .. MARK, '"') end
  local reads = req.method == "GET" or req.method == "HEAD"
  if not held or reads and not fields.accepts(req, "gzip") then return nil end
  req.headers["if-none-match"] = held:gsub("%" .. MARK, '"')
  return held
end

---A date in If-Range is true of the compressed bytes too, so the client's part may be of those.
---@param req tw.Request
local function may_resume_compressed(req, headers)
  local condition = req.method == "GET" and request.header(req, "if-range")
  return condition
    and not condition:find '"'
    and is_compressible(200, own_copy(headers))
    and fields.accepts(req, "gzip")
end

---@async
---@param app tw.App
---@param req tw.Request
---@return integer status, tw.Headers? headers, any body
local function answer(app, req)
  local status, headers, body = app(req)
  if status ~= 206 or not may_resume_compressed(req, headers) then return status, headers, body end
  local _range <close> = reply.closable(body)
  req.headers.range, req.headers["if-range"] = nil, nil
  return app(req)
end

local function check_middleware(name, app, options)
  if not tw.is_callable(app) or type(options) == "table" then
    error(("http.%s takes an app, and no options"):format(name), 3)
  end
end

---Middleware that compresses text for the clients that take it.
---@param app tw.App
---@return tw.App
function gzip.replies(app, ...)
  check_middleware("gzip", app, ...)
  ---@async
  return function(req)
    local held = unmark_conditions(req)
    local status, given, body = answer(app, req)
    local headers = own_copy(given)
    local etag = headers.etag and MARKED[headers.etag]
    if status == 304 and held and etag and held:find(tostring(etag), 1, true) then
      headers.etag, headers["content-type"] = etag, nil
    end
    if not is_compressible(status, headers) then return status, given, body end
    local vary, length = headers.vary, headers["content-length"]
    if not (vary and LOWER[vary]:find("accept-encoding", 1, true)) then
      headers.vary = vary and vary .. ", accept-encoding" or "accept-encoding"
    end
    if io.type(body) then body = reply.file(body) end
    length = length and math.tointeger(tonumber(length))
    if is_worthwhile(body, length) and fields.accepts(req, "gzip") then
      headers["content-encoding"], headers["content-length"] = "gzip", nil
      headers["accept-ranges"], headers.etag = nil, etag
      body = compressed(body, length)
    end
    local meta = reply.is_plain(given, "") and getmetatable(given) or wire.ANY_CASE
    return status, setmetatable(headers, meta), body
  end
end

---@class tw.InflatedBody: tw.BodySource
---@field source tw.BodySource
---@field inflater tw.Inflater
---@field input string
---@field offset integer
---@field total integer
local Inflated = {}
Inflated.__index = Inflated

---Inflates a step at a time, so that a small body that swells is stopped at the limit.
---@async
function Inflated:read(max_body)
  while self.total <= max_body do
    tw.pace()
    local text, offset, whole = self.inflater:feed(self.input, self.offset)
    if not text then reply.fail(400, "The gzip data is damaged") end
    self.offset, self.total = offset, self.total + #text
    if text ~= "" and self.total <= max_body then return text end
    if text == "" and offset == #self.input then
      local input = self.source:read(max_body)
      if not input then
        return not whole and reply.fail(400, "The gzip data is cut short") or nil
      end
      self.input, self.offset = input, 0
    end
  end
  reply.fail(413)
end

---Middleware that takes requests with `content-encoding: gzip`. The body limit holds both before
---and after inflation.
---@param app tw.App
---@return tw.App
function gzip.requests(app, ...)
  check_middleware("gunzip", app, ...)
  ---@async
  ---@param req tw.Request
  return function(req)
    local source, coding = rawget(req, "tw.source"), request.header(req, "content-encoding")
    if not source or not coding then return app(req) end
    coding = coding:lower()
    if coding == "gzip" or coding == "x-gzip" then
      local state = { source = source, inflater = request.own(req, zlib.inflater()), input = "" }
      state.offset, state.total = 0, 0
      req["tw.source"] = setmetatable(state, Inflated)
    elseif coding ~= "identity" then
      local status, headers, body = reply.status(415, "The body's encoding is unknown")
      headers["accept-encoding"] = "gzip"
      return status, headers, body
    end
    req.headers["content-encoding"], req.headers["content-length"] = nil, nil
    return app(req)
  end
end

return gzip
