--- What a server, a host or a route can serve. Each has one of these keys.
local rules = require "tidewheel.http.apps.rules"
local schema = require "tidewheel.schema"
local tw = require "tidewheel"
local variables = require "tidewheel.schema.variables"

---@class tw.SiteKind
---@field rule tw.Rule
---@field main? string # where its table of options has the value that can also stand alone
---@field make fun(value: any, options: table?, mount: string): tw.App
---@field is_folder? boolean # its pages link to each other, so its prefix needs the last slash

---An option that takes a value, or a table with that value under `key` and the app's options.
---@param options tw.Rule
local function with_options(meaning, key, main, options)
  local fields = schema.merge(options.fields, { [key] = schema.derive(main, { required = true }) })
  return schema.either { meaning, of = { main, schema.record { fields = fields } } }
end

local function as_store(value) return type(value) == "table" and value.overview and value or nil end
local STORE = schema.either {
  "Its file, or one made in Lua",
  of = { schema.path(), schema.kind("store", "a store", as_store)() },
}

local PROXY = schema.record { fields = schema.merge(rules.PROXY.fields, { url = rules.BACKENDS }) }

---The backends may be the table's own items, beside its options.
local function parse_proxy(value, _, key)
  if type(value) == "string" then return schema.check(rules.BACKENDS, value, key) end
  if type(value) ~= "table" then return nil end
  local urls, options = {}, {}
  for name, item in pairs(value) do
    (math.type(name) and urls or options)[name] = item
  end
  if next(urls) and options.url then error(key .. " has both items and a url: keep one", 0) end
  if next(urls) or not next(options) then options.url = schema.check(rules.BACKENDS, urls, key) end
  return schema.check(PROXY, options, key)
end

local function loading(module)
  return function(value, options) return require(module)(value, options) end
end

---@type table<string, tw.SiteKind>
return {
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
    main = "path",
    make = loading "tidewheel.http.apps.static",
    is_folder = true,
  },
  archive = {
    rule = with_options("A news store, [as pages](archive.md)", "store", STORE, rules.ARCHIVE),
    main = "store",
    make = loading "tidewheel.news.archive",
    is_folder = true,
  },
  proxy = {
    rule = schema.derive(
      schema.either {
        "A URL to [pass requests on to](client.md#the-proxy), or a list of them",
        of = { schema.string(), PROXY },
      },
      { expected = "a URL, or a table of URLs and options", parse = parse_proxy } --[[@as table]]
    ),
    main = "url",
    make = loading "tidewheel.http.apps.proxy",
  },
  redirect = {
    rule = schema.string {
      'A URL, a path or `"https"`: where requests are [sent on to](site.md#redirects)',
      check = variables.refuse 'the path is added, and redirect = "https" keeps the host too',
    },
    make = function(to, _, mount) return require "tidewheel.http.apps.redirect"(to, mount) end,
  },
}
