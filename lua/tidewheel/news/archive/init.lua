--- `http.archive`: an app that shows a news store as pages, feeds and mbox files.
local Article = require "tidewheel.news.mail.article"
local addresses = require "tidewheel.news.archive.addresses"
local downloads = require "tidewheel.news.archive.downloads"
local feeds = require "tidewheel.news.archive.feeds"
local pages = require "tidewheel.news.archive.pages"
local paths = require "tidewheel.http.server.paths"
local reply = require "tidewheel.http.server.reply"
local rules = require "tidewheel.http.apps.rules"
local schema = require "tidewheel.schema"
local screen = require "tidewheel.news.screen"
local search = require "tidewheel.news.archive.search"
local served = require "tidewheel.news.served"
local url = require "tidewheel.http.message.url"
local wildmat = require "tidewheel.core.wildmat"

local POLICY = "default-src 'none'; style-src 'self'; base-uri 'none'; form-action 'self'; "
  .. "frame-ancestors 'none'"

---What a page is asked for.
---@class tw.archive.View
---@field req tw.Request
---@field store tw.news.Store
---@field options table
---@field shows fun(group: string): boolean
---@field top string # the way from here to the front page, as a relative URL
---@field group tw.news.Group
---@field number integer
---@field known? table<string, tw.news.Group|false> # the groups that have been looked up
---@field complete_index fun()

---@alias tw.archive.Page async fun(view: tw.archive.View, ...: string): integer?, tw.Headers?, any

---@async
local function to_id(view, message_id)
  local place = addresses.place_of(view, message_id)
  if place then
    return url.redirect(("%s%s/%d"):format(view.top, place.group, place.number), 302)
  end
end

local function add_slash(view) return url.add_slash(view.req) end

---@async
local function front(view)
  if search.is_asked(view.req) then return search.results(view) end
  return (view.group and pages.group or pages.front)(view)
end

local function description(view)
  return 200, { ["content-type"] = "text/plain; charset=utf-8" }, view.group.description .. "\n"
end

-- No group's name has a "~".
local AT_TOP = {
  { "^$", front },
  { "^~style%.css$", pages.style },
  { "^~id/(.+)$", to_id },
}
local IN_GROUP = {
  { "^$", add_slash },
  { "^/$", front },
  { "^/index%.html$", front },
  { "^/new%.html$", front },
  { "^/new%.atom$", feeds.group },
  { "^/atom%.xml$", feeds.group },
  { "^/description$", description },
  { "^/feed%.atom$", feeds.group },
  { "^/all%.mbox%.gz$", downloads.group },
}
local IN_ALL = {
  { "^$", add_slash },
  { "^/$", search.results },
  { "^/new%.atom$", function(view) return search.feed(view, "") end },
}
local OF_ARTICLE = {
  { "^$", pages.message },
  { "^/thread$", pages.thread },
  { "^/thread%.atom$", feeds.thread },
  { "^/thread%.mbox%.gz$", downloads.thread },
  { "^/raw$", downloads.raw },
  { "^/part/(%d+)$", downloads.part },
}

---@return tw.archive.Page? page, string? capture
local function first_match(routes, path)
  for _, route in ipairs(routes) do
    local capture = path:match(route[1])
    if capture then return route[2], capture end
  end
end

---A Message-ID may begin with digits too, so a number must be followed by one of its own pages.
---@async
---@return tw.archive.Page? page, string? capture
local function in_group(view, rest)
  local digits, tail = rest:match "^/([1-9]%d*)(.*)"
  if not digits then return first_match(IN_GROUP, rest) end
  local page, capture = first_match(OF_ARTICLE, tail)
  local number = page and math.tointeger(tonumber(digits))
  if not number or not view.store:article(view.group.name, number, "stat") then return nil end
  view.number = number
  return page, capture
end

---Every way to a group's articles leads through `shows`. A hidden group is one that does not exist.
---@async
---@param view tw.archive.View
local function route(view, path)
  local inbox, rest = path:match "^([^/]*)(.*)"
  local name = (view.options.inboxes or {})[inbox] or inbox
  local group = Article.is_group_name(name) and view.shows(name) and view.store:group(name)
  if group then view.group = group end
  local page, capture
  if view.group then
    page, capture = in_group(view, rest)
  else
    page, capture =
      first_match(inbox == "all" and IN_ALL or AT_TOP, inbox == "all" and rest or path)
  end
  if page then return page(view, capture or "") end
  if view.group or inbox == "all" or inbox == "r" then
    return addresses.by_id(view, inbox, rest:sub(2))
  end
  return addresses.by_id(view, nil, path)
end

---@async
local function complete(view, status, headers, body)
  if not status then return complete(view, pages.missing(view)) end
  headers["content-security-policy"] = headers["content-security-policy"] or POLICY
  headers["x-content-type-options"], headers["referrer-policy"] = "nosniff", "same-origin"
  return status, headers, body
end

---Links are relative, so that they hold under a route or behind a proxy. A browser does not count
---an encoded slash, so the levels are those of the path as it was sent.
local function way_up(req, path)
  local function slashes(text) return select(2, text:gsub("/", "")) end
  local levels = slashes(path) - slashes(paths.verbatim(req)) + slashes((url.split(req)))
  return levels > 0 and ("../"):rep(levels) or "./"
end

---@param source string|tw.news.Store
---@param options? table
---@return tw.App
return function(source, options)
  options = schema.check(rules.ARCHIVE, options or {}, "archive")
  if options.groups and not wildmat.is_valid(options.groups) then
    error('archive.groups must be a wildmat, such as "lists.*,!lists.old"', 0)
  end
  local store = served.open(source)

  local has_begun = false
  local function complete_index()
    has_begun = true
    if store.complete_index then store:complete_index() end
  end

  ---@async
  ---@param req tw.Request
  return function(req)
    -- public-inbox gives the mbox of a search only for a POST, so b4 and lei send one.
    local is_download = req.method == "POST" and req.query.x == "m"
    if req.method ~= "GET" and req.method ~= "HEAD" and not is_download then
      return reply.only(req.method, "GET, HEAD, OPTIONS")
    end
    local path = req.rest or paths.verbatim(req):sub(2)
    local is_public = served.public_groups(store)
    local function shows(group)
      return (not options.groups or wildmat.match(options.groups, group)) and is_public(group)
    end
    local view = { req = req, store = screen(store, shows), options = options, shows = shows }
    view.top, view.complete_index = way_up(req, path), complete_index
    if not has_begun then complete_index() end -- not sooner, since `check` must change nothing
    return complete(view, route(view, path))
  end
end
