--- Range requests (RFC 9110 section 14).
local pieces = require "tidewheel.http.message.pieces"
local reply = require "tidewheel.http.server.reply"

local MAX_RANGES = 16

local ranges = {}

---@alias tw.Range { first: integer, last: integer }

local function position(digits) return math.tointeger(tonumber(digits)) or math.maxinteger end

---The ranges that lie in the file. Nil means that the whole is to be sent: the field is malformed,
---or its ranges are many, overlap or go backwards, which could multiply the reply.
---@param field string
---@param size integer
---@return tw.Range[]?
function ranges.parse(field, size)
  local list, count, reached = {}, 0, -1
  for item in (field:lower():match "^bytes=(.*)" or ""):gmatch "[^, \t]+" do
    local from, to = item:match "^(%d*)%-(%d*)$"
    count = count + 1
    if not from or item == "-" or count > MAX_RANGES then return nil end
    local first, last = position(from), position(to)
    if from == "" then
      first, last = math.max(size - last, 0), size
    end
    if last < first or first <= reached then return nil end
    if first < size then
      reached = math.min(last, size - 1)
      list[#list + 1] = { first = first, last = reached }
    end
  end
  return count > 0 and size > 0 and list or nil
end

local function describe(range, size) return ("bytes %d-%d/%d"):format(range.first, range.last, size) end

---@param source string|file*
local function part_of(source, range)
  if type(source) == "string" then return source:sub(range.first + 1, range.last + 1) end
  return reply.range(source, range.first, range.last - range.first + 1)
end

local function several(list, source, size, headers)
  local boundary = ("%016x%016x"):format(math.random(0), math.random(0))
  local head = "\r\n--%s\r\ncontent-type: %s\r\ncontent-range: %s\r\n\r\n"
  local parts, length = {}, 0
  local function add(part)
    parts[#parts + 1], length = part, length + (part.length or #part)
  end
  for _, range in ipairs(list) do
    add(head:format(boundary, headers["content-type"], describe(range, size)))
    add(part_of(source, range))
  end
  add("\r\n--" .. boundary .. "--\r\n")
  headers["content-type"] = "multipart/byteranges; boundary=" .. boundary
  headers["content-length"] = length
  return pieces.closing(pieces.of(parts), source)
end

---Answers with ranges of a file's content, or of the open file, which it takes over.
---@param list tw.Range[]
---@param source string|file*
---@param size integer
---@param headers tw.Headers # those of the whole
---@return integer status, tw.Headers headers, any body
function ranges.reply(list, source, size, headers)
  local range = list[1]
  if list[2] then return 206, headers, several(list, source, size, headers) end
  if range then
    headers["content-range"] = describe(range, size)
    return 206, headers, part_of(source, range)
  end
  local _file <close> = reply.closable(source)
  local status, refusal, body = reply.status(416)
  refusal["content-range"] = "bytes */" .. size
  return status, refusal, body
end

return ranges
