--- The URL and the options of a Redis client. Checking them does not load hiredis.
local common = require "tidewheel.options"
local schema = require "tidewheel.schema"

local settings = {}

local function check_url(url)
  local target, complaint = require "tidewheel.redis.url"(url)
  return target and url, complaint
end

settings.URL = schema.string { check = check_url, required = true }

---@type tw.Fields
settings.CLIENT = {
  password = schema.kind(
    "password",
    "a string",
    function(value, _, key)
      return type(value) == "string" and value or error(key .. " must be a string", 0)
    end
  )(),
  tls = common.TLS_CLIENT,
  timeout = schema.duration { usual = "5s" },
}

return settings
