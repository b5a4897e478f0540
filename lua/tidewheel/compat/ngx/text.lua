--- OpenResty's helpers for URIs, base64, digests and dates.
local crypto = require "tidewheel.crypto"

local text = {}

local function string_of(value) return value == nil and "" or tostring(value) end

local function escaped(char) return ("%%%02X"):format(char:byte()) end

local function unescaped(digits) return string.char(tonumber(digits, 16)) end

---@param kind? integer # 0 for a whole URI; otherwise it is one component
function text.escape_uri(value, kind)
  return (string_of(value):gsub(kind == 0 and "[%c #%%?\128-\255]" or "[^%w._~!'()*-]", escaped))
end

function text.unescape_uri(value)
  return (string_of(value):gsub("%+", " "):gsub("%%(%x%x)", unescaped))
end

function text.encode_args(args)
  local parts = {}
  for name, values in pairs(args) do
    for _, value in ipairs(type(values) == "table" and values or { values }) do
      if value then
        local rest = value == true and "" or "=" .. text.escape_uri(value)
        parts[#parts + 1] = text.escape_uri(name) .. rest
      end
    end
  end
  return table.concat(parts, "&")
end

---@param max? integer # 100; 0 for no limit
function text.decode_args(query, max)
  local args, room = {}, max == 0 and math.huge or max or 100
  for part in query:gmatch "[^&]+" do
    if room == 0 then return args, "truncated" end
    room = room - 1
    local name, equals, value = part:match "^([^=]*)(=?)(.*)$"
    name, value = text.unescape_uri(name), equals == "" or text.unescape_uri(value)
    if type(args[name]) == "table" then
      table.insert(args[name], value)
    elseif name ~= "" then
      args[name] = args[name] and { args[name], value } or value
    end
  end
  return args
end

function text.encode_base64(bytes, unpadded)
  local encoded = crypto.base64(string_of(bytes))
  return unpadded and encoded:match "^[^=]*" or encoded
end

function text.decode_base64(encoded)
  return (crypto.from_base64(encoded .. ("="):rep(-#encoded % 4)))
end

function text.md5_bin(bytes) return crypto.digest("md5", string_of(bytes)) end

function text.md5(bytes) return crypto.hex(text.md5_bin(bytes)) end

function text.sha1_bin(bytes) return crypto.digest("sha1", string_of(bytes)) end

function text.hmac_sha1(key, bytes) return crypto.hmac("sha1", key, bytes) end

function text.crc32_long(bytes)
  local crc = 0xffffffff
  for i = 1, #bytes do
    crc = crc ~ bytes:byte(i)
    for _ = 1, 8 do
      crc = crc >> 1 ~ 0xedb88320 & -(crc & 1)
    end
  end
  return crc ~ 0xffffffff
end

text.crc32_short = text.crc32_long

function text.http_time(seconds) return os.date("!%a, %d %b %Y %H:%M:%S GMT", math.floor(seconds)) end

local SQL_ESCAPES =
  { ["\0"] = "0", ["\b"] = "b", ["\n"] = "n", ["\r"] = "r", ["\t"] = "t", ["\26"] = "Z" }

---A string literal by MySQL's rules.
function text.quote_sql_str(value)
  local function escape(char) return "\\" .. (SQL_ESCAPES[char] or char) end
  return "'" .. tostring(value):gsub("[\0\b\n\r\t\26\\'\"]", escape) .. "'"
end

return text
