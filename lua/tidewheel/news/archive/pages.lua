--- The archive's pages. Each reads a bounded number of articles, however large the group.
local conditions = require "tidewheel.http.message.conditions"
local core = require "tidewheel.core"
local crypto = require "tidewheel.crypto"
local gathered = require "tidewheel.news.archive.gathered"
local message = require "tidewheel.news.archive.message"
local months = require "tidewheel.news.archive.months"
local newsreaders = require "tidewheel.news.newsreaders"
local outline = require "tidewheel.news.archive.outline"
local recall = require "tidewheel.news.archive.recall"
local reply = require "tidewheel.http.server.reply"
local replying = require "tidewheel.news.archive.replying"
local style = require "tidewheel.news.archive.style"
local summary = require "tidewheel.news.archive.summary"
local tree = require "tidewheel.news.archive.tree"
local version = require "tidewheel.news.archive.version"
local views = require "tidewheel.news.archive.views"

local GROUPS_PER_PAGE, THREADS_PER_PAGE, MESSAGES_PER_PAGE = 200, 50, 100
local STYLE_VERSION = crypto.sha256_hex(style):sub(1, 16) -- in its address, so that none is stale
local STYLE_TAG = '"' .. STYLE_VERSION .. '"'

local pages = {}

local function opening(view, title, feed)
  return views.opening {
    top = view.top,
    style_version = STYLE_VERSION,
    site = view.options,
    group = view.group,
    title = title,
    feed = feed,
    has_search = view.store.search ~= nil,
    query = view.req.query.q,
  }
end

---The way to the group. A message has several addresses, so no link is relative to one of them.
local function home(view) return view.top .. view.group.name .. "/" end

---Where a newsreader finds the group, if that is known (RFC 5538).
local function newsreader(view)
  local server = view.options.newsreader or newsreaders.address(view.store, view.req:header "host")
  return server and server:gsub("/$", "") .. "/" .. view.group.name
end

---@return any
local function number_in(view, key, default)
  local digits = view.req.query[key]
  if not digits then return default end
  return digits:find "^%d+$" and math.tointeger(tonumber(digits))
    or reply.fail(400, key .. " must be a number")
end

---A whole page, around `content`.
---@param title? string
---@param feed? string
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

