--- The store interface. A store supplies `group`, `groups`, `find` and `text`; the rest is derived
--- here from `text`, and a store with an index replaces it.
---
--- Every method may wait. What does not exist is nil or an empty page, and a failed read raises.
--- Text comes ready to send: in CRLF lines, dot-stuffed, without the final dot. A page covers as
--- much of its range as suits one write; its second result is where the next page starts, if any.
local Article = require "tidewheel.news.mail.article"
local mail = require "tidewheel.core.mail"
local message = require "tidewheel.news.mail.message"
local record = require "tidewheel.news.mail.record"

local ARTICLES_PER_PAGE = 64

---@class tw.news.Group
---@field name string
---@field low integer # the first article's number; high + 1 in an empty group
---@field high integer # the last number given out
---@field count integer
---@field status "y"|"n"|"m" # open to posts, closed, moderated
---@field description string
---@field created integer # Unix time
---@field creator string

---Where an article is filed.
---@class tw.news.Place
---@field group string
---@field number integer

---@alias tw.news.Part "article"|"head"|"body"|"stat"

---Files an article in those of the groups that exist, and returns once it is durable. Its Xref is
---replaced. It is refused with the code "duplicate", "no_group" or "bad_article"; any other code
---("busy", "full", "read_only", "io") is the store's trouble.
---@alias tw.news.Add fun(self, new: tw.news.Article, groups: string[]): table?, string?, string?

---@class tw.news.Search
---@field query string # as a reader typed it
---@field groups? string[] # only in these
---@field before? integer # the key of the last hit on the page before
---@field limit? integer # of hits; 25
---@field excerpts? boolean
---@field timeout? integer # in milliseconds; 2,000

---@class tw.news.Hit
---@field key integer # falls from each hit to the next
---@field time integer # its date, by which it is sorted
---@field message_id string
---@field places tw.news.Place[]
---@field excerpt? string[] # pieces of its text, of which every second one is a match

---@class tw.news.Found
---@field hits tw.news.Hit[] # the newest first
---@field is_partial? boolean # some articles are yet to be indexed

---@class tw.news.Store
---@field server_name string # for Xref and Path
---@field is_read_only? boolean # to this process, though it has `add`
---@field location? string # the same for every store that is open on the same data
---@field group fun(self, name: string): tw.news.Group?
---Some of the groups whose names sort after `after` ("" to start), in order; none at the end.
---@field groups fun(self, after: string): tw.news.Group[]
---Where an article is filed; an empty list if it was removed or rejected; nil if the id is new.
---@field find fun(self, message_id: string): tw.news.Place[]?
---An article as plain text, not stuffed, and the Unix time of its arrival if that is not its Date.
---@field text fun(self, group: string, number: integer, max: integer?): string?, integer?
---@field add? tw.news.Add # returns the places; a read-only store has none
---Remembers the id of an unwanted article, so that it is not taken when offered again.
---@field reject? fun(self, message_id: string): true?, string?, string?
---Fails with "bad_query" or "timeout", and a message for the reader. It takes an index.
---@field search? fun(self, search: tw.news.Search): tw.news.Found?, string?, string?
---A large article in a temporary file. With this, `text` takes a limit in bytes as well, and gives
---nothing for an article above it.
---@field spool? fun(self, group: string, number: integer): tw.news.Spooled?
---@field complete_index? fun(self) # in the background
local Store = { server_name = "localhost" }
Store.__index = Store

---An article's record, with the generated fields in its head and its size.
---@param store tw.news.Store
---@return tw.news.Record?
local function load(store, group, number)
  local text = store:text(group, number)
  if not text then return nil end
  local found, problem = record.new(Article.parse(text), true)
  if not found then error(("cannot serve %s:%d: %s"):format(group, number, problem), 0) end
  local generated = record.full_head("", store.server_name, group .. ":" .. number, group)
  found.head, found.bytes = generated .. found.head, #generated + found.bytes
  return found
end

