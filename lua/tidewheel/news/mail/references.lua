--- The ancestors that a message names. Until RFC 2822, In-Reply-To and References could hold any
--- words among the ids, and mail programs put the parent's author there, address and all.
local Article = require "tidewheel.news.mail.article"
local mail = require "tidewheel.core.mail"

local references = {}

---What programs write for a parent that has no id. Unrelated messages share these.
local PLACEHOLDERS =
  { null = true, ["(null)"] = true, ["no.id"] = true, none = true, unknown = true }
local FIELDS = { "References", "In-Reply-To" }
local ADDRESS_FIELDS = { "From", "To", "Cc", "Reply-To" }
local MAX_WORDS = 1024 -- bytes before a bracket that can bear on what it holds
local MAX_DOUBTS = 32 -- each costs a search of the head

local function is_correspondent(head, text)
  for _, name in ipairs(ADDRESS_FIELDS) do
    for address in (mail.get(head, name) or ""):gmatch '[^%s<>,;"()]+' do
      if address:lower() == text then return true end
    end
  end
  return false
end

---Whether a text in brackets is somebody's address, to judge by the words around it.
---@param text string
---@param before string # since the last bracket, without comments
---@param after string
local function is_address(head, text, before, after)
  text, before = text:lower(), before:lower()
  if not text:find("@", 1, true) then return false end
  if after:find "^'s" or after:find "^ *wr[io]te" or is_correspondent(head, text) then
    return true
  end
  if before:find(text, 1, true) then return true end
  -- In "Message from Ann <address> of DATE <id>", a date or an address ends the author's name.
  local author = before:gsub('%b""', '""'):find "%f[%a]from%f[%A]" and before:match "^.*from(.*)"
  if author then
    return not (author:find "@" or author:find "%d:%d%d" or author:find "%f[%d]%d%d%d%d%f[%D]")
  end
  -- Programs put a time or a counter in their ids, and people seldom have one in their address.
  return not text:find "^[^@]*%d"
    and not (before:find "%d" or before:find "message" or before:find "article")
end

---Where the comment or the quoted string that starts here ends; nil if it does not.
local function skip(value, at)
  return value:match(value:byte(at) == ('"'):byte() and '^%b""()' or "^%b()()", at)
end

---Calls `add` with the text of each id in a field.
local function each_id(head, value, add)
  local bare = value:match "^[^%s<>@]+@[^%s<>]+$"
  if bare then return not is_address(head, bare, "", "") and add(bare) end

  value = value:gsub("\\.", function(pair) return pair:find '[()"]' and "__" end)
  local at, words, doubts = 1, "", 0
  while doubts < MAX_DOUBTS do
    local start = value:find('[<("]', at)
    if not start then return end
    words = (words .. value:sub(at, start - 1)):sub(-MAX_WORDS)
    local text, stop = value:match("^<([^<>]*)>()", start)
    if text then
      local after = value:sub(stop, stop + #" writes")
      local is_plain = not (words:find '[%w"\128-\255]' or after:find "^'s" or after:find "^ *wr")
      if not is_plain then doubts = doubts + 1 end
      if is_plain or not is_address(head, text, words, after) then add(text) end
      words = ""
    elseif value:sub(start, start) ~= "<" then
      stop = skip(value, start)
      if not stop then doubts = doubts + 1 end
      if stop and value:sub(start, start) == '"' then
        words = words .. value:sub(start, stop - 1)
      end
    end
    at = stop or start + 1
  end
end

---Most fields are ids with spaces between them. Returns where anything else starts.
local function add_leading(value, add)
  local at = 1
  while true do
    local stop = value:find(">", at, true) or #value
    local id, after = value:sub(at, stop), value:match("^ *()<", stop + 1)
    if not (mail.is_news_id(id) and (after or stop == #value)) then return at end
    add(id)
    at = after or stop + 1
  end
end

---The ids in References and then In-Reply-To, each once. Many mail programs name the parent only in
---the latter, where newsreaders do not look.
---@param head string
---@param message_id string # its own
---@return string ids # with spaces between them
function references.of(head, message_id)
  local ids, seen = {}, { [message_id] = true }
  local function add(id)
    if not seen[id] then ids[#ids + 1] = id end
    seen[id] = true
  end
  local function add_text(text)
    local id = "<" .. text:gsub(" ", "") .. ">" -- it may have been folded in the middle
    if not PLACEHOLDERS[text:lower()] and Article.is_message_id(id) then add(Article.fit_id(id)) end
  end
  for _, name in ipairs(FIELDS) do
    local value = mail.get(head, name) or ""
    local rest = add_leading(value, add)
    if rest <= #value then each_id(head, value:sub(rest), add_text) end
  end
  return table.concat(ids, " ")
end

return references
