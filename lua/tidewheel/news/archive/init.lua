--- `http.archive`: an app that shows a news store as pages, feeds and mbox files.
local Article = require "tidewheel.news.mail.article"
local downloads = require "tidewheel.news.archive.downloads"
local feeds = require "tidewheel.news.archive.feeds"
local pages = require "tidewheel.news.archive.pages"
local paths = require "tidewheel.http.server.paths"
local reply = require "tidewheel.http.server.reply"
local rules = require "tidewheel.http.apps.rules"
local schema = require "tidewheel.schema"
local screen = require "tidewheel.news.screen"
local served = require "tidewheel.news.served"
local url = require "tidewheel.http.message.url"
local wildmat = require "tidewheel.core.wildmat"

local POLICY = "default-src 'none'; style-src 'self'; base-uri 'none'; form-action 'none'; "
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

---@alias tw.archive.Page async fun(view: tw.archive.View, ...: string): integer?, tw.Headers?, any

local function to_id(view, message_id)
  message_id = message_id:find "^<.*>$" and message_id or "<" .. message_id .. ">"
  for _, place in ipairs(view.store:find(message_id) or {}) do
    if view.shows(place.group) then
      return url.redirect(("%s%s/%d"):format(view.top, place.group, place.number), 302)
    end
  end
end

-- No group's name has a "~".
local AT_TOP = {
  { "^$", pages.front },
  { "^~style%.css$", pages.style },
  { "^~id/(.+)$", to_id },
}
local IN_GROUP = {
  { "^$", function(view) return url.add_slash(view.req) end },
  { "^/$", pages.group },
  { "^/feed%.atom$", feeds.group },
  { "^/all%.mbox%.gz$", downloads.group },
}
local OF_ARTICLE = {
  { "^$", pages.message },
  { "^/thread$", pages.thread },
  { "^/thread%.atom$", feeds.thread },
  { "^/thread%.mbox%.gz$", downloads.thread },
  { "^/raw$", downloads.raw },
  { "^/part/(%d+)$", downloads.part },
}

---@async
local function first_match(routes, view, path)
  for _, route in ipairs(routes) do
    local capture = path:match(route[1])
    if capture then return route[2](view, capture) end
  end
end

---Every way to a group's articles leads through here. A hidden group is one that does not exist.
---@async
---@param view tw.archive.View
local function route(view, path)
  local name, rest = path:match "^([^/]*)(.*)"
  if not Article.is_group_name(name) then return first_match(AT_TOP, view, path) end
  local group = view.shows(name) and view.store:group(name)
  if not group then return nil end
  view.group = group

  local digits, tail = rest:match "^/([1-9]%d*)(.*)"
  if not digits then return first_match(IN_GROUP, view, rest) end
  local number = math.tointeger(tonumber(digits))
  if not number or not view.store:article(name, number, "stat") then return nil end
  view.number = number
  return first_match(OF_ARTICLE, view, tail)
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

  ---@async
  ---@param req tw.Request
  return function(req)
    if req.method ~= "GET" and req.method ~= "HEAD" then
      return reply.only(req.method, "GET, HEAD, OPTIONS")
    end
    local path = req.rest or paths.verbatim(req):sub(2)
    local is_public = served.public_groups(store)
    local function shows(group)
      return (not options.groups or wildmat.match(options.groups, group)) and is_public(group)
    end
    local view = { req = req, store = screen(store, shows), options = options, shows = shows }
    view.top = way_up(req, path)
    return complete(view, route(view, path))
  end
end
