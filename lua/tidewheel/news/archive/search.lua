--- Search in one group or all: as a page, as a feed (`x=A`) and as a gzipped mbox (`x=m`).
local addresses = require "tidewheel.news.archive.addresses"
local feeds = require "tidewheel.news.archive.feeds"
local mailboxes = require "tidewheel.news.archive.mailboxes"
local pages = require "tidewheel.news.archive.pages"
local reply = require "tidewheel.http.server.reply"
local summary = require "tidewheel.news.archive.summary"
local template = require "tidewheel.http.apps.template"
local url = require "tidewheel.http.message.url"
local wire = require "tidewheel.core.http"

local HITS_PER_PAGE, HITS_PER_STEP = 25, 200
local STATUSES = { bad_query = 400, timeout = 422 }
local UNFINISHED = "The search index is still being built, so older messages may be missing."

local search = {}

local RESULTS = template(
  [[
<h1>Search<%= group and " in " .. group %></h1>
<% if problem then %>
<p class="lead">This search cannot be made: <%= problem %>.</p>
<% elseif not rows[1] then %>
<p class="lead">Nothing matches <bdi><%= query %></bdi>.</p>
<% end; if notice then %>
<p class="lead"><%= notice %></p>
<% end %>
<nav>
<% if rows[1] then %>
<a href="<%= address %>&amp;x=A">Atom feed</a> <a href="<%= address %>&amp;x=m">Download mbox</a>
<a href="<%= address %>&amp;x=m&amp;t=1">With whole threads</a>
<% end; if group then %>
<a href="<%= top .. "all/" .. address %>">Search all groups</a>
<% end %>
</nav>
<ul class="rows">
<% for _, row in ipairs(rows) do %>
<li><div><a href="<%= row.at %>" dir="auto"><%= row.item.subject %></a>
<small><bdi><%= row.item.name %></bdi><%= not group and " · " .. row.group %></small>
<p class="excerpt" dir="auto"><% for index, piece in ipairs(row.excerpt) do
if index % 2 == 0 then %><mark><%= piece %></mark><% else %><%= piece %><% end end %></p></div>
<small><%= row.day %></small></li>
<% end %>
</ul>
<nav>
<% if is_later_page then %>
<a href="<%= address %>">Newest results</a>
<% end; if older then %>
<a rel="next" href="<%= address %>&amp;before=<%= older %>">Older results</a>
<% end %>
</nav>
<p><small>Words, "phrases", AND, OR, NOT and brackets. Prefixes: s: subject, f: from, t: to, c: cc,
b: body, m: Message-ID, dfn: file in a diff, d:2024-03-01..2024-03-31 or d:2.weeks.ago..</small></p>
]],
  "archive search"
)

---@async
---@param view tw.archive.View
---@param asked table # a search, without its groups
---@return tw.news.Found? found, string? problem, string? code
local function find(view, asked)
  if not view.store.search then reply.fail(501, "This archive has no search") end
  asked.groups = view.group and { view.group.name }
  local found, problem, code = view.store:search(asked)
  if found and found.is_partial then view.complete_index() end
  return found, problem, code
end

---@async
---@return any found
local function find_or_fail(view, asked)
  local found, problem, code = find(view, asked)
  return found or reply.fail(STATUSES[code], "This search cannot be made: " .. problem)
end

local function place_of(view, hit)
  for _, place in ipairs(hit.places) do
    if not view.group or place.group == view.group.name then return place end
  end
end

