--- The HTTP/1.1 client.
local Call = require "tidewheel.http.client.call"
local Response = require "tidewheel.http.client.response"
local client_wire = require "tidewheel.core.http_client"
local crypto = require "tidewheel.crypto"
local fields = require "tidewheel.http.client.fields"
local pieces = require "tidewheel.http.message.pieces"
local pool = require "tidewheel.http.client.pool"
local reply = require "tidewheel.http.server.reply"
local rules = require "tidewheel.http.apps.rules"
local schema = require "tidewheel.schema"
local tw = require "tidewheel"
local url = require "tidewheel.http.client.url"
local wire = require "tidewheel.core.http"

local USER_AGENT = "tidewheel/" .. tw.version
local MAX_BODY = 64 << 20

local REDIRECTS = { [301] = true, [302] = true, [303] = true, [307] = true, [308] = true }

local function words(text)
  local list = {}
  for word in text:gmatch "%S+" do
    list[#list + 1] = word
  end
  return list
end

---The headers that describe a body, and so go wherever it goes.
local OF_BODY = [[content-type content-encoding content-language content-disposition content-range
  content-location content-md5 content-digest repr-digest digest ]]

---Those that limit what a request does. Without them it would do something else.
local OF_ACTION = [[range if-range if-match if-none-match if-modified-since if-unmodified-since
  depth overwrite idempotency-key x-http-method-override ]]

---Any other header might be a credential, so only these follow a redirect to another origin.
local HARMLESS = words(OF_BODY .. OF_ACTION .. [[accept accept-charset accept-encoding
  accept-language cache-control pragma prefer last-event-id user-agent connection upgrade]])

---@class tw.ClientOptions: tw.UpstreamOptions
---@field body? string|file*|tw.FileBody|async fun(): string?
---@field json? any
---@field form? table<string, any>
---@field query? table<string, any>
---@field stream? boolean # return at the head, and leave the body to be read
---@field upgrade? string # a protocol to ask to switch to
---@field timeout? number|string|false
---@field redirects? integer
---@field max_body? integer|string

local check_settings = rules.checker(
  "",
  schema.merge(rules.UPSTREAM, {
    body = schema.any { mistaken = { "data" } },
    json = schema.any(),
    form = schema.table(),
    query = schema.table { mistaken = { "params" } },
    stream = schema.boolean(),
    upgrade = schema.string(),
    timeout = schema.duration { default = "30s" },
    redirects = schema.integer { min = 0, default = 10, mistaken = { "max_redirects" } },
    max_body = schema.size(),
  })
)

local client = { close_idle = pool.close_idle }

---A request, as redirects change it.
---@class tw.Errand
---@field method string
---@field url tw.Url
---@field headers tw.Headers
---@field body? string|function
---@field length? integer # of a body function
---@field settings table

---@return string|function|nil body
---@return string? media_type
---@return integer? length
local function content_of(settings, source)
  if (source and 1 or 0) + (settings.form and 1 or 0) + (settings.json ~= nil and 1 or 0) > 1 then
    error("a request can have only one of body, form and json", 0)
  elseif settings.json ~= nil then
    return require("tidewheel.json").encode(settings.json), "application/json"
  elseif settings.form then
    return url.encode_form(settings.form), "application/x-www-form-urlencoded"
  elseif reply.is_file(source) then
    return pieces.of { source }, nil, source.length
  elseif source and type(source) ~= "string" and not tw.is_callable(source) then
    error(("a body must be a string, a file or a function, not a %s"):format(type(source)), 0)
  end
  return source or nil
end

---@param place tw.Url
---@return tw.Errand
local function plan(method, place, settings, source)
  local headers = schema.merge({ ["user-agent"] = USER_AGENT }, settings.headers)
  local body, media_type, length = content_of(settings, source)
  if headers["content-type"] == nil then headers["content-type"] = media_type end
  if place.user and headers.authorization == nil then
    local user = tostring(wire.unescape(place.user) or place.user)
    headers.authorization = "Basic " .. crypto.base64(user:find ":" and user or user .. ":")
  end
  if settings.upgrade then
    headers.connection, headers.upgrade = "Upgrade", settings.upgrade
  end

  local declared = headers["content-length"]
  if declared then
    local known = length or not tw.is_callable(body) and #(body or "")
    length = tostring(declared):find "^%d+$" and math.tointeger(tonumber(declared)) or nil
    if not length or known and known ~= length then
      error("content-length is not the body's length", 0)
    end
  end
  headers["content-length"] = nil

  local query = settings.query and url.encode_form(settings.query) or ""
  if query ~= "" then
    place.target = place.target .. (place.target:find "?" and "&" or "?") .. query
  end
  return {
    method = method,
    url = place,
    headers = headers,
    body = body,
    length = length,
    settings = settings,
  }
end

---@param errand tw.Errand
local function head_of(errand)
  local headers = errand.headers
  local host = headers.host and "" or "host: " .. errand.url.authority .. "\r\n"
  local lines = fields.format(headers) .. fields.framing(errand.method, errand.body, errand.length)
  return errand.method .. " " .. errand.url.target .. " HTTP/1.1\r\n" .. host .. lines .. "\r\n"
end

---@param errand tw.Errand
local function shed_credentials(errand)
  local headers, tls = {}, errand.settings.tls
  for _, name in ipairs(HARMLESS) do
    headers[name] = errand.headers[name]
  end
  errand.headers = headers
  local changes = { address = false, tls = tls and { ca = tls.ca, verify = tls.verify } }
  errand.settings = setmetatable(changes, { __index = errand.settings })
end

---Points the request at where a response redirects it (RFC 9110 section 15.4).
---@param errand tw.Errand
---@return boolean? followed # false if the response stands
---@return string? problem
local function redirect(errand, status, head)
  local method = errand.method
  local location = REDIRECTS[status]
    and errand.settings.redirects > 0
    and wire.field(head, "location")
  if not location then return false end
  if status == 303 and method ~= "HEAD" or status < 303 and method == "POST" then
    errand.method, errand.body = "GET", nil
    for _, name in ipairs(words(method == "GET" and OF_BODY or OF_BODY .. OF_ACTION)) do
      errand.headers[name] = nil
    end
  elseif errand.body and type(errand.body) ~= "string" then
    return nil, "it is redirected, but its body cannot be sent again"
  end

  local place, problem = url.resolve(errand.url, location)
  if not place then return nil, "it is redirected to a bad URL: " .. problem end
  if errand.url.secure and not place.secure then
    return nil, "it is redirected from https to http"
  end
  if place.origin ~= errand.url.origin then shed_credentials(errand) end
  errand.url = place
  return true
end

---@async
---@param errand tw.Errand
---@param call tw.Call
---@param body? string # if it has all come
local function conclude(errand, call, status, head, body)
  local settings, place = errand.settings, errand.url
  local response =
    { status = status, ["tw.head"] = head, url = place.origin .. place.target, body = nil }
  call.arrived = body
  local max_body = settings.max_body or settings.stream and math.huge or MAX_BODY
  if status == 101 then
    if not errand.headers.upgrade then
      return nil, "the server switched protocols unasked", "bad_reply"
    end
    response.conn = call:hand_over().conn
  elseif settings.stream then
    response["tw.call"], response["tw.max_body"] = call:hand_over(), max_body
  elseif body and #body <= max_body then
    response.body = body
  else
    local whole, problem, code = call:read_all(max_body)
    if not whole then return nil, problem, code end
    response.body = whole
  end
  return setmetatable(response, Response)
end

---@async
---@param errand tw.Errand
local function perform(errand)
  for _ = 0, errand.settings.redirects do
    local call <close> = Call.new(pool.upstream(errand.url, errand.settings))
    local status, head, body = call:send(errand.method, head_of(errand), errand.body, errand.length)
    if not status then return nil, head, body end
    local followed, problem = redirect(errand, status, head)
    if problem then return nil, problem, "bad_redirect" end
    if not followed then return conclude(errand, call, status, head, body) end
  end
  return nil, "it is redirected too many times", "bad_redirect"
end

---Makes a request. Any status is a response; a failure is `nil, message, code`.
---@async
---@param method string
---@param address string # a URL
---@param options? tw.ClientOptions
---@return tw.Response? response
---@return string? message
---@return string? code
function client.request(method, address, options)
  if type(method) ~= "string" or not client_wire.is_token(method) then
    error('a request\'s method must be a word such as "GET"', 2)
  end
  if type(address) ~= "string" then error("a request's URL must be a string", 2) end
  local settings = check_settings(options)
  local source = io.type(settings.body) and reply.file(settings.body) or settings.body
  local _file <close> = reply.is_file(source) and source or nil
  local place, fault = url.parse(address)
  if not place then return nil, "cannot use the URL: " .. fault, "bad_url" end

  method = method:upper()
  local response, problem, code, timeout =
    tw.within(settings.timeout or nil, perform, plan(method, place, settings, source))
  if response then return response end
  if timeout then problem = "the request: timed out" end
  -- A message names neither the user nor the query, since either may hold a secret.
  return nil,
    ("%s %s%s: %s"):format(method, place.origin, place.target:match "^[^?]*", problem),
    code
end

---@return async fun(url: string, options?: tw.ClientOptions): tw.Response?, string?, string?
local function shorthand(method)
  ---@async
  return function(address, options) return client.request(method, address, options) end
end

client.get, client.head, client.delete = shorthand "GET", shorthand "HEAD", shorthand "DELETE"
client.post, client.put, client.patch = shorthand "POST", shorthand "PUT", shorthand "PATCH"

return client
