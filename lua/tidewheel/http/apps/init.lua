--- The options that say what a listener, or one of its hosts, serves.
local rules = require "tidewheel.http.apps.rules"
local schema = require "tidewheel.schema"
local tw = require "tidewheel"
local variables = require "tidewheel.schema.variables"

local apps = {}

---An option that takes a value, or a table with that value under `key` and the app's options.
---@param options tw.Rule
local function with_options(meaning, key, main, options)
  local fields = schema.merge(options.fields, { [key] = schema.derive(main, { required = true }) })
  return schema.either { meaning, of = { main, schema.record { fields = fields } } }
end

local function load(module, key, value)
  if type(value) ~= "table" or getmetatable(value) then return require(module)(value) end
  local options = schema.merge(value)
  options[key] = nil
  return require(module)(value[key], options)
end

local function as_store(value) return type(value) == "table" and value.overview and value or nil end
local STORE = schema.either {
  "Its file, or one made in Lua",
  of = { schema.path(), schema.kind("store", "a store", as_store)() },
}

---Exactly one of these is given. `make` turns its checked value into an app.
---@type table<string, { rule: tw.Rule, make: fun(value: any): tw.App }>
local KINDS = {
  app = {
    rule = schema.code "The [app](http.md): a Lua file, a module or a value",
    make = function(app)
      return tw.is_callable(app) and app or error("app must be a router or a function", 0)
    end,
  },
  root = {
    rule = with_options(
      "A folder of [files](web.md#static-files)",
      "path",
      schema.path { "The folder", check = variables.refuse "give each host a root, under hosts" },
      rules.STATIC
    ),
    make = function(root) return load("tidewheel.http.apps.static", "path", root) end,
  },
  archive = {
    rule = with_options(
      "A news store, [as pages](web.md#the-archive)",
      "store",
      STORE,
      rules.ARCHIVE
    ),
    make = function(store) return load("tidewheel.news.archive", "store", store) end,
  },
  proxy = {
    rule = with_options(
      "A URL to [pass requests on to](client.md#the-proxy)",
      "url",
      schema.string {
        "The URL",
        check = variables.refuse "name the server; the path and the query are added",
      },
      rules.PROXY
    ),
    make = function(upstream) return load("tidewheel.http.apps.proxy", "url", upstream) end,
  },
  redirect = {
    rule = schema.string {
      "A URL that every request is [sent on to](web.md#hosts-and-redirects)",
      check = variables.refuse "name one host, or several under hosts; the path is added",
    },
    make = function(base) return require("tidewheel.http.message.url").moved(base) end,
  },
}

local function make_hosts(sites)
  local by_name = {}
  for name, site in pairs(sites) do
    local ok, app = pcall(apps.make, site)
    by_name[name] = ok and app or error(('hosts["%s"]: %s'):format(name, app), 0)
  end
  return require "tidewheel.http.apps.hosts"(by_name)
end

local SITE = {
  gzip = schema.boolean { "[Compress](web.md#compression) replies", default = false },
}
for name, kind in pairs(KINDS) do
  SITE[name] = kind.rule
end

local HOST = {} -- without their meanings, so that the reference lists them once
for name, rule in pairs(SITE) do
  HOST[name] = schema.derive(rule, {})
  HOST[name][1] = nil
end

KINDS.hosts = {
  rule = schema.map {
    "By [host name](web.md#hosts-and-redirects), what each serves: the same keys",
    of = schema.record { fields = HOST },
  },
  make = make_hosts,
}

apps.SCHEMA = schema.merge(SITE, { hosts = KINDS.hosts.rule })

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

---Raises on a mistake.
---@param options table # checked against `apps.SCHEMA`
---@return tw.App
function apps.make(options)
  local names, given = {}, {}
  for name in pairs(KINDS) do
    names[#names + 1] = name
    given[#given + 1] = options[name] and name or nil
  end
  table.sort(names)
  table.sort(given)
  if not given[1] then error("one of these is needed: " .. table.concat(names, ", "), 0) end
  if given[2] then
    error(table.concat(given, " and ") .. " cannot go together (a router can join apps)", 0)
  end
  local app = KINDS[given[1]].make(options[given[1]])
  if (options.tls or options.forwarded) and (options.app or options.hosts) then
    app = noting_https(app, not options.forwarded)
  end
  return options.gzip and require("tidewheel.http.middleware.gzip").replies(app) or app
end

return apps