---Two lists' copies of one message count once. They have one date, so they come close together.
---@return table[] # each hit, with the view of its `article`
local function distinct(view, hits)
  local list, ids = {}, {}
  for _, hit in ipairs(hits) do
    hit.article = not ids[hit.message_id] and mailboxes.view_of(view, place_of(view, hit))
    list[#list + 1], ids[hit.message_id] = hit.article and hit or nil, true
  end
  return list
end

---@async
local function rows_of(view, hits)
  local rows = {}
  for _, hit in ipairs(distinct(view, hits)) do
    local group, item = hit.article.group.name, summary.of(hit.article, hit.article.number)
    rows[#rows + 1] = item
      and {
        item = item,
        group = group,
        at = view.top .. group .. "/" .. item.number,
        day = hit.time > 0 and os.date("!%Y-%m-%d", hit.time),
        excerpt = hit.excerpt,
      }
  end
  return rows
end

---A query that is just a known Message-ID, or an address that ends in one, leads to that message.
---@async
local function pasted(view, query)
  local text = query:match "^%s*(%S+)%s*$" or ""
  local in_address = text:gsub("%%40", "@"):match "^https?://.*/([^/]*@[^/#]*)"
  local id = text:match "^id:(.+)" or text
  local place = text:find "[@<]" and addresses.place_of(view, id)
    or in_address and addresses.place_of(view, wire.unescape(in_address) or in_address)
  return place and ("%s%s/%d"):format(view.top, place.group, place.number)
end

---@async
local function as_page(view, query)
  local target = pasted(view, query)
  if target then return url.redirect(target, 302) end
  local digits = view.req.query.before
  local before = digits
    and (
      digits:find "^%d+$" and math.tointeger(tonumber(digits))
      or reply.fail(400, "before must be a number")
    )
  local found, problem, code =
    find(view, { query = query, before = before, limit = HITS_PER_PAGE + 1, excerpts = true })
  local hits, address = found and found.hits or {}, "?q=" .. url.escape(query)
  local has_more = table.remove(hits, math.min(#hits, HITS_PER_PAGE) + 1)
  local content = RESULTS {
    top = view.top,
    group = view.group and view.group.name,
    query = query,
    address = address,
    problem = problem,
    notice = found and found.is_partial and UNFINISHED,
    rows = rows_of(view, hits),
    is_later_page = before,
    older = has_more and hits[#hits].key,
  }
  return pages.whole(
    view,
    query ~= "" and query or "Search",
    address .. "&x=A",
    content,
    STATUSES[code]
  )
end

---@async
---@param view tw.archive.View
---@param query string
function search.feed(view, query)
  local articles, address = {}, "./?q=" .. url.escape(query)
  local found = find_or_fail(view, { query = query, limit = feeds.ENTRIES })
  for index, hit in ipairs(distinct(view, found.hits)) do
    articles[index] = hit.article
  end
  local title = (view.group and view.group.name or "all") .. (query ~= "" and ": " .. query or "")
  local about =
    { name = "search " .. title, title = title, self = address .. "&x=A", page = address }
  return feeds.of(view, articles, about)
end

---Iterates over all the hits, of which `found` has the first.
local function each_hit(view, query, found)
  local hits, index = distinct(view, found.hits), 0
  ---@async
  return function()
    while index == #hits and #found.hits == HITS_PER_STEP do
      local before = found.hits[HITS_PER_STEP].key
      found = assert(find(view, { query = query, before = before, limit = HITS_PER_STEP }))
      hits, index = distinct(view, found.hits), 0
    end
    index = math.min(index + 1, #hits + 1)
    return hits[index]
  end
end

---b4 and lei take 404 to mean that nothing matches. They could not tell that a mailbox was
---incomplete, so they get none until the index is whole.
---@async
local function as_mbox(view, query)
  local found = find_or_fail(view, { query = query, limit = HITS_PER_STEP })
  if found.is_partial then return reply.status(503, UNFINISHED, { ["retry-after"] = "60" }) end
  if not found.hits[1] then return reply.status(404, "Nothing matches", {}) end
  local next_hit, in_thread, taken = each_hit(view, query, found), function() end, {}
  local wants_threads = (view.req.query.t or "0") ~= "0"
  ---@async
  return mailboxes.reply(view, "results.mbox.gz", function()
    local number, group = in_thread()
    while not number do
      local hit = next_hit()
      if not hit then return nil end
      local place = place_of(view, hit)
      if not wants_threads then return place.number, place.group end
      in_thread = mailboxes.thread(view, place, taken)
      number, group = in_thread()
    end
    return number, group
  end)
end

---Whether a request at an inbox's address is a search.
---@param req tw.Request
---@return boolean
function search.is_asked(req) return (req.query.q or ""):find "%S" ~= nil or req.method == "POST" end

---@async
---@param view tw.archive.View # without a group, for all of them
function search.results(view)
  local query, form = view.req.query.q or "", view.req.query.x
  if not utf8.len(query) or query:find "\0" then reply.fail(400, "q must be text in UTF-8") end
  query = query:gsub("%c", " ")
  if form == "m" or view.req.method == "POST" then return as_mbox(view, query) end
  if form == "A" then return search.feed(view, query) end
  return as_page(view, query)
end

return search
