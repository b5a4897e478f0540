--- Redis URLs: `redis[s]://[[user]:password@]host[:port][/database]`, or `unix:/path`.

---It never quotes the URL, which may hold a password.
local COMPLAINT = 'must be a URL such as "redis://:password@host:6379/0", "rediss://host" or '
  .. '"unix:/path", with any special character of the password escaped as %XX'

---@class tw.RedisTarget
---@field address string
---@field database integer
---@field secure? boolean
---@field user? string
---@field password? string

local function byte_of(hex) return string.char(tonumber(hex, 16)) end

---@return string? # nil if a "%" begins no escape
local function unescape(text)
  if text:gsub("%%%x%x", ""):find("%", 1, true) then return nil end
  return (text:gsub("%%(%x%x)", byte_of))
end

local function address_of(authority)
  local host, port = authority:match "^(.*):(%d+)$"
  host = host or authority
  local fits = host:find "^[%w._-]+$" or host:find "^%[[%x:.]+%]$"
  return fits and tonumber(port or 0) <= 65535 and ("%s:%s"):format(host, port or 6379) or nil
end

---@param url string
---@return tw.RedisTarget? target
---@return string? complaint
local function parse_url(url)
  if url:find "^unix:." then return { address = url, database = 0 } end
  local scheme, authority, database = url:match "^(%a+)://([^/?#]+)/?(%d?%d?%d?%d?%d?)$"
  scheme = scheme and scheme:lower()
  if scheme ~= "redis" and scheme ~= "rediss" then return nil, COMPLAINT end

  local login, place = authority:match "^(.*)@(.*)$"
  local user, password = (login or ""):match "^([^:]*):(.*)$"
  local address = address_of(place or authority)
  user, password = unescape(user or ""), unescape(password or login or "")
  if not (address and user and password) then return nil, COMPLAINT end
  return {
    address = address,
    database = tonumber(database) or 0,
    secure = scheme == "rediss",
    user = user ~= "" and user or nil,
    password = password ~= "" and password or nil,
  }
end

return parse_url
