--- A store as one reader sees it: a crosspost does not name the groups that are hidden from them.
--- Keeping the reader out of those groups themselves is left to the caller.
local line_ends = require "tidewheel.news.mail.line_ends"
local mail = require "tidewheel.core.mail"
local record = require "tidewheel.news.mail.record"

local CROSSPOSTS_PER_PAGE = 128 -- each costs a read of its head
local SIFTED_AT_ONCE, MAX_SIFTS = 512, 64 -- hits; times for one page
local GROUPS_NAMED = 64 -- in a search; with more to choose from, the hits are only sifted

---@class tw.news.Screen: tw.news.Store
---@field package store tw.news.Store
---@field package shows fun(group: string): boolean
local Screen = {}
Screen.__index = Screen

-- stylua: ignore
for _, name in ipairs {
  "group", "groups", "find", "adjacent", "numbers", "ids", "first_since", "threads", "thread",
  "fields", "newer",
} do
  Screen[name] = function(self, ...) return self.store[name](self.store, ...) end
end

---The hidden groups among an Xref's places; nil if there are none.
---@param screen tw.news.Screen
---@param xref? string
---@return table<string, true>?
local function hidden_groups(screen, xref)
  local hidden
  for _, place in ipairs(record.places(xref or "")) do
    if not screen.shows(place.group) then
      hidden = hidden or {}
      hidden[place.group] = true
    end
  end
  return hidden
end

local function conceal(head, hidden) return hidden and record.without_groups(head, hidden) or head end

function Screen:article(group, number, part)
  local message_id, head, body = self.store:article(group, number, part)
  return message_id, head and conceal(head, hidden_groups(self, (mail.get(head, "Xref")))), body
end

local function conceal_in_text(text, hidden)
  local head, body = mail.split(line_ends.clean(text))
  return mail.to_lf(conceal(head, hidden)) .. "\n" .. body
end

---A read may wait, so the places come first: once the article has gone, none would be hidden.
function Screen:text(group, number, max)
  local xref = self.store:header(group, number, number, "xref")
  if xref == "" then return nil end
  local text, arrived = self.store:text(group, number, max)
  local hidden = hidden_groups(self, xref)
  return text and hidden and conceal_in_text(text, hidden) or text, arrived
end

---@param screen tw.news.Screen
local function spool(screen, group, number)
  local xref = screen.store:header(group, number, number, "xref")
  local large = xref ~= "" and screen.store:spool(group, number) or nil
  local hidden = hidden_groups(screen, xref)
  if not (large and hidden) then return large end
  return setmetatable({ head = conceal_in_text(large.head, hidden) }, { __index = large })
end

---Has `mend` rewrite the lines of those articles in a page whose heads the screen changes.
---@param screen tw.news.Screen
---@param may_be_crosspost fun(line: string): any
---@param mend fun(line: string, head: string, bytes_lost: integer): string
---@param page string
---@param next_page? integer
---@return string page, integer? next
local function mend_page(screen, group, may_be_crosspost, mend, page, next_page)
  local lines, at, reads = {}, 1, 0
  while at <= #page do
    local line = page:sub(at, (page:find("\n", at, true)))
    at = at + #line
    if may_be_crosspost(line) then
      local number = tonumber(line:match "^%d+", 10)
      if reads == CROSSPOSTS_PER_PAGE then return table.concat(lines), number end
      reads = reads + 1
      local _, head = screen.store:article(group, number, "head")
      local shown = head and conceal(head, hidden_groups(screen, (mail.get(head, "Xref"))))
      if not shown then
        line = "" -- removed since the page was read
      elseif shown ~= head then
        line = mend(line, shown, #head - #shown)
      end
    end
    lines[#lines + 1] = line
  end
  return table.concat(lines), next_page
end

---A subject can pass for an Xref too, which only costs a read.
local function overview_has_places(line)
  return not line:find("^\tXref: %S+ %S+\r", (line:find("\tXref: ", 1, true)))
end

local function mend_overview(line, head, bytes_lost)
  local start, bytes, lines = line:match "^(.*)\t(%d+)\t(%d+)\tXref: "
  local xref = mail.get(head, "Xref")
  return ("%s\t%d\t%s\tXref: %s\r\n"):format(start, bytes - bytes_lost, lines, xref)
end

function Screen:overview(group, first, last)
  local page, next_page = self.store:overview(group, first, last)
  return mend_page(self, group, overview_has_places, mend_overview, page, next_page)
end

---The fields that a crosspost changes, and how to tell from a line that it may be one.
local TELLTALES = { xref = "^%d+ %S+ %S+ ", newsgroups = ",", [":bytes"] = "" }

function Screen:header(group, first, last, field)
  local page, next_page = self.store:header(group, first, last, field)
  local telltale = TELLTALES[field:lower()]
  if not telltale then return page, next_page end
  local function mend(line, head, bytes_lost)
    local number, value = line:match "^(%d+) ([^\r]*)"
    value = field:find "^:" and value - bytes_lost or mail.get(head, field)
    return ("%s %s\r\n"):format(number, value or "")
  end
  return mend_page(
    self,
    group,
    function(line) return line:find(telltale) end,
    mend,
    page,
    next_page
  )
end

---The groups that are shown; nil if that is all of them, or too many to name.
---@param screen tw.news.Screen
---@return string[]?
local function shown_groups(screen)
  local shown, hides, batch = {}, false, screen.store:groups ""
  while batch[1] do
    for _, group in ipairs(batch) do
      shown[#shown + 1] = screen.shows(group.name) and group.name or nil
      hides = hides or shown[#shown] ~= group.name
    end
    if #shown > GROUPS_NAMED then return nil end
    batch = screen.store:groups(batch[#batch].name)
  end
  return hides and shown or nil
end

---Takes the hidden places out of a hit, and tells whether any is left.
local function sift(screen, hit)
  for index = #hit.places, 1, -1 do
    if not screen.shows(hit.places[index].group) then table.remove(hit.places, index) end
  end
  return hit.places[1] ~= nil
end

---A page is filled, so that neither its length nor its last key tells of a hidden article.
---@param screen tw.news.Screen
---@param asked tw.news.Search # with a limit
local function search(screen, asked)
  local step, hits = { groups = not asked.groups and shown_groups(screen) or nil }, {}
  for key, value in pairs(asked) do
    step[key] = value
  end
  for _ = 1, MAX_SIFTS do
    local found, problem, code = screen.store:search(step)
    if not found then return nil, problem, code end
    for _, hit in ipairs(found.hits) do
      hits[#hits + 1] = #hits < asked.limit and sift(screen, hit) and hit or nil
      step.before = hit.key
    end
    if #hits == asked.limit or #found.hits < step.limit then
      return { hits = hits, is_partial = found.is_partial }
    end
    step.limit = SIFTED_AT_ONCE
  end
  return nil, "it takes too long (search one group, or add d:)", "timeout"
end

---@param store tw.news.Store
---@param shows fun(group: string): boolean
---@return tw.news.Store
return function(store, shows)
  return setmetatable({
    store = store,
    shows = shows,
    server_name = store.server_name,
    location = store.location,
    search = store.search and search,
    spool = store.spool and spool,
  }, Screen)
end
