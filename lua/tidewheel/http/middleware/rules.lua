--- The options of the ready-made middleware. They stand apart, so that a configuration can be
--- checked without loading middleware that it does not use.
local client = require "tidewheel.core.http_client"
local options = require "tidewheel.options"
local schema = require "tidewheel.schema"
local tw = require "tidewheel"
local variables = require "tidewheel.schema.variables"

local rules = {}

local callable = schema.kind(
  "function",
  "a function",
  function(value) return tw.is_callable(value) and value or nil end
)

---A list, which may be written as its one item.
local function one_or_more(item, meaning)
  local list = schema.list { meaning, of = item }
  return schema.derive(list, {
    expected = item.expected .. " or a list of them",
    parse = function(value, _, key)
      if type(value) == "string" then return { schema.check(item, value, key) } end
      return list.parse(value, list, key)
    end,
  })
end

---A record, which may be written as the value of its field `main`.
local function main_or_record(meaning, main, fields)
  local record = schema.record { meaning, fields = fields }
  return schema.derive(record, {
    expected = fields[main].expected .. ", or a table of options",
    parse = function(value, _, key)
      if type(value) == "string" or tw.is_callable(value) then value = { [main] = value } end
      return record.parse(value, record, key)
    end,
  })
end

local function required(rule) return schema.derive(rule, { required = true }) end

local function not_empty(items) return next(items) and items, "is empty" end

local function token(text) return client.is_token(text) and text or nil, "is not a valid name" end

local NAME = schema.string { check = token }

local function origin(text)
  local parsed = not text:find "%*" and require("tidewheel.http.client.url").parse(text)
  local bare = parsed and parsed.target == "/" and not parsed.user and parsed.origin
  return bare or nil, 'must be an origin, such as "https://example.org"'
end

local ORIGINS = one_or_more(schema.string { check = origin })

rules.ORIGINS = schema.either {
  of = { schema.choice { of = { "*" } }, ORIGINS },
  mistaken = { "origin", "allowed_origins" },
}

local NETWORKS = one_or_more(options.NETWORK)

local refuse_variable = variables.refuse "an app can compute a header with req:set_reply_header"

local function header_value(text)
  if text:find "[\0-\8\10-\31\127]" then return nil, "has a control character" end
  return refuse_variable(text)
end

local HEADER_VALUE = schema.either {
  of = {
    schema.string { check = header_value },
    schema.number(),
    schema.list { of = schema.string { check = header_value } },
    schema.choice { of = { false } },
  },
}

local FRAMING = { ["content-length"] = true, ["transfer-encoding"] = true }

local function header_names(given)
  local headers = {}
  for name, value in pairs(given) do
    local lower = name:lower()
    if not token(name) then return nil, ('has "%s", which is not a header\'s name'):format(name) end
    if FRAMING[lower] then return nil, ("has %s, which the server sets"):format(name) end
    if headers[lower] ~= nil then return nil, ("has %s twice"):format(lower) end
    headers[lower] = value
  end
  return headers
end

rules.headers = schema.map {
  "[Headers](middleware.md#headers-on-every-reply) for every reply",
  of = HEADER_VALUE,
  check = header_names,
}

rules.allow = schema.derive(NETWORKS, {
  "The only [addresses and networks](middleware.md#addresses) that are served",
  check = not_empty,
})

local REALM = schema.string {
  "What a browser calls this area",
  default = "Restricted",
  check = function(text) return text:match '^[^%c"\\]+$', "cannot hold a quote or a backslash" end,
}

rules.basic_auth = main_or_record("Who may [log in](middleware.md#passwords-and-tokens)", "users", {
  users = schema.either {
    "A file from `htpasswd`, or a function",
    of = { schema.path(), callable() },
    required = true,
  },
  realm = REALM,
})

local function bearer_token(text) return text:match "^[!-~]+$", "is empty, or has a space in it" end

rules.bearer_auth = main_or_record("The bearer tokens that are taken", "tokens", {
  tokens = schema.either {
    "Each user's token, or a function",
    of = {
      callable(),
      schema.map { of = schema.string { check = bearer_token }, check = not_empty },
    },
    required = true,
  },
  realm = REALM,
})

