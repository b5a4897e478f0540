--- `http.cookie` (RFC 6265). Values are percent-encoded, so that any text comes back as it was.
local is_token = require("tidewheel.core.http_client").is_token
local over_https = require "tidewheel.http.server.over_https"
local remembered = require "tidewheel.http.message.remembered"
local rules = require "tidewheel.http.apps.rules"
local schema = require "tidewheel.schema"
local wire = require "tidewheel.core.http"

local MAX_SIZE = 4096 -- browsers drop a larger one without a word

local check_options = rules.checker("cookie", require("tidewheel.http.middleware.rules").COOKIE)

local SAME_SITE = { lax = "; SameSite=Lax", strict = "; SameSite=Strict", none = "; SameSite=None" }

---By a cookie's name: false if it is none, and "secure" if its prefix requires that attribute.
local NAMES = remembered(function(name)
  if type(name) ~= "string" or not is_token(name) then return false end
  local prefix = name:lower():match "^__(%a+)%-"
  return (prefix == "host" or prefix == "secure") and "secure" or "plain"
end)

local MAX_AGE = remembered(function(seconds) return "; Max-Age=" .. seconds end)

---A value for `set-cookie`.
---@param name string
---@param value string|number|false # false removes the cookie
---@param options? table
---@return string
local function cookie(name, value, options)
  local kind = NAMES[name]
  if not kind then
    error(("%s is not a cookie's name"):format(schema.show(name)), 2)
  elseif value ~= false and type(value) ~= "string" and type(value) ~= "number" then
    error(("the cookie %s needs a string, a number or false"):format(name), 2)
  end
  options = check_options(options)
  local pair = name .. "=" .. wire.escape(value or "")
  if #pair > MAX_SIZE then error(("the cookie %s is over 4096 bytes"):format(name), 2) end

  local age, secure = not value and 0 or options.max_age, options.secure
  if secure == nil then secure = over_https:get() end
  secure = secure or options.same_site == "none" or kind == "secure" -- or browsers refuse it
  return pair
    .. "; Path="
    .. options.path
    .. (options.domain and "; Domain=" .. options.domain or "")
    .. (age and MAX_AGE[math.ceil(age / 1000)] or "")
    .. SAME_SITE[options.same_site]
    .. (options.http_only and "; HttpOnly" or "")
    .. (secure and "; Secure" or "")
end

return cookie
