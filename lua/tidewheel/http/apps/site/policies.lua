--- The keys that go at any level of a site. Each is a middleware that apps use too.
local options = require "tidewheel.options"
local rules = require "tidewheel.http.middleware.rules"
local schema = require "tidewheel.schema"

local policies = {}

---The outermost first.
policies.ORDER = { "headers", "gzip", "errors", "allow", "rate", "users", "max_body" }

---False has to be kept, since it turns off what an outer level has set.
---@param rule tw.Rule
local function or_false(rule, mistaken)
  return schema.derive(rule, {
    mistaken = mistaken,
    parse = function(value, _, key) return value and rule.parse(value, rule, key) end,
    check = rule.check and function(value)
      if not value then return false end
      return rule.check(value)
    end,
  } --[[@as table]])
end

---@type tw.Fields
policies.FIELDS = {
  headers = or_false(rules.headers, { "header", "add_header" }),
  gzip = schema.boolean {
    "[Compress](web.md#compression) replies",
    shown = "`false`",
    mistaken = { "compress", "encode" },
  },
  errors = or_false(rules.errors, { "error_page", "error_pages" }),
  allow = or_false(rules.allow),
  rate = or_false(rules.rate_limit, { "rate_limit", "limit_req" }),
  users = or_false(rules.basic_auth, { "auth", "basic_auth", "basicauth", "auth_basic" }),
  max_body = or_false(
    schema.size "Of a request, in place of `limits.max_body`; 413",
    { "client_max_body_size" }
  ),
  access_log = or_false(options.LISTEN.access_log),
}

local function is_plain_table(value) return type(value) == "table" and not getmetatable(value) end

---What holds at a level: its own keys over the outer level's. Headers and error pages are merged,
---and a request counts against the rate of every level.
---@param outer table
---@param own table # checked against `policies.FIELDS`
---@param level string # names the level, alike in every worker
---@return table
function policies.inherit(outer, own, level)
  local held = schema.merge(outer)
  for key in pairs(policies.FIELDS) do
    local value = own[key]
    if key == "rate" and value then
      value = { table.unpack(outer.rate or {}) }
      value[#value + 1] = schema.merge({ name = level }, own.rate)
    elseif (key == "headers" or key == "errors") and is_plain_table(value) then
      value = schema.merge(is_plain_table(outer[key]) and outer[key] or nil, value)
    end
    if value ~= nil then held[key] = value end
  end
  return held
end

---Whether they keep any request out.
---@param held table
---@return boolean
function policies.guard(held) return (held.users or held.allow or held.rate) and true or false end

---@type table<string, fun(http: tw.http, value: any): tw.Middleware>
local MAKERS = {
  headers = function(http, fixed) return http.headers(fixed) end,
  gzip = function(http) return http.gzip end,
  errors = function(http, form) return http.errors(form) end,
  allow = function(http, networks) return http.allow(networks) end,
  users = function(http, settings) return http.basic_auth(settings) end,
  max_body = function(http, size) return http.max_body(size) end,
  rate = function(http, limits)
    return function(app)
      for i = #limits, 1, -1 do
        app = http.rate_limit(limits[i], app)
      end
      return app
    end
  end,
}

---Routes that inherit a value share its middleware, so that a file is read once.
local made = setmetatable({}, { __mode = "k" })

---@param held table
---@param app tw.App
---@return tw.App
function policies.wrap(held, app)
  for i = #policies.ORDER, 1, -1 do
    local key = policies.ORDER[i]
    local value = held[key]
    if value then
      local ok, middleware = true, made[value]
      if not middleware then
        ok, middleware = pcall(MAKERS[key], require "tidewheel.http", value)
      end
      if not ok then error(("%s: %s"):format(key, middleware), 0) end
      if is_plain_table(value) then made[value] = middleware end
      app = middleware(app)
    end
  end
  return app
end

return policies
