--- `http.basic_auth` (RFC 7617) and `http.bearer_auth` (RFC 6750). Both set `req.user`.
local crypto = require "tidewheel.crypto"
local define = require "tidewheel.http.middleware.define"
local passwords = require "tidewheel.passwords"
local reply = require "tidewheel.http.server.reply"
local request = require "tidewheel.http.server.request"

local auth = {}

---@param scheme string # in lower case
---@return string?
local function credentials(req, scheme)
  local named, value = (request.header(req, "authorization") or ""):match "^(%a+) +(%S+)$"
  return named and named:lower() == scheme and value or nil
end

local function refuse(challenge) return reply.status(401, nil, { ["www-authenticate"] = challenge }) end

auth.basic = define("basic_auth", function(settings)
  local users = settings.users
  local check = type(users) == "string" and passwords.file(users) or users ---@type function
  local challenge = ('Basic realm="%s", charset="UTF-8"'):format(settings.realm)
  return function(app)
    ---@async
    return function(req)
      local pair = crypto.from_base64(credentials(req, "basic") or "") or ""
      local name, password = pair:match "^([^%c:]*):(%C*)$"
      local user = name and check(name, password, req)
      if not user then return refuse(challenge) end
      req.user = user == true and name or user
      return app(req)
    end
  end
end)

---Tokens are looked up by their digests, so the time that it takes tells nothing of any token.
---@param tokens table<string, string> # by user
---@return function
local function finder(tokens)
  local users = {}
  for user, token in pairs(tokens) do
    local digest = crypto.digest("sha256", token)
    if users[digest] then
      error(("http.bearer_auth: %s and %s have the same token"):format(users[digest], user), 0)
    end
    users[digest] = user
  end
  return function(token) return users[crypto.digest("sha256", token)] end
end

auth.bearer = define("bearer_auth", function(settings)
  local find = settings.tokens
  if type(find) == "table" and not getmetatable(find) then find = finder(find) end
  local challenge = ('Bearer realm="%s"'):format(settings.realm)
  return function(app)
    ---@async
    return function(req)
      local token = credentials(req, "bearer")
      if not token then return refuse(challenge) end
      local user = find(token, req)
      if not user then return refuse(challenge .. ', error="invalid_token"') end
      if user ~= true then req.user = user end
      return app(req)
    end
  end
end)

return auth
