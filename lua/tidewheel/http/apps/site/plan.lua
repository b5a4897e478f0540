--- Works out, from a listener's options, each host's routes and all that holds on them.
local kinds = require "tidewheel.http.apps.site.kinds"
local policies = require "tidewheel.http.apps.site.policies"
local prefixes = require "tidewheel.http.apps.site.prefixes"
local schema = require "tidewheel.schema"

local CHALLENGES = "/.well-known/acme-challenge/" -- RFC 8555 section 8.3
local KIND_NAMES = { "app", "archive", "proxy", "redirect", "root" }

---What serves one route or more.
---@class tw.SiteSource
---@field kind string
---@field value any
---@field options? table
---@field mount string # the stem that it is served under
---@field prefix string # that, as it was written
---@field where string # begins a message about it
---@field app? tw.App # once it has been made

---@class tw.SiteRoute
---@field prefix string
---@field stem string
---@field where string
---@field source? tw.SiteSource # without one, the answer is 404
---@field held table # the policies
---@field is_guarded boolean
---@field is_wary boolean # another server will read the path

---@class tw.SiteHost
---@field name? string # none, if the listener has no hosts
---@field routes tw.SiteRoute[] # the longest first, down to "/"

local function fail(where, text, ...) error(where .. text:format(...), 0) end

---@return tw.SiteSource?
local function source_of(level, prefix, where)
  local source
  for _, kind in ipairs(KIND_NAMES) do
    local value, main = level[kind], kinds[kind].main
    if value and source then
      fail(where, "%s and %s cannot go together: give each a prefix in routes", source.kind, kind)
    elseif value then
      source = { kind = kind, value = value, prefix = prefix, where = where }
      source.mount = prefixes.stem(prefix)
      if main and type(value) == "table" and not getmetatable(value) then
        source.value, source.options = value[main], schema.merge(value)
        source.options[main] = nil
      end
    end
  end
  return source
end

---@param source? tw.SiteSource
---@return tw.SiteRoute
local function new_route(prefix, where, source, held)
  local options = source and source.options or {}
  return {
    prefix = prefix,
    stem = prefixes.stem(prefix),
    where = where,
    source = source,
    held = held,
    is_guarded = policies.guard(held),
    is_wary = source ~= nil and source.kind == "proxy" and options.guard_paths ~= false,
  }
end

---A certificate authority has no password and no fixed address, so no guard holds for it.
local function challenge_route(folder, where, held)
  where = where .. "acme: "
  local source = { kind = "root", value = folder, mount = "", prefix = "/", where = where }
  held = schema.merge(held, { users = false, allow = false, rate = false })
  return new_route(CHALLENGES, where, source, held)
end

local function sorted_keys(map)
  local keys = {}
  for key in pairs(map or {}) do
    keys[#keys + 1] = key
  end
  table.sort(keys)
  return keys
end

local function longest_first(a, b)
  return #a.stem > #b.stem or #a.stem == #b.stem and a.stem < b.stem
end

---@param by_stem table<string, tw.SiteRoute>
local function enclosing(by_stem, stem)
  while not by_stem[stem] do
    stem = stem:match "^(.*)/"
  end
  return by_stem[stem]
end

---@param routes tw.SiteRoute[]
local function check_redirects(routes)
  for _, route in ipairs(routes) do
    local source = route.source
    local to = source and source.kind == "redirect" and source.value
    if to and to:find "^/" and prefixes.matcher(routes)(to).source == source then
      fail(route.where, 'the redirect to "%s" would come back here: give that path a route', to)
    end
  end
end

---A route that names nothing to serve is the route around it, with some keys changed.
---@return tw.SiteRoute[]
local function routes_of(site, where, held, listen)
  local whole = source_of(site, "/", where)
  if not whole and not site.routes then
    fail(where, "one of these is needed: %s or routes", table.concat(KIND_NAMES, ", "))
  end
  local by_stem = { [""] = new_route("/", where, whole, held) }
  if site.acme then by_stem[prefixes.stem(CHALLENGES)] = challenge_route(site.acme, where, held) end
  for _, prefix in ipairs(sorted_keys(site.routes)) do -- each comes after those around it
    local own, at = site.routes[prefix], ('%sroutes["%s"]: '):format(where, prefix)
    local source, stem = source_of(own, prefix, at), prefixes.stem(prefix)
    local around = enclosing(by_stem, stem)
    if source and around.stem == stem and around.source then
      local key = stem == "" and around.source.kind or "acme"
      fail(at, "the %s beside routes already serves this prefix: keep one", key)
    elseif not source and not around.source then
      fail(at, "one of these is needed: %s", table.concat(KIND_NAMES, ", "))
    end
    local its = policies.inherit(source and held or around.held, own, listen .. at)
    by_stem[stem] = new_route(prefix, at, source or around.source, its)
  end

  local routes = {}
  for _, route in pairs(by_stem) do
    routes[#routes + 1] = route
  end
  table.sort(routes, longest_first)
  check_redirects(routes)
  return routes
end

---Raises on a mistake.
---@param options table # checked
---@return tw.SiteHost[]
return function(options)
  local listen = options.listen or ("%p"):format(options)
  local held = policies.inherit({}, options, listen)
  held.access_log = nil -- the listener has opened that one
  if not options.hosts then return { { routes = routes_of(options, "", held, listen) } } end

  local beside = options.routes and "routes" or (source_of(options, "/", "") or {}).kind
  if beside then
    fail("", '%s and hosts cannot go together: put it under a host, or under hosts["*"]', beside)
  end
  local hosts = {}
  for i, name in ipairs(sorted_keys(options.hosts)) do
    local site, where = options.hosts[name], ('hosts["%s"]: '):format(name)
    if options.acme then site = schema.merge({ acme = options.acme }, site) end
    local its = policies.inherit(held, site, listen .. where)
    hosts[i] = { name = name, routes = routes_of(site, where, its, listen) }
  end
  if not options.hosts["*"] then
    local misdirected = { kind = "status", value = 421, mount = "", prefix = "/", where = "" }
    hosts[#hosts + 1] = { name = "*", routes = { new_route("/", "", misdirected, held) } }
  end
  return hosts
end
