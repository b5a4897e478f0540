--- A listener's routes as lines of text, in the order in which they are matched.
local plan = require "tidewheel.http.apps.site.plan"

local function listed(value)
  if type(value) == "string" or type(value) == "number" then return tostring(value) end
  local is_list = type(value) == "table" and not getmetatable(value) and value[1]
  return is_list and table.concat(value, ",") or "(Lua)"
end

local function names(map)
  if type(map) ~= "table" or getmetatable(map) then return listed(map) end
  local list = {}
  for name in pairs(map) do
    list[#list + 1] = name
  end
  table.sort(list)
  return table.concat(list, ",")
end

local function rates(limits)
  local list = {}
  for i, limit in ipairs(limits) do
    list[i] = limit.rate
  end
  return table.concat(list, ",")
end

---Guards come first. A header's value is left out, since it may be a secret.
local SHOWN = {
  { "allow", listed },
  { "users", function(settings) return listed(settings.users) end },
  { "rate", rates },
  { "max_body", listed },
  { "gzip", tostring },
  { "headers", names },
  { "errors", names },
  { "access_log", listed },
}

---@param route tw.SiteRoute
local function summary(route)
  local source = route.source or { kind = "status", value = 404 }
  local words = { source.kind .. " " .. listed(source.value) }
  for _, shown in ipairs(SHOWN) do
    local value = route.held[shown[1]]
    if value then words[#words + 1] = shown[1] .. "=" .. shown[2](value) end
  end
  return table.concat(words, "  ")
end

---A name, then the longest "*.suffix", and last "*".
local function by_precedence(a, b)
  local a_rank, b_rank = a.name:find "^%*" and #a.name, b.name:find "^%*" and #b.name
  if a_rank == b_rank then return a.name < b.name end
  return (a_rank or math.huge) > (b_rank or math.huge)
end

---@param options table # checked
---@return string[]
return function(options)
  local hosts, lines = plan(options), {}
  if options.hosts then table.sort(hosts, by_precedence) end
  for _, host in ipairs(hosts) do
    lines[#lines + 1] = host.name
    local width = 0
    for _, route in ipairs(host.routes) do
      width = math.max(width, #route.prefix)
    end
    for _, route in ipairs(host.routes) do
      local gap = (" "):rep(width - #route.prefix + 2)
      lines[#lines + 1] = (host.name and "  " or "") .. route.prefix .. gap .. summary(route)
    end
  end
  return lines
end
