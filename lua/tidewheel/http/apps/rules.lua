--- The options of the ready-made apps. They stand apart, so that a listener can check them
--- without loading apps that it does not use.
local options = require "tidewheel.options"
local remembered = require "tidewheel.http.message.remembered"
local schema = require "tidewheel.schema"
local variables = require "tidewheel.schema.variables"

local rules = {}

---As `schema.check`, for options that come with each request: only those given cost anything.
---@param key string # names them in messages
---@param fields tw.Fields # none is required
---@return fun(given?: table): table
function rules.checker(key, fields)
  local record = schema.record { fields = fields }
  local defaults = schema.check(record, {})
  local inherits, prefix = { __index = defaults }, key == "" and "" or key .. "."
  local results = {} -- by name, and then by the value that was given
  for name, rule in pairs(fields) do
    results[name] = rule.kind ~= "any" -- such a value is data, as a request's body is
      and remembered(function(value) return schema.check(rule, value, prefix .. name) end)
  end
  return function(given)
    if not given then return defaults end
    if type(given) ~= "table" then return schema.check(record, given, key) end
    local checked = {}
    for name, value in pairs(given) do
      if not fields[name] then return schema.check(record, given, key) end
      local known = results[name]
      if known then
        checked[name] = known[value]
      else
        checked[name] = schema.check(fields[name], value, prefix .. name)
      end
    end
    return setmetatable(checked, inherits)
  end
end

local function plain_name(name)
  return name:match "^[^./\0][^/\0]*$", "must be a file's name, without a folder"
end

rules.STATIC = schema.record {
  fields = {
    index = schema.either {
      "The file that stands for a folder",
      of = { schema.string { check = plain_name }, schema.choice { of = { false } } },
      default = "index.html",
    },
    precompressed = schema.boolean { "Use `.br`, `.zst` and `.gz` copies", default = true },
    symlinks = schema.boolean { "Follow relative links that stay in the root", default = true },
    cache_control = schema.string "The `cache-control` of every file",
    types = schema.map { "Media types, by lower-case extension", of = schema.string() },
  },
}

rules.ARCHIVE = schema.record {
  fields = {
    title = schema.string { "The name on every page", default = "Archive" },
    about = schema.string "A paragraph for the front page",
    links = schema.list {
      "For the top of every page, each `{ text = ..., href = ... }`",
      of = schema.record {
        fields = {
          text = schema.string { required = true },
          href = schema.string { required = true },
        },
      },
    },
    groups = schema.string { "A wildmat: only these are shown", shown = "All" },
    newsreader = schema.string {
      "The news server that pages name, such as `nntps://news.example.org`",
      shown = "One in this configuration",
    },
    inboxes = schema.map {
      'Other names for groups in addresses, such as `{ git = "org.kernel.vger.git" }`',
      of = schema.string(),
    },
  },
}

---@class tw.UpstreamOptions
---@field headers? tw.Headers
---@field tls? tw.TlsOptions
---@field address? string # to connect to, in place of the URL's host
---@field connect_timeout? number|string|false
---@field read_timeout? number|string|false
---@field idle_timeout? number|string|false
---@field max_idle? integer
---@field max_head? integer|string

local function request_headers(given)
  local headers = require("tidewheel.http.client.fields").normalize(given)
  for _, name in ipairs { "connection", "keep-alive", "transfer-encoding", "upgrade", "te" } do
    if headers[name] then return nil, "cannot set " .. name .. ", which is the connection's" end
  end
  return headers
end

local function client_tls(tls) return schema.check(options.TLS_CLIENT, tls, "tls") end

---How a server is reached, for the client and for the proxy.
---@type tw.Fields
rules.UPSTREAM = {
  headers = schema.table { "Request headers to set; `false` removes one", check = request_headers },
  tls = schema.table { "A [client's](handlers.md#tls), for https", check = client_tls },
  address = schema.string 'To connect to in place of the URL\'s host, such as `"unix:/path"`',
  connect_timeout = schema.duration { "To connect, TLS included", default = "10s" },
  read_timeout = schema.duration { "Of silence during an exchange; 504", default = "60s" },
  idle_timeout = schema.duration { "How long an idle connection is kept", default = "30s" },
  max_idle = schema.integer { "Idle connections kept for one server", min = 0, default = 256 },
  max_head = schema.size { "Of a response", default = "64KiB" },
}