---@async
local function thread_rows(view, threads)
  local numbers, rows = {}, {}
  for _, thread in ipairs(threads) do
    numbers[#numbers + 1] = thread.first
    numbers[#numbers + 1] = thread.size > 1 and thread.last or nil
  end
  local items = summary.by_number(view, numbers)
  for _, thread in ipairs(threads) do
    local first = items[thread.first] ---@type tw.archive.Summary?
    if first and thread.size > 1 and first.references ~= "" then
      first = tree.head(view, thread.first)
    end
    rows[#rows + 1] = first
      and { first = first, last = items[thread.last] or first, size = thread.size }
  end
  return rows
end

---@async
local function thread_list(view, before)
  local group = view.group
  local threads = view.store:threads(group.name, before, THREADS_PER_PAGE + 1)
  local more = table.remove(threads, math.min(#threads, THREADS_PER_PAGE) + 1)
  local newest = before <= group.high and view.store:newer(group.name, before, THREADS_PER_PAGE)
  return views.threads {
    rows = thread_rows(view, threads),
    older = more and more.last + 1,
    newer = newest and newest + 1,
  }
end

---@async
local function months_page(view)
  local content = views.months { group = view.group, years = months.years(view) }
  return pages.whole(view, view.group.name .. " by month", nil, content)
end

---@async
local function month_page(view, name)
  local month = months.parse(name)
  if not month then return reply.fail(400, "month must be a month, such as 2024-03") end
  local listing = months.listing(view, month, number_in(view, "before"), MESSAGES_PER_PAGE)
  return pages.whole(view, views.helpers.month(month), nil, views.month(listing))
end

---@async
function pages.group(view)
  local group, month = view.group, view.store.search and view.req.query.month
  if month == "" then return months_page(view) end
  if month then return month_page(view, month) end
  local before = math.min(number_in(view, "before", math.maxinteger), group.high + 1)
  local content = views.group {
    group = group,
    threads = recall(view, "threads " .. before .. " " .. version.of(group), thread_list, before),
    has_months = view.store.search ~= nil,
    newsreader = newsreader(view),
  }
  return pages.whole(view, group.name, "feed.atom", content)
end

---What a message answers: its parent in the tree, or else whatever of that the archive has.
---@async
---@param node tw.archive.Node
---@return { href: string, name: string }?
local function parent_link(view, node, on_page)
  local parent = node.parent
  if parent then
    local href = on_page[parent] and "#m" .. parent.number or home(view) .. parent.number
    return { href = href, name = parent.name }
  end
  local id = node.references:match "^.*(<[^<>]+>)"
  for _, place in ipairs(id and view.store:find(id) or {}) do
    if view.shows(place.group) then
      return { href = view.top .. place.group .. "/" .. place.number, name = "an earlier message" }
    end
  end
  return nil
end

---@async
function pages.message(view)
  local thread = tree.of(view)
  local found = thread and message.load(view, view.number)
  if not (thread and found) then return nil end
  local nodes, position = thread.nodes, thread.position
  local item, previous, following = nodes[position], nodes[position - 1], nodes[position + 1]
  local content = views.single {
    home = home(view),
    item = item,
    previous = previous and previous.number or thread.earlier,
    following = following and following.number or thread.later,
    reply = replying(item, found),
    newsreader = newsreader(view),
    message = views.message {
      at = home(view) .. item.number,
      item = item,
      parent = parent_link(view, item, {}),
      fields = message.fields(found),
      parts = views.parts { at = home(view) .. item.number, found = found },
    },
  }
  return pages.whole(view, item.subject, nil, content)
end

---The page of a thread that has the article.
---@async
---@param thread tw.archive.Tree
local function thread_page(view, thread)
  local nodes, first = thread.nodes, thread.position - (thread.position - 1) % MESSAGES_PER_PAGE
  local last = math.min(first + MESSAGES_PER_PAGE - 1, #nodes)
  local before, after = nodes[first - MESSAGES_PER_PAGE], nodes[last + 1]
  local page = {
    home = home(view),
    at = home(view) .. view.number,
    head = thread.earlier and tree.head(view, view.number) or nodes[1],
    nodes = table.move(nodes, first, last, 1, {}),
    first = first,
    total = #nodes,
    is_part = thread.earlier or thread.later,
    earlier = before and before.number or thread.earlier,
    later = after and after.number or thread.later,
  }
  page.lines, page.open_lists = outline(page.nodes, page.head)
  return page
end

---@async
local function parts_of(view, number)
  local found = message.load(view, number)
  return found and views.parts { at = home(view) .. number, found = found }
end

---A long one is made a few messages at a time, as the client reads.
---@async
function pages.thread(view)
  local thread = tree.of(view)
  if not thread then return nil end
  local page, on_page = thread_page(view, thread), {}
  for _, line in ipairs(page.lines) do
    on_page[line.node] = not line.is_elsewhere and line
  end
  local index = -1
  ---@async
  local function next_piece()
    index = index + 1
    local node = page.nodes[index]
    if index == 0 then
      return opening(view, page.head.subject, page.at .. "/thread.atom") .. views.thread(page)
    elseif not node then
      return index == #page.nodes + 1 and views.thread_end(page) .. views.CLOSING or nil
    end
    local parts =
      recall(view, "parts " .. page.home .. node.number .. node.id, parts_of, node.number)
    if not parts then return "" end
    return views.message {
      at = page.home .. node.number,
      item = node,
      parent = parent_link(view, node, on_page),
      heading = on_page[node].subject,
      parts = parts,
    }
  end
  local status, headers = reply.html ""
  return status, headers, gathered(next_piece)
end

return pages
