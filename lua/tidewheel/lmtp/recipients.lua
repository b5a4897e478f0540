--- Which group a message goes to: by its recipient, and then perhaps by its List-Id (RFC 2919).
local Article = require "tidewheel.news.mail.article"
local schema = require "tidewheel.schema"

---Groups by List-Id, in lower case. That of "*" takes all other mail.
---@alias tw.lmtp.Route table<string, string>

local recipients = {}

local GROUP = schema.string {
  check = function(name)
    return Article.is_group_name(name) and name or nil, "must be a group's name"
  end,
}

recipients.SCHEMA = schema.map {
  "For each [address](lmtp.md#recipients), its group, or a table of groups by List-Id",
  of = schema.either { of = { GROUP, schema.map { of = GROUP } } },
  required = true,
}

---An address or a list's id, without the name and the brackets that a header puts around it.
local function bare(text) return (text:match "<([^<>]*)>[^<>]*$" or text):gsub("%s", ""):lower() end

local function by_bare_key(map, where)
  local result = {}
  for key, value in pairs(map) do
    if result[bare(key)] then error(("%s has %s twice"):format(where, bare(key)), 0) end
    result[bare(key)] = value
  end
  if not next(result) then error(where .. " is empty, so all its mail would be refused", 0) end
  return result
end

---@param option table<string, string|table<string, string>>
---@return table<string, tw.lmtp.Route>
function recipients.routes(option)
  local routes = by_bare_key(option, "recipients")
  for address, to in pairs(routes) do
    routes[address] = type(to) == "string" and { ["*"] = to }
      or by_bare_key(to, ("recipients[%q]"):format(address))
  end
  return routes
end

---@param routes table<string, tw.lmtp.Route>
---@param address string
---@return tw.lmtp.Route?
function recipients.find(routes, address)
  address = address:lower()
  local name, domain = address:match "^(.*)(@[^@]*)$"
  name, domain = name or address, domain or ""
  local base = name:match "^[^+]*"
  return routes[address] or routes[base .. domain] or routes[name] or routes[base] or routes[domain]
end

---@param route tw.lmtp.Route
---@param article tw.news.Article
---@return string? group
function recipients.group(route, article)
  return route[bare(article:get "List-Id" or "")] or route["*"]
end

return recipients
