--- The archive's markup.
local prose = require "tidewheel.news.archive.prose"
local template = require "tidewheel.http.apps.template"
local url = require "tidewheel.http.message.url"

local MAX_DATE = 60 -- bytes that are shown of one that cannot be read

local helpers = { escape = url.escape, prose = prose }

---@param time? integer|false
function helpers.day(time) return time and os.date("!%Y-%m-%d", time) end

---@param time? integer|false
function helpers.minute(time) return time and os.date("!%Y-%m-%d %H:%M UTC", time) end

function helpers.count(number, noun)
  local thousands = ""
  while number >= 1000 do
    number, thousands = number // 1000, (",%03d"):format(number % 1000) .. thousands
  end
  return number .. thousands .. " " .. noun .. (number == 1 and thousands == "" and "" or "s")
end

---When a message was sent, by its sender's clock; or what its Date says, if that is no date.
---@param item tw.archive.Summary
function helpers.sent(item)
  local time, zone = item.time, item.zone or 0
  if not time then return item.written ~= "" and item.written:sub(1, MAX_DATE) or "Undated" end
  if zone == 0 then return helpers.minute(time) end
  local minutes = math.abs(zone) // 60
  local offset = ("%s%02d%02d"):format(zone < 0 and "-" or "+", minutes // 60, minutes % 60)
  return os.date("!%Y-%m-%d %H:%M ", time + zone) .. offset
end

---@param month integer # counted from January of the year 0
function helpers.month(month) return helpers.MONTHS[month % 12 + 1] .. " " .. month // 12 end

---@param month integer
function helpers.month_link(month) return ("?month=%d-%02d"):format(month // 12, month % 12 + 1) end

-- stylua: ignore
helpers.MONTHS = {
  "January", "February", "March", "April", "May", "June",
  "July", "August", "September", "October", "November", "December",
}

---@type table<string, any>
local views = { CLOSING = "</main>\n</body>\n</html>\n", helpers = helpers }

local WITH_HELPERS = { __index = helpers }

local function define(name, source)
  local render = template(source, "archive " .. name)
  views[name] = function(values) return render(setmetatable(values, WITH_HELPERS)) end
end

local SOURCES = {}

SOURCES.opening = [[
<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title><%= title and title .. " · " %><%= site.title %></title>
<link rel="stylesheet" href="<%= top %>~style.css?<%= style_version %>">
<% if feed then %>
<link rel="alternate" type="application/atom+xml" href="<%= feed %>">
<% end %>
</head>
<body>
<header><nav><a class="home" href="<%= top %>"><%= site.title %></a>
<% if group then %>
<span>/</span> <a href="<%= top .. group.name %>/"><%= group.name %></a>
<% end %>
</nav><nav>
<% for _, link in ipairs(site.links or {}) do %>
<a href="<%= link.href %>"><%= link.text %></a>
<% end %>
</nav>
<% if has_search then %>
<form role="search" action="<%= top .. (group and group.name or "all") %>/">
<input type="search" name="q" value="<%= query %>" aria-label="Search"
  placeholder="Search <%= group and "this group" or "all groups" %>"><button>Search</button></form>
<% end %>
</header>
<main>
]]

SOURCES.missing = [[
<h1>Not found</h1>
<p class="lead">There is no such page. See <a href="<%= top %>">the list of groups</a>.</p>
]]

SOURCES.front = [[
<h1>Groups</h1>
<% if site.about or not groups[1] then %>
<p class="lead"><%= site.about or "There are none yet." %></p>
<% end %>
<ul class="rows">
<% for _, group in ipairs(groups) do %>
<li><div><a href="./<%= group.name %>/"><%= group.name %></a>
<small><%= group.description %></small></div>
<small><%= count(group.count, "message") %></small></li>
<% end %>
</ul>
<% if more then %>
<nav><a rel="next" href="?after=<%= escape(more) %>">More groups</a></nav>
<% end %>
]]

SOURCES.group = [[
<h1><%= group.name %></h1>
<p class="lead"><%= group.description %></p>
<nav><span><%= count(group.count, "message") %></span>
<% if has_months then %>
<a href="?month=">By month</a>
<% end %>
<a href="feed.atom">Atom feed</a> <a href="all.mbox.gz">Download mbox</a>
<% if newsreader then %>
<span>Newsreader: <a href="<%= newsreader %>"><%= newsreader %></a></span>
<% end %>
</nav>
<%- threads %>]]

SOURCES.threads = [[
<ul class="rows">
<% for _, row in ipairs(rows) do %>
<li><div><a href="<%= row.first.number %>/thread" dir="auto"><%= row.first.subject %></a>
<small><bdi><%= row.first.name %></bdi>
<% if row.size > 1 then %>
· <%= count(row.size, "message") %>, the last from <bdi><%= row.last.name %></bdi>
<% end %>
</small></div>
<small><%= day(row.last.time) %></small></li>
<% end %>
</ul>
<% if newer or older then %>
<nav class="pages">
<% if newer then %>
<a href="./">Newest</a> <a rel="prev" href="?before=<%= newer %>">← Newer threads</a>
<% end; if older then %>
<a rel="next" href="?before=<%= older %>">Older threads →</a>
<% end %>
</nav>
<% end %>
]]

SOURCES.months = [[
<h1><%= group.name %> by month</h1>
<% if not years[1] then %>
<p class="lead">There are no dated messages yet.</p>
<% end; for _, year in ipairs(years) do %>
<nav class="year" aria-label="<%= year.number %>"><b><%= year.number %></b>
<% for index, name in ipairs(MONTHS) do; local month = year.number * 12 + index - 1 %>
<% if year.has[month] then %>
<a href="<%= month_link(month) %>"><%= name:sub(1, 3) %></a>
<% else %>
<span><%= name:sub(1, 3) %></span>
<% end end %>
</nav>
<% end %>
]]

SOURCES.month = [[
<h1><%= month(shown) %></h1>
<nav><a href="?month=">All months</a>
<% if newer then %>
<a href="<%= month_link(newer) %>">← Newer: <%= month(newer) %></a>
<% end; if older then %>
<a href="<%= month_link(older) %>">Older: <%= month(older) %> →</a>
<% end %>
</nav>
<% if not items[1] then %>
<p class="lead">No message has a date in this month.</p>
<% end %>
<ul class="rows">
<% for _, item in ipairs(items) do %>
<li><div><a href="<%= item.number %>/thread#m<%= item.number %>" dir="auto"><%= item.subject %></a>
<small><bdi><%= item.name %></bdi></small></div>
<small><%= day(item.time) %></small></li>
<% end %>
</ul>
<nav class="pages">
<% if is_continued then %>
<a href="<%= month_link(shown) %>">← The end of this month</a>
<% end; if before then %>
<a rel="next" href="<%= month_link(shown) %>&amp;before=<%= before %>">Earlier in this month →</a>
<% end %>
</nav>
]]

SOURCES.thread_end = [[
<% if earlier or later then %>
<nav class="pages">
<% if earlier then %>
<a href="<%= home .. head.number %>/thread">Start of the thread</a>
<a rel="prev" href="<%= home .. earlier %>/thread">← Earlier messages</a>
<% end; if later then %>
<a rel="next" href="<%= home .. later %>/thread">Later messages →</a>
<% end %>
</nav>
<% end %>
]]

SOURCES.thread = [[
<h1 dir="auto"><%= head.subject %></h1>
<nav><span><%= #nodes < total and first .. " to " .. first + #nodes - 1 .. " of " %>
<%= count(total, "message") %><%= is_part and " in this part of the thread" %></span>
<a href="<%= at %>/thread.atom">Atom feed</a> <a href="<%= at %>/thread.mbox.gz">Download mbox</a>
</nav>
<% if lines[2] then %>
<div class="outline" tabindex="0">
<% for _, line in ipairs(lines) do; local node = line.node %>
<%- line.closes < 0 and "<ol>" or ("</li></ol>"):rep(line.closes) .. "</li>" %><li><div><span>
<% if line.skipped then %>
<small>⋮ <%= count(line.skipped, "level") %> down:</small>
<% end %>
<a href="<%= line.is_elsewhere and home .. node.number .. "/thread" %>#m<%= node.number %>"><bdi
><%= line.subject or node.name %></bdi></a>
<% if line.subject then %>
<bdi><%= node.name %></bdi>
<% end; if line.is_elsewhere then %>
<small>(on an earlier page)</small>
<% end %>
</span><small><%= day(node.time) %></small></div>
<% end %>
<%- ("</li></ol>"):rep(open_lists) %></div>
<% end %>
]] .. SOURCES.thread_end:gsub(' rel="%a+"', "")

SOURCES.single = [[
<h1 dir="auto"><%= item.subject %></h1>
<nav><a href="<%= home .. item.number %>/thread#m<%= item.number %>">In its thread</a>
<% if previous then %>
<a rel="prev" href="<%= home .. previous %>">← Previous in thread</a>
<% end; if following then %>
<a rel="next" href="<%= home .. following %>">Next in thread →</a>
<% end %>
</nav>
<%- message %>
<section id="reply"><h2>Reply</h2>
<p><a href="<%= reply.mailto %>">Reply to all in your mail program</a>, in plain text.</p>
<p>Or write your answer in <code>reply.txt</code>, after this first line and a blank one:</p>
<pre class="command" tabindex="0">Subject: <%= reply.subject %></pre>
<p>Then send it with git:</p>
<pre class="command" tabindex="0"><%= reply.command %></pre>
<% if newsreader then %>
<p>In a newsreader, this is article <%= item.number %> of
<a href="<%= newsreader %>"><%= newsreader %></a>.</p>
<% end %>
</section>
]]

local FIELDS = [[
<% if fields then %>
<dl>
<% for _, field in ipairs(fields) do %>
<dt><%= field[1] %></dt><dd><%= field[2] %></dd>
<% end %>
</dl>
<% end %>
]]

SOURCES.message = [[
<article id="m<%= item.number %>">
<header><span><b dir="auto"><%= item.name %></b>
<% if parent then %>
<small>in reply to <a href="<%= parent.href %>"><bdi><%= parent.name %></bdi></a></small>
<% end %>
</span><small><%= sent(item) %></small></header>
<% if heading then %>
<h2 dir="auto"><%= heading %></h2>
<% end %>
]] .. FIELDS .. [[
<%- parts %>
<footer><a rel="bookmark" href="<%= at %>">Permanent link</a>
<a href="<%= at %>#reply">Reply</a>
<a href="<%= at %>/raw">Source</a></footer>
</article>
]]

SOURCES.parts = [[
<% for index, part in ipairs(found.parts) do; local fields = part.fields; if part.offered then %>
<p class="part"><a href="<%= at %>/part/<%= index %>"><bdi><%= part.name %></bdi></a>
<small><%= part.type %>, <%= count(part.size, "byte") %></small></p>
<% end %>
]] .. FIELDS .. [[
<%- part.text and prose(part.text) %>
<% end; if found.cut then %>
<p class="part">Some of this message is only in its <a href="<%= at %>/raw">source</a>.</p>
<% end %>
]]

SOURCES.feed = [[
<?xml version="1.0" encoding="utf-8"?>
<feed xmlns="http://www.w3.org/2005/Atom">
<id><%= id %></id>
<title><%= title %></title>
<updated><%= updated %></updated>
<link rel="self" href="<%= self %>"/>
<link href="<%= page %>"/>
]]

SOURCES.content = [[
<% for _, part in ipairs(found.parts) do; if part.text then %>
<%- prose(part.text) %>
<% end end %>
]]

SOURCES.entry = [[
<entry>
<id><%= id %></id>
<title><%= item.subject %></title>
<author><name><%= item.name %></name></author>
<updated><%= updated %></updated>
<link href="<%= page %>"/>
<content type="xhtml"><div xmlns="http://www.w3.org/1999/xhtml">
<%- content %></div></content>
</entry>
]]

for name, source in pairs(SOURCES) do
  define(name, source)
end

return views
