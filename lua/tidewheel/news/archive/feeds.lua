--- Atom feeds (RFC 4287) of the latest messages in a group or a thread.
local crypto = require "tidewheel.crypto"
local gathered = require "tidewheel.news.archive.gathered"
local message = require "tidewheel.news.archive.message"
local recall = require "tidewheel.news.archive.recall"
local summary = require "tidewheel.news.archive.summary"
local tree = require "tidewheel.news.archive.tree"
local url = require "tidewheel.http.message.url"
local version = require "tidewheel.news.archive.version"
local views = require "tidewheel.news.archive.views"

local ENTRIES = 25

local feeds = { ENTRIES = ENTRIES }

local function stamp(time) return os.date("!%Y-%m-%dT%H:%M:%SZ", time) end

---A UUID of version 8 (RFC 9562), which is the same by any of the server's names.
local function feed_id(name)
  local shape = "^(........)(....).(...).(...)(............)"
  return ("urn:uuid:%s-%s-8%s-8%s-%s"):format(crypto.sha256_hex(name):match(shape))
end

---@async
local function content_of(view, number)
  local found = message.load(view, number)
  return found and views.content { found = found }
end

---Links are relative to the feed (section 2), since a proxy may know a name that we do not.
---@async
---@param view tw.archive.View
---@param articles tw.archive.View[] # each with its group and number
---@param about table # `name`, which is its own for good; `title`; and the links `self` and `page`
function feeds.of(view, articles, about)
  local headers = { ["content-type"] = "application/atom+xml; charset=utf-8" }
  local status = about.is_versioned and version.check(view, headers)
  if status then return status, headers end

  local items, latest, index = {}, nil, -1
  for _, article in ipairs(articles) do
    local item = summary.of(article, article.number) --[[@as table?]]
    if item then
      local time = item.time or article.group.created
      item.view, item.time, latest = article, time, math.max(latest or time, time)
      items[#items + 1] = item
    end
  end
  about.id, about.updated = feed_id(about.name), stamp(latest or view.group and view.group.created)

  ---@async
  local function next_piece()
    index = index + 1
    local item = items[index]
    if not item then
      return index == 0 and views.feed(about) or index == #items + 1 and "</feed>\n" or nil
    end
    local content = recall(item.view, "entry " .. item.number .. item.id, content_of, item.number)
    return content
        and views.entry {
          id = "mid:" .. url.escape(item.id:sub(2, -2)):gsub("%%40", "@"), -- RFC 2392
          page = view.top .. item.view.group.name .. "/" .. item.number,
          updated = stamp(item.time),
          item = item,
          content = content,
        }
      or ""
  end
  return 200, headers, gathered(next_piece)
end

---@async
local function feed(view, numbers, about)
  local articles = {}
  for index, number in ipairs(numbers) do
    articles[index] = setmetatable({ number = number }, { __index = view })
  end
  about.is_versioned = true
  return feeds.of(view, articles, about)
end

---@async
function feeds.group(view)
  local name, numbers = view.group.name, {}
  for i = 1, ENTRIES do
    numbers[i] = view.store:adjacent(name, numbers[i - 1] or view.group.high + 1, -1)
    if not numbers[i] then break end
  end
  local id = name .. " " .. view.group.created
  return feed(view, numbers, { name = id, title = name, self = "feed.atom", page = "./" })
end

---@async
function feeds.thread(view)
  local group, item = view.group, summary.of(view, view.number)
  if not item then return nil end
  local numbers = view.store:thread(group.name, view.number, group.high, ENTRIES, -1)
  local page = ("%s%s/%d/thread"):format(view.top, group.name, view.number)
  return feed(view, numbers, {
    name = group.name .. " " .. item.id,
    title = (tree.head(view, view.number) or item).subject,
    self = page .. ".atom",
    page = page,
  })
end

return feeds
