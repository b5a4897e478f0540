--- A group's messages by the month of their dates, in UTC. Mail is imported in any order, so this
--- asks the search index, which is by date. Months are counted from January of the year 0.
local date = require "tidewheel.news.mail.date"
local recall = require "tidewheel.news.archive.recall"
local reply = require "tidewheel.http.server.reply"
local summary = require "tidewheel.news.archive.summary"
local version = require "tidewheel.news.archive.version"

local FIRST_MONTH = 1970 * 12 + 1 -- undated mail is in the one before

local months = {}

---@param name string # such as "2024-03"
---@return integer?
function months.parse(name)
  if not name:find "^%d%d%d%d%-%d%d$" then return nil end
  local year, month = tonumber(name:sub(1, 4), 10), tonumber(name:sub(6), 10)
  return year >= 1970 and month >= 1 and month <= 12 and year * 12 + month - 1 or nil
end

local function start_of(month) return date.utc(month // 12, month % 12 + 1, 1, 0, 0, 0) end

local function month_at(time)
  local day = os.date("!*t", time)
  return day.year * 12 + day.month - 1
end

---The latest messages from the start of one month to the end of another.
---@async
local function latest(view, first, last, limit, before)
  local from, to = os.date("!%F", start_of(first)), os.date("!%F", start_of(last + 1) - 1)
  local search = { query = ("d:%s..%s"):format(from, to), limit = limit, before = before }
  search.groups = { view.group.name }
  local found, problem = view.store:search(search)
  if not found then reply.fail(503, "cannot list the month: " .. problem) end
  return found --[[@as tw.news.Found]]
end

---@async
---@return string months, boolean is_partial
local function find_months(view)
  local list, last, is_partial = {}, month_at(os.time()) + 1, false
  while last >= FIRST_MONTH do
    local found = latest(view, FIRST_MONTH, last, 1)
    is_partial = is_partial or found.is_partial == true
    if not found.hits[1] then break end
    list[#list + 1] = month_at(found.hits[1].time)
    last = list[#list] - 1
  end
  return table.concat(list, " "), is_partial
end

---The months that have mail, the latest first. It takes a search for each.
---@async
---@param view tw.archive.View
---@return integer[]
local function with_mail(view)
  local list = {}
  for month in (recall(view, "months " .. version.of(view.group), find_months) or ""):gmatch "%d+" do
    list[#list + 1] = tonumber(month, 10)
  end
  return list
end

---@async
---@param view tw.archive.View
---@return { number: integer, has: table<integer, true> }[] # those with mail, the latest first
function months.years(view)
  local years = {}
  for _, month in ipairs(with_mail(view)) do
    if not years[1] or years[#years].number ~= month // 12 then
      years[#years + 1] = { number = month // 12, has = {} }
    end
    years[#years].has[month] = true
  end
  return years
end

local function number_in(group, hit)
  for _, place in ipairs(hit.places) do
    if place.group == group.name then return place.number end
  end
end

---A page of a month's messages, the latest first, and the nearest other months that have any.
---@async
---@param view tw.archive.View
---@param month integer
---@param before? integer # from the page before
---@param limit integer
function months.listing(view, month, before, limit)
  local hits, numbers = latest(view, month, month, limit + 1, before).hits, {}
  local listing = { shown = month, items = {}, is_continued = before ~= nil }
  listing.before, hits[limit + 1] = hits[limit + 1] and hits[limit].key, nil
  for _, hit in ipairs(hits) do
    numbers[#numbers + 1] = number_in(view.group, hit)
  end
  local items = summary.by_number(view, numbers)
  for _, number in ipairs(numbers) do
    listing.items[#listing.items + 1] = items[number]
  end
  for _, other in ipairs(with_mail(view)) do
    listing.newer = other > month and other or listing.newer
    listing.older = listing.older or other < month and other or nil
  end
  return listing
end

return months
