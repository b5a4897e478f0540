--- A message's text as markup: all of it escaped, with quotations dimmed and web addresses linked.
local core = require "tidewheel.core"
local escape = require("tidewheel.core.html").escape

---A full stop or a closing bracket after an address belongs to the sentence.
local function trim(address)
  local kept = address:match "^.*[^.,;:!?'*)%]]"
  if not address:find("^%)", #kept + 1) then return kept end
  local _, opened = kept:gsub("%(", "")
  local _, closed = kept:gsub("%)", "")
  return opened > closed and kept .. ")" or kept
end

---The place and the text of the next web address. A plain search is much the faster kind.
local function find_address(text, from)
  local colon = text:find("://", from, true)
  if not colon then return nil end
  local start = math.max(colon - (text:sub(colon - 1, colon - 1) == "s" and 5 or 4), 1)
  local address = text:match("^https?://%w[!#-;=?-~]*", start)
  if address then return start, address end
  return find_address(text, colon + 1)
end

---@async
---@param out string[]
local function add_linked(out, text)
  local at = 1
  local start, address = find_address(text, at)
  while start and address do
    local kept = trim(address)
    local markup = escape(kept)
    out[#out + 1] = escape(text:sub(at, start - 1))
    out[#out + 1] = ('<a href="%s" rel="nofollow ugc">%s</a>'):format(markup, markup)
    at = start + #kept
    start, address = find_address(text, start + #address)
    core.pace()
  end
  out[#out + 1] = escape(text:sub(at))
end

---@async
---@param text string
---@return string markup # for a `pre`
return function(text)
  text = text:gsub("\r\n", "\n"):match "^.*[^\n]" or ""
  local out, at = {}, text:find "[^\n]" or 1
  while at <= #text do -- for each run of lines that are all quoted, or all not
    local quoted = text:sub(at, at) == ">"
    local stop = text:find(quoted and "\n[^>]" or "\n>", at) or #text + 1
    out[#out + 1] = quoted and '<span class="quote">' or nil
    add_linked(out, text:sub(at, stop - 1))
    out[#out + 1] = quoted and "</span>" or nil
    out[#out + 1] = stop <= #text and "\n" or nil
    at = stop + 1
    core.pace()
  end
  return table.concat(out)
end