local function prefix(path) return path:match "^/.*", "must start with /" end

local no_variable =
  variables.refuse "the proxy sets host and x-forwarded-for itself, and a middleware can set others"

local function proxy_headers(given)
  for name, value in pairs(given) do
    local kept, complaint = no_variable(tostring(value))
    if not kept then return nil, ("at %s %s"):format(name, complaint) end
  end
  return request_headers(given)
end

local no_url_variable = variables.refuse "name the server; the path and the query are added"

local function backend_url(text)
  local kept, complaint = no_url_variable(text)
  if not kept then return nil, complaint end
  local place, problem = require("tidewheel.http.client.url").parse(text)
  if text:find "^unix:" then
    return nil, ('is a socket: write { url = "http://localhost", address = %q }'):format(text)
  elseif not place then
    local example = text:find "^[%w.-]+:%d+$" and (', as in "http://%s"'):format(text) or ""
    return nil, "cannot be used: " .. problem .. example
  end
  local is_plain = not place.user and not place.target:find("?", 1, true)
  return is_plain and text or nil, "can have neither a user nor a query"
end

local function distinct(urls)
  local seen = {}
  for _, text in ipairs(urls) do
    if seen[text] then return nil, ("has %s twice: list each backend once"):format(text) end
    seen[text] = true
  end
  return urls[1] and urls, "is empty: give it a backend's URL"
end

local URL = schema.string { check = backend_url }

rules.BACKENDS = schema.either {
  "The URL, or a list of [backends](client.md#several-backends)",
  of = { URL, schema.list { of = URL, check = distinct } },
  required = true,
  mistaken = { "urls", "backends", "servers", "upstream" },
}

rules.PROXY = schema.record {
  fields = schema.merge(rules.UPSTREAM, {
    headers = schema.derive(rules.UPSTREAM.headers, { check = proxy_headers }),
    max_requests = schema.count { "In flight to each backend, from one worker", default = 256 },
    queue_timeout = schema.duration { "To wait for room; 503", default = "5s" },
    lookup_interval = schema.duration { "Between lookups of a backend's name", default = "5s" },
    strip = schema.string { "A prefix to take off each path", check = prefix },
    trust = schema.list { "Networks whose `x-forwarded` fields are believed", of = schema.string() },
    relocate = schema.boolean {
      "Put the upstream's [addresses](client.md#addresses-in-replies) in the client's terms",
      default = true,
    },
    guard_paths = schema.boolean {
      "Stop [spellings](client.md#paths) that an upstream could take for a guarded path",
      default = true,
    },
  }),
}

---@class tw.WebSocketOptions
---@field protocols? string[] # subprotocols, best first
---@field compress? boolean
---@field max_message? integer|string
---@field max_spool? integer|string
---@field ping_interval? number|string|false
---@field ping_timeout? number|string|false
---@field close_timeout? number|string|false

local function word(name) return name:match "^[%w!#$%%&'*+.^_`|~-]+$", "must be one word" end

local function message_size(size)
  return size <= 512 << 20 and size or nil, "must be at most 512 MiB"
end

local function not_zero(ms)
  if ms ~= 0 then return ms end
  return nil, "must be more than 0, or false for none"
end

---For either end.
---@type tw.Fields
rules.WEBSOCKET = {
  protocols = schema.list {
    "Subprotocols, best first",
    of = schema.string { check = word },
    mistaken = { "subprotocols" },
  },
  compress = schema.boolean {
    "Agree to permessage-deflate",
    default = true,
    mistaken = { "deflate", "compression" },
  },
  max_message = schema.size {
    "Received, once inflated; 1009",
    default = "1MiB",
    check = message_size,
    mistaken = { "max_size" },
  },
  max_spool = schema.size { "How far the peer may fall behind", default = "4MiB" },
  ping_interval = schema.duration { "Of silence before a ping", default = "30s", check = not_zero },
  ping_timeout = schema.duration { "To answer it", default = "30s", check = not_zero },
  close_timeout = schema.duration {
    "For the peer to answer a close, and then for the handler to return",
    default = "10s",
  },
}

return rules
