--- The archive's pages. Each reads a bounded number of articles, however large the group.
local conditions = require "tidewheel.http.message.conditions"
local core = require "tidewheel.core"
local crypto = require "tidewheel.crypto"
local decode = require "tidewheel.news.mail.decode"
local message = require "tidewheel.news.archive.message"
local prose = require "tidewheel.news.archive.prose"
local reply = require "tidewheel.http.server.reply"
local style = require "tidewheel.news.archive.style"
local summary = require "tidewheel.news.archive.summary"
local views = require "tidewheel.news.archive.views"

local GROUPS_PER_PAGE, THREADS_PER_PAGE, MESSAGES_PER_PAGE = 200, 50, 100
local MAX_FIELD = 16 * 1024 -- of a list of recipients, say
local STYLE_TAG = '"' .. crypto.sha256_hex(style):sub(1, 16) .. '"'

---@type table<string, tw.archive.Page>
local pages = {}

local function opening(view, title, feed)
  return views.opening {
    top = view.top,
    site = view.options,
    group = view.group,
    title = title,
    feed = feed,
  }
end

---The way to the group. A message has several addresses, so no link is relative to one of them.
local function home(view) return view.top .. view.group.name .. "/" end

---@return any
local function number_in(view, key, default)
  local digits = view.req.query[key]
  if not digits then return default end
  return digits:find "^%d+$" and math.tointeger(tonumber(digits))
    or reply.fail(400, key .. " must be a number")
end

---A whole page, around `content`.
function pages.whole(view, title, feed, content, status)
  return reply.html(opening(view, title, feed) .. content .. views.CLOSING, status)
end

function pages.missing(view)
  view.group = nil
  return pages.whole(view, "Not found", nil, views.missing { top = view.top }, 404)
end

function pages.style(view)
  local headers = { ["content-type"] = "text/css; charset=utf-8", etag = STYLE_TAG }
  headers["cache-control"] = "max-age=3600"
  local status = conditions.check(view.req, STYLE_TAG)
  return status or 200, headers, not status and style or nil
end

---@async
local function visible_groups(view, after)
  local groups = {}
  repeat
    local batch = view.store:groups(after)
    for _, group in ipairs(batch) do
      after = group.name
      if view.shows(group.name) then
        if #groups == GROUPS_PER_PAGE then return groups, groups[#groups].name end
        groups[#groups + 1] = group
      end
    end
    core.pace()
  until not batch[1]
  return groups
end

---@async
function pages.front(view)
  local groups, more = visible_groups(view, view.req.query.after or "")
  local content = views.front { site = view.options, groups = groups, more = more }
  return pages.whole(view, nil, nil, content)
end

function pages.group(view)
  local group, rows = view.group, {}
  local before = number_in(view, "before", group.high + 1)
  local threads = view.store:threads(group.name, before, THREADS_PER_PAGE + 1)
  local more = table.remove(threads, math.min(#threads, THREADS_PER_PAGE) + 1)
  for _, thread in ipairs(threads) do
    local first = summary.of(view, thread.first)
    local last = thread.last ~= thread.first and summary.of(view, thread.last) or first
    rows[#rows + 1] = first and { first = first, last = last, size = thread.size }
  end
  local content = views.group {
    group = group,
    rows = rows,
    older = more and more.last + 1,
    newer = before <= group.high,
  }
  return pages.whole(view, group.name, "feed.atom", content)
end

---@async
---@param item tw.archive.Summary
local function render_message(view, item, heading)
  local found = message.load(view, item.number)
  if not found then return "" end
  local head = {}
  for _, name in ipairs(heading and {} or { "From", "To", "Cc", "Date", "Message-ID" }) do
    local value = found.article:get(name)
    if value and name ~= "Message-ID" then value = decode.field(value, MAX_FIELD) end
    head[#head + 1] = value and { name, value }
  end
  return views.message {
    at = home(view) .. item.number,
    item = item,
    heading = heading,
    head = head,
    found = found,
    prose = prose,
  }
end

---@async
function pages.message(view)
  local item, group = summary.of(view, view.number), view.group.name
  if not item then return nil end
  local content = views.single {
    home = home(view),
    item = item,
    previous = view.store:adjacent(group, view.number, -1),
    following = view.store:adjacent(group, view.number, 1),
    message = render_message(view, item),
  }
  return pages.whole(view, item.subject, nil, content)
end

---The page that has the article: the thread's first if that reaches it, or else one from there on.
local function thread_page(view)
  local function from(first)
    return view.store:thread(view.group.name, view.number, first, MESSAGES_PER_PAGE + 1, 1)
  end
  local numbers = from(1)
  local start = numbers[1]
  if view.number > (numbers[MESSAGES_PER_PAGE] or math.huge) then numbers = from(view.number) end
  local later = table.remove(numbers, math.min(#numbers, MESSAGES_PER_PAGE) + 1)
  return numbers, start ~= numbers[1] and start or nil, later
end

---It is made a message at a time, as the client reads.
function pages.thread(view)
  local numbers, start, later = thread_page(view)
  local items = summary.outline(summary.all(view, numbers))
  if not items[1] then return nil end
  local values, index = { items = items, start = start, later = later }, -1
  values.home, values.at = home(view), home(view) .. view.number
  local status, headers = reply.html ""
  ---@async
  return status,
    headers,
    function()
      index = index + 1
      if index == 0 then
        return opening(view, items[1].subject, values.at .. "/thread.atom") .. views.thread(values)
      end
      if items[index] then return render_message(view, items[index], items[1].subject) end
      return index == #items + 1 and views.thread_end(values) .. views.CLOSING or nil
    end
end

return pages
