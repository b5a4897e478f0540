--- A message's text as markup: all of it escaped, with quotations dimmed and web addresses linked.
local core = require "tidewheel.core"
local escape = require("tidewheel.core.html").escape

local LINES_PER_TURN = 256

---A full stop or a closing bracket after an address belongs to the sentence.
local function trim(address)
  local kept = address:match "^.*[^.,;:!?'*)%]]"
  local _, opened = kept:gsub("%(", "")
  local _, closed = kept:gsub("%)", "")
  return opened > closed and address:find("^%)", #kept + 1) and kept .. ")" or kept
end

local function linked(line)
  local out, at = {}, 1
  for start, address in line:gmatch "()(https?://%w[!#-;=?-~]*)" do
    address = trim(address)
    local markup = escape(address)
    out[#out + 1] = escape(line:sub(at, start - 1))
    out[#out + 1] = ('<a href="%s" rel="nofollow ugc">%s</a>'):format(markup, markup)
    at = start + #address
  end
  return table.concat(out) .. escape(line:sub(at))
end

---@async
---@param text string
---@return string markup # for a `pre`
return function(text)
  local lines, quoting = {}, false
  for line in text:gsub("\r\n", "\n"):match("^\n*(.*)"):gmatch "[^\n]*" do
    local quoted = line:find "^>" ~= nil
    local markup = line:find("://", 1, true) and linked(line) or escape(line)
    if quoted and not quoting then markup = '<span class="quote">' .. markup end
    if quoting and not quoted then lines[#lines] = lines[#lines] .. "</span>" end
    lines[#lines + 1], quoting = markup, quoted
    if #lines % LINES_PER_TURN == 0 then core.pace() end
  end
  while lines[#lines] == "" do
    lines[#lines] = nil
  end
  return table.concat(lines, "\n") .. (quoting and "</span>" or "")
end
