--- A few words of a body, around the first of the phrases that were looked for.
local words = require "tidewheel.core.words"

local BEFORE, LENGTH = 60, 200 -- bytes
local OWN_WORDS_WITHIN = 8 -- matches; after so many in quotations, the first of those will do

local function is_quoted(body, at)
  local before = body:sub(math.max(at - 256, 1), at)
  return (before:match "^.*\n(.)" or at <= 257 and body:sub(1, 1)) == ">"
end

---The sender's own words are preferred to those that they quote.
local function best_match(body, phrases)
  local first, from = nil, 1
  for _ = 1, OWN_WORDS_WITHIN do
    local start, stop = words.find(body, from, table.unpack(phrases))
    if not start or not is_quoted(body, start) then return start or first end
    first, from = first or start, stop + 1
  end
  return first
end

---Moves back to the start of a character.
local function boundary(body, at)
  while (body:byte(at) or 0) & 0xC0 == 0x80 and at > 1 do
    at = at - 1
  end
  return at
end

local function window(body, at)
  local start = boundary(body, math.max((at or 1) - BEFORE, 1))
  local gap = at and start > 1 and body:sub(start, at - 1):find "%s"
  start = start + (gap or 0)
  local stop = boundary(body, start + LENGTH) - 1
  local text = body:sub(start, stop)
  if stop < #body then text = (text:match("^.*%s", LENGTH // 2) and text:match "^.*%s" or text) end
  return (start > 1 and "… " or "") .. text .. (stop < #body and "…" or "")
end

---@param body string
---@param phrases string[] # as `words.find` takes them
---@return string[] # pieces of text, of which every second one is a match
return function(body, phrases)
  local text, pieces, at = window(body, best_match(body, phrases)), {}, 1
  local start, stop = words.find(text, at, table.unpack(phrases))
  while start do
    pieces[#pieces + 1] = text:sub(at, start - 1)
    pieces[#pieces + 1], at = text:sub(start, stop), stop + 1
    start, stop = words.find(text, at, table.unpack(phrases))
  end
  pieces[#pieces + 1] = text:sub(at)
  return pieces
end
