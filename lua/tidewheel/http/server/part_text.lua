--- The encodings that client libraries use for the names and the content of a form's parts.
local crypto = require "tidewheel.crypto"
local reply = require "tidewheel.http.server.reply"

local part_text = {}

local function from_hex(digits) return string.char(tonumber(digits, 16)) end
local function from_latin1(char) return utf8.char(char:byte()) end

local LATIN1 = { ["iso-8859-1"] = true, ["iso8859-1"] = true, latin1 = true }

---Java's clients send Latin-1 unless told otherwise. Others only claim to, and send UTF-8.
---@param text string
---@param charset? string
---@return string
function part_text.in_utf8(text, charset)
  if not (charset and LATIN1[charset:lower()]) or utf8.len(text) then return text end
  return (text:gsub("[\128-\255]", from_latin1))
end

---Browsers escape these three in a part's names, and not the percent sign itself.
local ESCAPED = { ["22"] = '"', ["0D"] = "\r", ["0A"] = "\n" }

---A part's `name` or `filename`. One that is not ASCII may come as `name*` (RFC 8187), or from .NET
---as an encoded word (RFC 2047).
---@param parameters table<string, string> # of its Content-Disposition
---@param key string
---@return string?
function part_text.name(parameters, key)
  local charset, escaped = (parameters[key .. "*"] or ""):match "^([%w-]*)'[%w-]*'(.*)"
  if escaped then return part_text.in_utf8(escaped:gsub("%%(%x%x)", from_hex), charset) end
  local name = parameters[key]
  local word = name and name:match "^=%?[Uu][Tt][Ff]%-8%?[Bb]%?(.*)%?=$"
  return word and crypto.from_base64(word) or name and (name:gsub("%%(%x%x)", ESCAPED))
end

---By Content-Transfer-Encoding. Each gives what it could decode, and the rest, which needs more.
---@type table<string, fun(text: string): string, string>
local DECODERS = {
  base64 = function(text)
    text = text:gsub("%s+", "")
    local whole = #text - #text % 4
    local bytes = crypto.from_base64(text:sub(1, whole))
      or reply.fail(400, "A part's base64 is damaged")
    return assert(bytes), text:sub(whole + 1)
  end,
  ["quoted-printable"] = function(text)
    local rest = text:sub(-2):match "=.?$" or ""
    local function unescape(pair)
      return pair == "\r\n" and "" or pair:find "%x%x" and from_hex(pair)
    end
    return text:sub(1, #text - #rest):gsub("=([%x\r][%x\n])", unescape), rest
  end,
}

---@param encoding? string
---@return (fun(text: string): string, string)? # nil if the content comes as it is
function part_text.decoder(encoding) return encoding and DECODERS[encoding:lower()] end

return part_text
