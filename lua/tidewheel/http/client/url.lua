--- Taking http and https URLs apart (RFC 3986).
local escape = require("tidewheel.http.message.url").escape

local url = {}

local DEFAULT_PORTS = { http = 80, https = 443 }

---@class tw.Url
---@field scheme "http"|"https"
---@field secure boolean
---@field host string # without an IPv6 address's brackets
---@field address string # "host:port"
---@field authority string # the same without a default port
---@field origin string # "https://example.org"
---@field target string # the path and the query
---@field user? string # "name:password", still encoded

---Encodes a query or a form, in the order of its keys. A list gives one pair for each item.
---@param fields table<string, any>
---@return string
function url.encode_form(fields)
  local names, parts = {}, {}
  for name in pairs(fields) do
    if type(name) ~= "string" then error("a query or form must give each value a name", 0) end
    names[#names + 1] = name
  end
  table.sort(names)
  for _, name in ipairs(names) do
    for _, value in ipairs(type(fields[name]) == "table" and fields[name] or { fields[name] }) do
      if type(value) ~= "string" and type(value) ~= "number" and type(value) ~= "boolean" then
        error(("%s is a %s, which a query or form cannot hold"):format(name, type(value)), 0)
      end
      parts[#parts + 1] = escape(name) .. "=" .. escape(value)
    end
  end
  return table.concat(parts, "&")
end

---Section 5.2.4.
local function without_dot_segments(path)
  if not path:find("/.", 1, true) then return path end
  local kept, last = {}, nil
  for segment in path:gmatch "/([^/]*)" do
    if segment == ".." then
      kept[#kept] = nil
    elseif segment ~= "." then
      kept[#kept + 1] = segment
    end
    last = segment
  end
  if last == "." or last == ".." then kept[#kept + 1] = "" end
  return "/" .. table.concat(kept, "/")
end

---What follows from the scheme and the authority.
---@return table? site
---@return string? problem
local function parse_site(text)
  if text:find "%c" then return nil, "it has a control character" end
  local scheme, authority = text:match "^(%a+)://(.*)"
  scheme = scheme and scheme:lower()
  if not DEFAULT_PORTS[scheme] then return nil, "it must start with http:// or https://" end

  local user, place = authority:match "^(.*)@(.*)$"
  place = (place or authority):lower()
  local name, rest = place:match "^(%[[%x:.]+%])(.*)$"
  if not name then
    name, rest = place:match "^([a-z0-9._-]+)(.*)$"
  end
  if not name or not (rest == "" or rest:find "^:%d*$") then return nil, "its host is not valid" end
  local port = tonumber(rest:sub(2)) or DEFAULT_PORTS[scheme]
  if port < 1 or port > 65535 then return nil, "its port is out of range" end

  local address = name .. ":" .. port
  authority = port == DEFAULT_PORTS[scheme] and name or address
  return {
    scheme = scheme,
    secure = scheme == "https",
    host = name:match "^%[(.*)%]$" or name,
    address = address,
    authority = authority,
    origin = scheme .. "://" .. authority,
    user = user,
  }
end

---The metatables of the URLs that are in use, or lately were. Most programs call few sites.
local sites = setmetatable({}, { __mode = "v" })

---Spaces and other bytes that a request line cannot hold are encoded, and a fragment is dropped.
---@param text string
---@return tw.Url? url
---@return string? problem
function url.parse(text)
  local start, path, query = text:match "^(%a+://[^/?#]*)([^?#]*)([^#]*)"
  local meta = sites[start]
  if not meta then
    local site, problem = parse_site(start or text)
    if not site then return nil, problem end
    meta = { __index = site }
    sites[start] = meta
  end
  local target = (path == "" and "/" or without_dot_segments(path)) .. query
  if text:match("^[?-~#-;!=]*()", #start + 1) <= #text then -- a byte that is not one of these
    if text:find "%c" then return nil, "it has a control character" end
    target = target:gsub('[ "<>\128-\255]+', escape)
  end
  local parsed = setmetatable({ target = target }, meta)
  return parsed
end

---Where a reference, such as a redirect's, leads from `base` (section 5.2.2).
---@param base tw.Url
---@param reference string
---@return tw.Url? url
---@return string? problem
function url.resolve(base, reference)
  reference = reference:match "^[^#]*"
  if reference:find "^%a[%w+.-]*:" then return url.parse(reference) end
  if reference:find "^//" then return url.parse(base.scheme .. ":" .. reference) end
  local path, first = base.target:match "^[^?]*", reference:sub(1, 1)
  local kept = ({ [""] = base.target, ["?"] = path, ["/"] = "" })[first] or path:match "^.*/"
  return url.parse(base.origin .. kept .. reference)
end

return url
