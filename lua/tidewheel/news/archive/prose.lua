--- A message's text as markup: all of it escaped, with quotations set apart, diffs coloured and
--- web addresses linked.
local core = require "tidewheel.core"
local diff = require "tidewheel.news.archive.diff"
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
---@return string markup
local function linked(text)
  local out, at = {}, 1
  local start, address = find_address(text, at)
  if not start then return escape(text) end
  while start and address do
    local kept = trim(address)
    local markup = escape(kept)
    out[#out + 1] = escape(text:sub(at, start - 1))
    out[#out + 1] = ('<a href="%s" rel="nofollow ugc">%s</a>'):format(markup, markup)
    at = start + #kept
    start, address = find_address(text, start + #address)
    core.pace()
  end
  return table.concat(out) .. escape(text:sub(at))
end

local NEWLINE = ("\n"):byte()
local QUOTED_LINE, PACE_EVERY = "^&gt;[^\n]*\n?()", 256

---Adds each run of lines that are all quoted, or all not. Margins stand for blank lines between.
---@async
---@param out string[]
local function add_words(out, text)
  local markup, count = linked(text), #out
  local at = markup:match "^\n*()"
  while at <= #markup do
    local after = markup:match(QUOTED_LINE, at)
    local is_quoted, stop = after ~= nil, not after and markup:find("\n&gt;", at, true) or #markup
    while after do
      stop, after = after - 1, markup:match(QUOTED_LINE, after)
    end
    local last = stop
    while markup:byte(last) == NEWLINE do
      last = last - 1
    end
    out[count + 1] = is_quoted and '<blockquote><pre dir="auto">' or '<pre dir="auto">'
    out[count + 2] = markup:sub(at, last)
    out[count + 3] = is_quoted and "</pre></blockquote>\n" or "</pre>\n"
    at, count = is_quoted and markup:match("^\n*()", stop + 1) or stop + 1, count + 3
    if count % PACE_EVERY == 0 then core.pace() end
  end
end

---@async
---@param out string[]
---@return integer after
local function add_diff(out, text, start)
  local run_kind, at = nil, start
  local function end_run()
    if not run_kind then return end
    out[#out + 1] = ('<span class="%s">%s</span>'):format(run_kind, escape(text:sub(start, at - 1)))
  end
  out[#out + 1] = '<pre class="diff" tabindex="0"><code>'
  for kind, after in diff.lines(text, start) do
    if kind ~= run_kind then
      end_run()
      run_kind, start = kind, at
    end
    at = after
    core.pace()
  end
  end_run()
  out[#out + 1] = "</code></pre>\n"
  return at
end

---@async
---@param text string # in LF lines
---@return string markup
local function prose(text)
  local out, at = {}, 1
  while at <= #text do
    local start = diff.find(text, at)
    add_words(out, text:sub(at, start and start - 1))
    at = start and add_diff(out, text, start) or #text + 1
  end
  return table.concat(out)
end

return prose
