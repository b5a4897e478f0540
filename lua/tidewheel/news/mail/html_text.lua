--- The words of an HTML mail as plain text, with its paragraphs, lists, quotations and links.
local charsets = require "tidewheel.news.mail.charsets"

local MAX_QUOTE_DEPTH = 20

---HTML 4's names for characters, but for the rarer symbols. A number is the code of the next name.
local ENTITIES, next_code = {}, 0
for word in
  ([[34 quot 38 amp apos 60 lt 62 gt 160 nbsp iexcl cent pound curren yen brvbar sect uml copy ordf
  laquo not shy reg macr deg plusmn sup2 sup3 acute micro para middot cedil sup1 ordm raquo frac14
  frac12 frac34 iquest Agrave Aacute Acirc Atilde Auml Aring AElig Ccedil Egrave Eacute Ecirc Euml
  Igrave Iacute Icirc Iuml ETH Ntilde Ograve Oacute Ocirc Otilde Ouml times Oslash Ugrave Uacute
  Ucirc Uuml Yacute THORN szlig agrave aacute acirc atilde auml aring aelig ccedil egrave eacute
  ecirc euml igrave iacute icirc iuml eth ntilde ograve oacute ocirc otilde ouml divide oslash
  ugrave uacute ucirc uuml yacute thorn yuml 338 OElig oelig 352 Scaron scaron 376 Yuml 402 fnof
  710 circ 732 tilde 913 Alpha Beta Gamma Delta Epsilon Zeta Eta Theta Iota Kappa Lambda Mu Nu Xi
  Omicron Pi Rho 931 Sigma Tau Upsilon Phi Chi Psi Omega 945 alpha beta gamma delta epsilon zeta eta
  theta iota kappa lambda mu nu xi omicron pi rho sigmaf sigma tau upsilon phi chi psi omega 8194
  ensp emsp 8201 thinsp 8204 zwnj zwj lrm rlm 8211 ndash mdash 8216 lsquo rsquo sbquo 8220 ldquo
  rdquo bdquo 8224 dagger Dagger bull 8230 hellip 8240 permil 8242 prime Prime 8249 lsaquo rsaquo
  8364 euro 8482 trade 8592 larr uarr rarr darr harr 8656 lArr uArr rArr dArr hArr 8721 sum minus
  8730 radic 8734 infin 8776 asymp 8800 ne equiv 8804 le ge 9829 hearts]]):gmatch "%w+"
do
  if word:find "^%d" then
    next_code = tonumber(word, 10)
  else
    ENTITIES[word], next_code = utf8.char(next_code), next_code + 1
  end
end

---How many line ends a tag wants before what follows it.
-- stylua: ignore
local BREAKS = {
  p = 2, h1 = 2, h2 = 2, h3 = 2, h4 = 2, h5 = 2, h6 = 2, pre = 2, hr = 2, table = 1, ul = 1, ol = 1,
  dl = 1, blockquote = 1, div = 1, li = 1, tr = 1, dt = 1, dd = 1, address = 1, center = 1,
}
local UNSEEN = { script = true, style = true, title = true, xml = true }

local function character(name)
  local code = name:find "^#[xX]%x+$" and tonumber(name:sub(3), 16)
    or name:find "^#%d+$" and tonumber(name:sub(2), 10)
  if not code or #name > 9 then return ENTITIES[name] end
  if code < 256 then return charsets.to_utf8(string.char(code)) end -- 146 is an apostrophe
  return (code > 0x10FFFF or code >> 11 == 0x1B) and "\u{FFFD}" or utf8.char(code)
end

local function unescape(text) return (text:gsub("&(#?%w+);?", character)) end

local function attribute(tag, name)
  local value = tag:match("%s" .. name .. '="([^"]*)') or tag:match("%s" .. name .. "='?([^%s'>]*)")
  return value and unescape(value)
end

---The text so far. Line ends and a space are only owed, until there are words to follow them.
local Text = {}
Text.__index = Text

function Text:add(words)
  local marks = ("> "):rep(math.min(self.quotes, MAX_QUOTE_DEPTH))
  if not self[1] or self.breaks > 0 then
    local blank = self.marks == marks and marks:sub(1, -2) or ""
    self[#self + 1] = self[1] and "\n" .. (blank .. "\n"):rep(self.breaks - 1) .. marks or marks
  elseif self.space then
    self[#self + 1] = " "
  end
  self[#self + 1], self.breaks, self.space, self.marks = words, 0, false, marks
end

function Text:add_source(source)
  if self.is_verbatim then
    for line, line_end in source:gmatch "([^\n]*)(\n?)" do
      if line ~= "" then self:add(unescape(line)) end
      self.breaks = math.min(self.breaks + #line_end, 3)
    end
    return
  end
  local before, words, after = source:gsub("%s+", " "):match "^( ?)(.-)( ?)$"
  self.space = self.space or before ~= ""
  if words == "" then return end
  self:add(unescape(words))
  self.space = after ~= ""
end

function Text:add_tag(name, opens, tag)
  self.breaks = name == "br" and math.min(self.breaks + 1, 3)
    or math.max(self.breaks, BREAKS[name] or 0)
  self.space = self.space or name == "td" or name == "th"
  if name == "blockquote" then
    self.quotes = math.max(self.quotes + (opens and 1 or -1), 0)
  elseif name == "pre" then
    self.is_verbatim = opens
  elseif name == "li" and opens then
    self:add_source "• "
  elseif name == "img" then
    local alt = attribute(tag, "alt")
    if alt and alt ~= "" then self:add("[" .. alt .. "]") end
  elseif name == "a" then
    local href = self.href
    if href and href:find "^https?://" and self[#self] ~= href then
      self:add(" <" .. href .. ">")
    end
    self.href = opens and attribute(tag, "href")
  end
end

---Where a tag ends. A ">" within an attribute's quotes does not end it.
local function tag_end(html, at)
  while true do
    local stop = html:find("[>=]", at)
    if not stop or html:sub(stop, stop) == ">" then return stop or #html end
    local mark = html:match("^[\"']", stop + 1)
    at = (mark and (html:find(mark, stop + 2, true) or #html) or stop) + 1
  end
end

---@param html string # in UTF-8
---@return string
local function html_text(html)
  local text, lower, at = setmetatable({ breaks = 0, quotes = 0 }, Text), html:lower(), 1
  while at <= #html do
    local start = html:find("<[%a/!?]", at) or #html + 1
    text:add_source(html:sub(at, start - 1))
    local slash, name = lower:match("^<(/?)([%w:]*)", start)
    if not name then break end
    local closing = lower:find("^<!%-%-", start) and "-->"
      or slash == "" and UNSEEN[name] and "</" .. name
    local stop = tag_end(html, closing and (lower:find(closing, start, true) or #html) or start)
    text:add_tag(name, slash == "", html:sub(start, stop))
    at = stop + 1
  end
  return (table.concat(text):gsub("\u{A0}", " "))
end

return html_text
