--- The archive's markup.
local schema = require "tidewheel.schema"
local template = require "tidewheel.http.apps.template"
local url = require "tidewheel.http.message.url"

local MAX_INDENT = 12

local helpers = { escape = url.escape }

---@param time? integer
function helpers.day(time) return time and os.date("!%Y-%m-%d", time) end

---@param time? integer
function helpers.minute(time) return time and os.date("!%Y-%m-%d %H:%M UTC", time) end

function helpers.count(number, noun)
  local digits = tostring(number):reverse():gsub("%d%d%d", "%0,")
  return digits:gsub(",$", ""):reverse() .. " " .. noun .. (number == 1 and "" or "s")
end

function helpers.indent(depth) return ("\u{2003}"):rep(math.min(depth, MAX_INDENT)) end

---Whether a reply has a subject of its own, rather than the thread's behind "Re:" and a list's tag.
function helpers.strays(subject, topic)
  local function bare(text)
    return (text:lower():gsub("%f[%a]re:", ""):gsub("%[[^][]*%]", ""):gsub("%s", ""))
  end
  return bare(subject) ~= bare(topic)
end

---@type table<string, any>
local views = { CLOSING = "</main>\n</body>\n</html>\n" }

local function define(name, source)
  local render = template(source, "archive " .. name)
  views[name] = function(values) return render(schema.merge(helpers, values)) end
end

local SOURCES = {}

SOURCES.opening = [[
<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title><%= title and title .. " · " %><%= site.title %></title>
<link rel="stylesheet" href="<%= top %>~style.css">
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
</nav></header>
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
<a href="feed.atom">Atom feed</a> <a href="all.mbox.gz">Download mbox</a></nav>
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
<nav>
<% if newer then %>
<a href="./">Newest threads</a>
<% end; if older then %>
<a rel="next" href="?before=<%= older %>">Older threads</a>
<% end %>
</nav>
]]

SOURCES.thread = [[
<h1 dir="auto"><%= items[1].subject %></h1>
<nav><span><%= count(#items, "message") %><%= (start or later) and " on this page" %></span>
<a href="<%= at %>/thread.atom">Atom feed</a> <a href="<%= at %>/thread.mbox.gz">Download mbox</a>
<% if start then %>
<a href="<%= home .. start %>/thread">Start of the thread</a>
<% end %>
</nav>
<% if items[2] then %>
<ol class="outline">
<% for _, item in ipairs(items) do %>
<li><span><%= indent(item.depth) %><a
  href="#m<%= item.number %>"><bdi><%= item.name %></bdi></a></span>
<small><%= minute(item.time) %></small></li>
<% end %>
</ol>
<% end %>
]]

SOURCES.thread_end = [[
<% if later then %>
<nav><a rel="next" href="<%= home .. later %>/thread">Later messages</a></nav>
<% end %>
]]

SOURCES.single = [[
<h1 dir="auto"><%= item.subject %></h1>
<nav><a href="<%= home .. item.number %>/thread#m<%= item.number %>">In its thread</a>
<% if previous then %>
<a rel="prev" href="<%= home .. previous %>">Previous</a>
<% end; if following then %>
<a rel="next" href="<%= home .. following %>">Next</a>
<% end %>
</nav>
<%- message %>]]

SOURCES.message = [[
<article id="m<%= item.number %>">
<header><b dir="auto"><%= item.name %></b>
<small><a href="<%= at %>"><%= minute(item.time) or "Undated" %></a> ·
<a href="<%= at %>/raw">Source</a></small></header>
<% if heading and strays(item.subject, heading) then %>
<h2 dir="auto"><%= item.subject %></h2>
<% end; if head[1] then %>
<dl>
<% for _, field in ipairs(head) do %>
<dt><%= field[1] %></dt><dd><%= field[2] %></dd>
<% end %>
</dl>
<% end; for index, part in ipairs(found.parts) do; if part.offered then %>
<p class="part"><a href="<%= at %>/part/<%= index %>"><bdi><%= part.name %></bdi></a>
<small><%= part.type %>, <%= count(#part.content, "byte") %></small></p>
<% end; if part.text then %>
<pre dir="auto"><%- prose(part.text) %></pre>
<% end end; if found.cut then %>
<p class="part">Some of this message is only in its <a href="<%= at %>/raw">source</a>.</p>
<% end %>
</article>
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

SOURCES.entry = [[
<entry>
<id><%= id %></id>
<title><%= item.subject %></title>
<author><name><%= item.name %></name></author>
<updated><%= updated %></updated>
<link href="<%= page %>"/>
<content type="xhtml"><div xmlns="http://www.w3.org/1999/xhtml">
<% for _, part in ipairs(found.parts) do; if part.text then %>
<pre><%- prose(part.text) %></pre>
<% end end %>
</div></content>
</entry>
]]

for name, source in pairs(SOURCES) do
  define(name, source)
end

return views