---Takes "100/s" or "5/15m" apart.
---@param text string
---@return integer? count
---@return number? period # milliseconds
function rules.parse_rate(text)
  local count, period = text:match "^%s*(%d+)%s*/%s*([%w. ]+)$"
  count = count and schema.try(schema.count(), count)
  period = count and schema.try(schema.duration(), period:find "^%d" and period or "1" .. period)
  if count and period and period >= 1 then return count, period end
end

local function rate(text)
  return rules.parse_rate(text) and text, 'must be a rate such as "100/s" or "5/15m", not ' .. text
end

rules.rate_limit = main_or_record("A [limit](middleware.md#rate-limits) for each client", "rate", {
  rate = schema.string { 'Such as `"100/s"`', required = true, check = rate },
  key = callable "Names whose request it is, in place of the address",
  name = schema.string "Limits with the same name and rate share their counts",
  if_down = schema.choice {
    "What becomes of a request that cannot be counted",
    of = { "refuse", "allow" },
    default = "refuse",
  },
})

rules.cors = schema.record {
  fields = {
    origins = schema.either {
      of = { callable(), rules.ORIGINS },
      required = true,
      mistaken = rules.ORIGINS.mistaken,
    },
    credentials = schema.boolean { default = false },
    methods = schema.derive(
      one_or_more(NAME),
      { default = { "GET", "HEAD", "POST", "PUT", "PATCH", "DELETE" } }
    ),
    headers = one_or_more(NAME),
    expose = one_or_more(NAME),
    max_age = schema.duration { default = "10m" },
  },
  check = function(given)
    if given.origins ~= "*" or not given.credentials then return given end
    return nil, 'cannot have credentials with origins = "*": any site could act as your users'
  end,
}

rules.same_origin = schema.record {
  default = {},
  fields = { origins = schema.derive(ORIGINS, { mistaken = rules.ORIGINS.mistaken }) },
}

rules.request_id = schema.record {
  default = {},
  fields = { header = schema.derive(NAME, { default = "x-request-id" }), from = NETWORKS },
}

local function secret(text)
  return #text >= 32 and text or nil, "must have 32 bytes or more: `openssl rand -hex 32` makes one"
end

local function attribute(text) return text:match "^[!-:<-~]+$", "cannot hold a space or a semicolon" end

---The options of `http.cookie`.
rules.COOKIE = {
  max_age = schema.duration { usual = "1d" },
  path = schema.string { default = "/", check = attribute },
  domain = schema.string { check = attribute },
  secure = schema.boolean(),
  http_only = schema.boolean { default = true },
  same_site = schema.choice { of = { "lax", "strict", "none" }, default = "lax" },
}

rules.sessions = schema.record {
  fields = schema.merge(rules.COOKIE, {
    secret = schema.derive(
      required(one_or_more(schema.string { check = secret })),
      { check = not_empty, mistaken = { "key", "keys" } }
    ),
    name = schema.derive(NAME, { default = "session" }),
    max_age = schema.duration {
      default = "14d",
      check = function(ms) return ms and ms >= 1000 and ms or nil, "must be a second or more" end,
    },
  }),
}

local function error_statuses(pages)
  for status in pairs(pages) do
    if not status:find "^[45]%d%d$" and not status:find "^[45]xx$" then
      return nil, ('has %s, which is not a status such as 404 or "5xx"'):format(status)
    end
  end
  return pages
end

local PAGES = schema.map { of = schema.path(), check = error_statuses }

rules.errors = schema.either {
  'The form of [error replies](middleware.md#error-replies): `"json"`, or files by status',
  of = {
    schema.choice { of = { "json" } },
    callable(),
    schema.derive(PAGES, {
      expected = "a table of files by status",
      parse = function(value, _, key)
        if type(value) ~= "table" then return nil end
        local by_name = {}
        for status, path in pairs(value) do
          by_name[tostring(status)] = path
        end
        return PAGES.parse(by_name, PAGES, key)
      end,
    }),
  },
}

rules.validate = schema.kind(
  "rule",
  "a rule from tidewheel.schema, such as schema.record { fields = ... }",
  function(value) return schema.is_rule(value) and value or nil end
)()

return rules