---@param store tw.news.Store
---@param describe fun(number: integer, found: tw.news.Record): string
---@return string page, integer? next
local function page(store, group, first, last, describe)
  local bounds, lines = store:group(group), {}
  if not bounds then return "" end
  for number = math.max(first, bounds.low), math.min(last, bounds.high) do
    local found = load(store, group, number)
    if found and #lines == ARTICLES_PER_PAGE then return table.concat(lines), number end
    lines[#lines + 1] = found and describe(number, found) .. "\r\n"
  end
  return table.concat(lines)
end

---Neither head nor body holds the blank line, and either may be nil unless `part` asks for it.
---@param group string
---@param number integer
---@param _part tw.news.Part
---@return string? message_id, string? head, string? body
function Store:article(group, number, _part)
  local found = load(self, group, number)
  if not found then return nil end
  return found.message_id, found.head, found.body
end

---The nearest article after (1) or before (-1) a number.
---@param group string
---@param number integer
---@param step 1|-1
---@return integer? number, string? message_id
function Store:adjacent(group, number, step)
  local bounds = self:group(group)
  if not bounds then return nil end
  local start = math.max(bounds.low - 1, math.min(number, bounds.high + 1)) + step
  for candidate = start, step > 0 and bounds.high or bounds.low, step do
    local found = load(self, group, candidate)
    if found then return candidate, found.message_id end
  end
  return nil
end

---Lines as for OVER, each ending with the Xref field.
---@param group string
---@param first integer
---@param last integer
---@return string page, integer? next
function Store:overview(group, first, last)
  return page(self, group, first, last, function(number, found)
    local xref = "Xref: " .. mail.get(found.head, "Xref")
    return table.concat({ number, found.fields, found.bytes, found.lines, xref }, "\t")
  end)
end

---Subject, From, Date, Message-ID and References, with tabs between them.
---@param group string
---@param numbers integer[]
---@return table<integer, string> # by number, of those that exist
function Store:fields(group, numbers)
  local fields = {}
  for _, number in ipairs(numbers) do
    local line = self:overview(group, number, number)
    fields[number] = line:match("^%d+\t(" .. ("[^\t]*\t"):rep(4) .. "[^\t]*)")
  end
  return fields
end

---Lines of "number value".
---@param group string
---@param first integer
---@param last integer
---@param field string # any field, ":bytes" or ":lines", in any letter case
---@return string page, integer? next
function Store:header(group, first, last, field)
  field = field:lower()
  return page(self, group, first, last, function(number, found)
    local value = mail.get(found.head, (field:gsub("^%.", ".."))) -- the head is dot-stuffed
    if field == "references" then value = found.fields:match "^.*\t(.*)" end
    if field == ":bytes" or field == ":lines" then value = found[field:sub(2)] end
    return number .. " " .. (value or "")
  end)
end

---Article numbers, one a line.
---@param group string
---@param first integer
---@param last integer
---@return string page, integer? next
function Store:numbers(group, first, last) return page(self, group, first, last, tostring) end

---Message-ids, one a line.
---@param group string
---@param first integer
---@param last integer
---@return string page, integer? next
function Store:ids(group, first, last)
  return page(self, group, first, last, function(_, found) return found.message_id end)
end

---The number from which on a group's articles arrived at or after a time.
---@param group string
---@param time integer # Unix time
---@return integer? number
function Store:first_since(group, time)
  local bounds, first = self:group(group), nil
  if not bounds then return nil end
  for number = bounds.high, bounds.low, -1 do
    local text, arrived = self:text(group, number)
    if text and (arrived or message.time(Article.parse(text)) or 0) < time then break end
    first = text and number or first
  end
  return first
end

---Threads whose latest article is before a number, latest first. Finding replies takes an index,
---so here each article stands alone.
---@param group string
---@param before integer
---@param limit integer
---@return { first: integer, last: integer, size: integer }[]
function Store:threads(group, before, limit)
  local threads, number = {}, self:adjacent(group, before, -1)
  while number and #threads < limit do
    threads[#threads + 1] = { first = number, last = number, size = 1 }
    number = self:adjacent(group, number, -1)
  end
  return threads
end

---The latest article of the `count` threads that come next from a number on, or of all there are.
---@param group string
---@param from integer
---@param count integer
---@return integer?
function Store:newer(group, from, count)
  local latest
  for _ = 1, count do
    local number = self:adjacent(group, latest or from - 1, 1)
    if not number then break end
    latest = number
  end
  return latest
end

---The numbers in an article's thread, from `start` upwards (1) or downwards (-1).
---@param group string
---@param number integer
---@param start integer
---@param _limit integer
---@param step 1|-1
---@return integer[]
function Store:thread(group, number, start, _limit, step)
  return { (number - start) * step >= 0 and self:text(group, number) and number or nil }
end

function Store.close(_) end

return Store
