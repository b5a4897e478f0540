--- A message's fields and texts as their sender saw them, in UTF-8.
local charsets = require "tidewheel.news.mail.charsets"
local crypto = require "tidewheel.crypto"
local html_text = require "tidewheel.news.mail.html_text"
local mime = require "tidewheel.core.mime"

local MAX_HEAD = 16 * 1024 -- of a part, that is worth parsing again
local WORD_START = "=%?([%w_.:-]*)%*?[%w-]*%?([BbQq])%?" -- with a language: RFC 2231 section 5

local decode = {}

local function from_hex(digits) return string.char(tonumber(digits, 16)) end

local function quote(byte) return ("=%02X"):format(byte:byte()) end

---Mailers leave the padding out, add too much, and fold a word in the middle.
local function word_bytes(encoding, text)
  if encoding == "q" or encoding == "Q" then
    return (text:gsub("_", " "):gsub("=(%x%x)", from_hex))
  end
  local digits = text:gsub("[^%w+/]", "")
  if #digits % 4 == 1 then digits = digits:sub(1, -2) end
  return crypto.from_base64(digits .. ("="):rep(-#digits % 4)) or ""
end

---Splits a value into plain bytes and those of encoded words (RFC 2047), which have a `charset`.
---Neighbours in one charset are joined, since mailers cut within a character. GMime
---3.2.13 cannot do this for us: it drops unpadded words, and trusts each charset's name.
---@return { charset: string?, [integer]: string }[]
local function runs_of(value)
  local runs, at = {}, 1
  while true do
    local start, stop, charset, encoding = value:find(WORD_START, at)
    local close = stop and value:find("?=", stop + 1, true)
    if not close then break end
    local gap, last = value:sub(at, start - 1), runs[#runs]
    if gap:find "%S" or not last then runs[#runs + 1] = { gap } end
    if runs[#runs].charset ~= charset:lower() then
      runs[#runs + 1] = { charset = charset:lower() }
    end
    table.insert(runs[#runs], word_bytes(encoding, value:sub(stop + 1, close - 1)))
    at = close + 2
  end
  runs[#runs + 1] = { value:sub(at) }
  return runs
end

local function field_text(value, charset)
  local texts = {}
  for index, run in ipairs(runs_of(value)) do
    local bytes = table.concat(run)
    texts[index] = charsets.to_utf8(bytes, run.charset or not utf8.len(bytes) and charset or nil)
  end
  return table.concat(texts)
end

---@param value string # of a header field
---@param max integer # bytes; an ellipsis stands for any more
---@param charset? string # of the body, in which old mailers wrote their fields too
---@return string # on one line
function decode.field(value, max, charset)
  if #value <= max and mime.is_plain(value) then return value end
  if #value > max then
    value = value:sub(1, max):gsub("[\xC2-\xF4][\x80-\xBF]?[\x80-\xBF]?$", "")
    return decode.field(value, max, charset) .. "…"
  end
  local text = mime.printable(field_text(value, charset))
  return text:find("\n", 1, true) and text:gsub("\n+", " ") or text
end

local function unquoted(name)
  name = name:match "^.*%S" or ""
  return name:find '^".*"$' and name:sub(2, -2):gsub("\\(.)", "%1") or name
end

---A sender's name, or else their address. Takes `Name <address>` and `address (Name)`.
---@param from string # not decoded, since a name may hold brackets once it is
---@param max integer
---@param charset? string
---@return string # empty if there is neither
function decode.sender(from, max, charset)
  local whole = from:sub(1, max)
  local usual = whole:match "^(%w[^<]*%w) <"
  if usual and mime.is_plain(usual) then return usual end
  -- ISO-2022-JP writes its letters with ASCII's bytes, brackets among them.
  if whole:find("\27", 1, true) then whole = charsets.to_utf8(whole) end
  local name, address = whole:match "^(.*)<([^<>]*)>"
  if not name then
    address, name = whole:match "^([^(]*)%((.*)%)$"
  end
  name = unquoted(decode.field(unquoted(name or ""), max, charset):gsub("\u{A0}", " "))
  return name:match "%S.*" or decode.field(unquoted(address or whole), max, charset)
end

---@param part tw.MimePart
---@return string? name
function decode.name(part)
  local head = part.name and part.head or ""
  if #head > MAX_HEAD or not head:find("=?", 1, true) and utf8.len(head) then return part.name end
  local pieces = {}
  for index, run in ipairs(runs_of(head)) do -- for GMime to read again, all in UTF-8
    local text = charsets.to_utf8(table.concat(run), run.charset or part.charset)
    pieces[index] = run.charset and ("=?utf-8?q?%s?="):format((text:gsub("%W", quote))) or text
  end
  return (mime.parse(table.concat(pieces) .. "\r\n") or part).name
end

---Joins the lines of each paragraph (RFC 3676 section 4). A diff keeps its lines, some of which end
---in a space by nature.
local function unflow(text, deletes_space)
  local pieces, open_marks, is_diff = {}, nil, text:find("\n@@ -", 1, true)
  for marks, space, line in text:gmatch "(>*)( ?)([^\n]*)\n?" do
    if marks ~= open_marks or line == "-- " then
      pieces[#pieces + 1] = (pieces[1] and "\n" or "") .. (marks ~= "" and marks .. space or "")
    end
    open_marks = not is_diff and line:sub(-1) == " " and line ~= "-- " and marks or nil
    pieces[#pieces + 1] = open_marks and deletes_space and line:sub(1, -2) or line
  end
  return table.concat(pieces)
end

---RFC 1896: commands go, one line break is a space, and each further one is real.
local function from_enriched(text)
  text = text:gsub("<<", "\0"):gsub("<[Pp]aram>[^<]*", ""):gsub("</?[%w-]+>", "")
  return (
    text:gsub("\0", "<"):gsub("\n(\n*)", function(more) return more == "" and " " or more end)
  )
end

---@param part tw.MimePart
---@param content string
---@return string
function decode.text(part, content)
  local media_type = part.type:lower()
  local charset = part.charset or media_type == "text/html" and charsets.named_in(content) or nil
  local text = mime.printable(charsets.to_utf8(content, charset))
  if media_type == "text/html" then return mime.printable(html_text(text)) end
  if media_type == "text/enriched" then return from_enriched(text) end
  if (part.format or ""):lower() ~= "flowed" then return text end
  return unflow(text, (part.delsp or ""):lower() == "yes")
end

return decode
