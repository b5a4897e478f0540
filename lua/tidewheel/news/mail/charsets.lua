--- Bytes as UTF-8, by the charset that their mailer meant, which may not be the one it named.
local mime = require "tidewheel.core.mime"

local MAX_NAME = 40 -- RFC 2978 section 2.3
local WESTERN = "windows-1252"

---Mailers give the names on the right to the larger charsets that their systems use, as browsers
---know too. A name is looked up without its punctuation, or an "x-" in front.
local MEANT = {}
for charset, names in pairs {
  ["utf-8"] = "utf8 unicode11utf8 usascii ascii ansix341968 unknown unknown8bit userdefined",
  [WESTERN] = "iso88591 latin1 l1 88591 cp1252 windows1252 ansi",
  ["windows-1254"] = "iso88599 latin5",
  ["iso-8859-8"] = "iso88598i iso88598e",
  ["iso-8859-6"] = "iso88596i iso88596e",
  cp874 = "tis620 iso885911 windows874",
  cp949 = "ksc56011987 ksc56011989 ksc5601 euckr korean windows949 ms949",
  cp932 = "shiftjis sjis mskanji windows31j ms932",
  gb18030 = "gb2312 gb231280 gbk euccn chinese cp936 windows936",
  ["big5-hkscs"] = "big5 cnbig5",
  ["euc-jp-ms"] = "eucjp",
  ["iso-2022-jp-2"] = "iso2022jp iso2022jp1 iso2022jp2 csiso2022jp cp50220 cp50221",
  macintosh = "mac macroman",
  ["utf-7"] = "utf7 unicode11utf7",
  ["utf-16"] = "utf16 unicode ucs2 iso10646ucs2",
} do
  for name in names:gmatch "%S+" do
    MEANT[name] = charset
  end
end

local charsets = {}

---What each byte above ASCII is in Windows' western charset.
local FROM_WESTERN = {}
for byte = 128, 255 do
  FROM_WESTERN[byte] = mime.convert(string.char(byte), WESTERN)
end

---Text that is UTF-8 only in part, as when a list has added its footer, is western in the rest.
local function mostly_utf8(bytes)
  local _, fault = utf8.len(bytes)
  if not fault then return bytes end
  if not bytes:find "[\xC2-\xF4][\x80-\xBF]" then return (mime.convert(bytes, WESTERN)) end
  local pieces, at = {}, 1
  while fault do
    pieces[#pieces + 1] = bytes:sub(at, fault - 1) .. FROM_WESTERN[bytes:byte(fault)]
    at = fault + 1
    _, fault = utf8.len(bytes, at)
  end
  return table.concat(pieces) .. bytes:sub(at)
end

local function shifted_pair(pair)
  local row, cell = pair:byte(1, 2)
  local second = row % 2 == 0 and cell + 126 or cell + (cell < 96 and 31 or 32)
  return string.char((row + 1) // 2 + (row < 95 and 112 or 176), second)
end

local function shifted_run(set, run)
  if set == "(I" then
    return (run:gsub("[!-_]", function(kana) return string.char(kana:byte() + 128) end))
  end
  return set:find "^%$" and run:gsub("[!-~][!-~]", shifted_pair) or run
end

---Windows puts its own characters, such as circled digits, in ISO-2022-JP. iconv knows those only
---in Shift JIS, which has the same rows and cells under other numbers.
local function japanese(bytes)
  local text, faults = mime.convert(bytes, "iso-2022-jp-2")
  if faults == 0 then return text end
  return (mime.convert(bytes:gsub("\27([($][@-Z])([^\27]*)", shifted_run), "cp932"))
end

---Without a mark, the order shows in where the zeros of ASCII are (RFC 2781 section 4.3).
local function utf16_order(bytes)
  return (bytes:find "^\xFF\xFE" or bytes:find "^[^\0]\0") and "utf-16le" or "utf-16be"
end

local function convert(bytes, name)
  local charset = name and (MEANT[name:gsub("^x%-", ""):gsub("%p", "")] or name) or "utf-8"
  local is_default = charset == "utf-8" or charset == WESTERN
  if charset == "iso-2022-jp-2" or is_default and bytes:find("\27$B", 1, true) then
    if not bytes:find "[\128-\255]" then return japanese(bytes) end
    return utf8.len(bytes) and bytes or mime.convert(bytes, is_default and WESTERN or "cp932")
  end
  -- Western text is hardly ever valid as UTF-8 by chance.
  if charset == "utf-8" or is_default and utf8.len(bytes) then return mostly_utf8(bytes) end
  if charset == "utf-16" then charset = utf16_order(bytes) end
  local unit = charset:find "^utf%-?16" and 2 or charset:find "^utf%-?32" and 4 or 1
  return mime.convert(bytes, charset, unit) or mime.convert(bytes, name) or mostly_utf8(bytes)
end

---@param bytes string
---@param label? string # the charset that the message names
---@return string utf8
function charsets.to_utf8(bytes, label)
  local name = label and #label <= MAX_NAME and label:lower():match "^[%s\"']*([%w_.:-]+)" or nil
  local text = convert(bytes, name) --[[@as string]]
  return text:find "^\u{FEFF}" and text:sub(4) or text
end

---The first charset that a message, or a page of HTML, names.
---@param text string
---@return string?
function charsets.named_in(text)
  local name = text:match "[Cc][Hh][Aa][Rr][Ss][Ee][Tt] ?= ?[\"']?([%w_.:-]+)"
  return name and #name <= MAX_NAME and name:lower() or nil
end

---The charset in which a browser should show a message's source.
---@param text string
---@return string
function charsets.of_source(text)
  if utf8.len(text) then return text:find("\27$B", 1, true) and "iso-2022-jp" or "utf-8" end
  local name = charsets.named_in(text)
  local is_wrong = not name or name:find "^u[tncs]" or name:find "ascii"
  return is_wrong and WESTERN or name --[[@as string]]
end

return charsets
