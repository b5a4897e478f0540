--- A message's bytes as UTF-8.
local crypto = require "tidewheel.crypto"
local mime = require "tidewheel.core.mime"

local MAX_CHARSET = 40 -- RFC 2978 section 2.3
local MAX_HEAD = 16 * 1024 -- of a part, that is worth parsing again
local PADDED_WORD = "=?=" -- how one ends

---Mailers give these names to the larger charsets that their systems use, as browsers know too.
local MEANT = {
  ["iso-8859-1"] = "windows-1252",
  ["ks_c_5601-1987"] = "cp949",
  ["euc-kr"] = "cp949",
  shift_jis = "cp932",
}

local decode = {}

local function quote(byte) return ("=%02X"):format(byte:byte()) end

local function as_quoted_word(charset, digits)
  local bytes = crypto.from_base64(digits)
  return bytes and ("=?%s?q?%s?="):format(charset, bytes:gsub("%W", quote))
end

---GMime 3.2.13 reads a run of base64 words as one, and drops all that follows the first padding.
local function without_base64(text)
  return (text:gsub("=%?([%w_*.:-]+)%?[Bb]%?([%w+/=]*)%?=", as_quoted_word))
end

---@param value string # of a header field
---@param max integer # bytes; an ellipsis stands for any more
---@return string
function decode.field(value, max)
  return mime.header(without_base64(value:sub(1, max))) .. (#value > max and "…" or "")
end

---@param part tw.MimePart
---@return string? name
function decode.name(part)
  local head = part.name and part.head or ""
  if #head > MAX_HEAD or not head:find(PADDED_WORD, 1, true) then return part.name end
  return (mime.parse(without_base64(head) .. "\r\n") or part).name
end

---US-ASCII is what a part without a charset has (RFC 2045 section 5.2), so the two are read alike.
---@param part tw.MimePart
---@return string
function decode.text(part)
  local charset = (part.charset or ""):lower()
  local is_named = charset ~= "" and charset ~= "us-ascii" and #charset <= MAX_CHARSET
  -- GMime gives a C string, which would end at a NUL. In the wide charsets most letters have one.
  local is_wide = charset:find "^utf%-?[13]" or charset:find "^ucs" or charset:find "^unicode"
  local content = part.content or ""
  if not is_wide and content:find("\0", 1, true) then content = content:gsub("\0", "?") end
  return mime.text(content, is_named and (MEANT[charset] or charset) or nil)
end

return decode
