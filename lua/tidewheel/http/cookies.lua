--- Cookies (RFC 6265). Values are percent-encoded, so that any text comes back as it was.
local schema = require "tidewheel.schema"
local url = require "tidewheel.http.url"
local wire = require "tidewheel.core.http"

local MAX_SIZE = 4096 -- browsers drop a larger one without a word

local cookies = {}

local function attribute(text) return text:match "^[!-:<-~]+$", "cannot hold a space or a semicolon" end

local OPTIONS = schema.record {
  fields = {
    max_age = schema.duration(),
    path = schema.string { default = "/", check = attribute },
    domain = schema.string { check = attribute },
    secure = schema.boolean { default = false },
    http_only = schema.boolean { default = true },
    same_site = schema.choice { of = { "lax", "strict", "none" }, default = "lax" },
  },
}

---The first value of each name, which is that of the most specific path.
---@param field? string
---@return table<string, string>
function cookies.parse(field)
  local found = {}
  for pair in (field or ""):gmatch "[^; \t][^;]*" do
    local name, value = pair:match "^([^= \t]+)[ \t]*=[ \t]*(.*)"
    if name and not found[name] then
      value = value:match "^.*[^ \t]" or ""
      value = value:match '^"(.*)"$' or value
      found[name] = wire.unescape(value) or value
    end
  end
  return found
end

---A value for `set-cookie`.
---@param name string
---@param value string|number|false # false removes the cookie
---@param options? table
---@return string
function cookies.format(name, value, options)
  if type(name) ~= "string" or not name:find "^[%w!#$%%&'*+.^_`|~-]+$" then
    error(("%s is not a cookie's name"):format(schema.show(name)), 2)
  elseif value ~= false and type(value) ~= "string" and type(value) ~= "number" then
    error(("the cookie %s needs a string, a number or false"):format(name), 2)
  end
  options = schema.check(OPTIONS, options or {}, "cookie")
  local parts = { name .. "=" .. url.escape(value or ""), "Path=" .. options.path }
  if #parts[1] > MAX_SIZE then error(("the cookie %s is over 4096 bytes"):format(name), 2) end

  local function add(wanted, text) parts[#parts + 1] = wanted and text or nil end
  local age, prefix = value and options.max_age, name:lower():match "^__(%a+)%-"
  add(options.domain, "Domain=" .. (options.domain or ""))
  add(age or not value, "Max-Age=" .. math.ceil((age or 0) / 1000))
  add(true, "SameSite=" .. options.same_site:gsub("^.", string.upper))
  add(options.http_only, "HttpOnly")
  -- Browsers refuse the other three without it.
  add(
    options.secure or options.same_site == "none" or prefix == "host" or prefix == "secure",
    "Secure"
  )
  return table.concat(parts, "; ")
end

return cookies
