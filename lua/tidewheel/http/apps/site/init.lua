--- The options that say what a listener serves, and the app that is made from them.
local access = require "tidewheel.http.server.access"
local kinds = require "tidewheel.http.apps.site.kinds"
local log = require "tidewheel.log"
local paths = require "tidewheel.http.server.paths"
local plan = require "tidewheel.http.apps.site.plan"
local policies = require "tidewheel.http.apps.site.policies"
local prefixes = require "tidewheel.http.apps.site.prefixes"
local reply = require "tidewheel.http.server.reply"
local schema = require "tidewheel.schema"
local url = require "tidewheel.http.message.url"
local wire = require "tidewheel.core.http"

local site = {}

---Without their meanings, so that the reference lists the keys once.
---@param fields tw.Fields
---@return tw.Rule
local function inner(fields)
  local copies = {}
  for name, rule in pairs(fields) do
    copies[name] = schema.derive(rule, {})
    copies[name][1] = nil
  end
  return schema.record { fields = copies }
end

local ROUTE = schema.merge(policies.FIELDS)
for name, kind in pairs(kinds) do
  ROUTE[name] = kind.rule
end

local HOST = schema.merge(ROUTE, {
  routes = schema.map {
    "By [prefix of the path](site.md#routes), what each serves: the same keys",
    of = inner(ROUTE),
    check = prefixes.check,
    mistaken = { "location", "locations", "paths" },
  },
  acme = schema.path "certbot's webroot, from which [its challenges](site.md#redirects) are served",
})

site.SCHEMA = schema.merge(HOST, {
  hosts = schema.map {
    "By [host name](site.md#hosts), what each serves: the same keys",
    of = inner(HOST),
  },
})
site.SCHEMA.access_log = nil -- every listener has that key

---Calls `fn`, and puts `where` in front of its error.
---@return any
local function within(where, fn, ...)
  if where == "" then return fn(...) end
  local ok, result = pcall(fn, ...)
  return ok and result or error(where .. tostring(result), 0)
end

---Tells `http.cookie`, which is not given the request, that the client uses HTTPS.
---@param app tw.App
---@param always boolean # or else a proxy says so for each request
---@return tw.App
local function noting_https(app, always)
  local over_https = require "tidewheel.http.server.over_https"
  ---@async
  return function(req)
    if always or req.scheme == "https" then over_https:set(true) end
    return app(req)
  end
end

---Tells the app what follows its prefix, as a router's `*` does.
---@param source tw.SiteSource
---@param app tw.App
---@return tw.App
local function mounted(source, app)
  local mount, needs_rest = source.mount, source.kind ~= "proxy"
  local needs_slash = kinds[source.kind].is_folder or source.prefix ~= mount
  ---@async
  return function(req)
    local path = not req["tw.escaped"] and req.path
    if not path then path = mount .. wire.unescape(paths.beneath(req, mount)) end
    if needs_slash and path == mount then return url.add_slash(req) end
    if needs_rest then req.rest = path:sub(#mount + 2) end
    return app(req)
  end
end

---@param source tw.SiteSource
---@return tw.App
local function serve(source, options)
  local kind, value = source.kind, source.value
  if kind == "status" then
    return function() return reply.status(value) end
  elseif kind == "redirect" and value == "https" and options.tls then
    error('redirect = "https" would loop on a server with tls: give it to the one on port 80', 0)
  end
  local app = kinds[kind].make(value, source.options, source.mount)
  if kind == "app" and (options.tls or options.forwarded) then
    app = noting_https(app, not options.forwarded)
  end
  return source.mount ~= "" and kind ~= "redirect" and mounted(source, app) or app
end

local function not_found() return reply.status(404) end

local function ambiguous() return reply.status(400, paths.AMBIGUOUS) end

---@param route tw.SiteRoute
---@return tw.App
local function app_of(route, options)
  local source = route.source
  if source then source.app = source.app or within(source.where, serve, source, options) end
  return within(route.where, policies.wrap, route.held, source and source.app or not_found)
end

---@param host tw.SiteHost
---@param route tw.SiteRoute
---@return tw.Place
local function place_of(host, route, options)
  local file = route.held.access_log
  file = file and within(route.where, log.open_access, file, options.access_log_format)
  return access.place(host.name or "", route.prefix, file)
end

---@param host tw.SiteHost
---@return tw.App
local function dispatcher(host, options)
  local routes, apps, places = host.routes, {}, {}
  for _, route in ipairs(routes) do
    apps[route], places[route] = app_of(route, options), place_of(host, route, options)
  end
  local last = routes[#routes]
  local choose = routes[2] and prefixes.chooser(routes)
  local held = { headers = last.held.headers, errors = last.held.errors }
  local refuse = choose and policies.wrap(held, ambiguous)
  ---@async
  return function(req)
    local route = not choose and last or choose(req)
    req["tw.place"] = places[route or last]
    return (apps[route] or refuse)(req)
  end
end

---Raises on a mistake.
---@param options table # checked against `site.SCHEMA`
---@return tw.App
function site.make(options)
  local hosts = plan(options)
  if not options.hosts then
    local is_routed = options.routes or options.acme
    return is_routed and dispatcher(hosts[1], options) or app_of(hosts[1].routes[1], options)
  end
  local by_name = {}
  for _, host in ipairs(hosts) do
    by_name[host.name] = dispatcher(host, options)
  end
  return require "tidewheel.http.apps.hosts"(by_name)
end

return site
