--- Choosing a route by the longest prefix of a path. A prefix is made of whole segments, and its
--- stem is the prefix without a last slash.
local paths = require "tidewheel.http.server.paths"

local lower, sub = string.lower, string.sub

local prefixes = {}

local MISTAKES = {
  { "^[^/]", "must start with /: a route is a plain prefix of the path" },
  { "^$", 'is empty: write "/"' },
  { "%*", "has a *: a prefix already matches all that is beneath it" },
  { "/:", "has a parameter: only an app's router takes those" },
  { "[?#]", "has a query: routes go by the path alone" },
  { "%%%x%x", "has an escape: write the character itself" },
  { "[%c;\\]", "has a character that servers read differently: end the prefix before it" },
  { "//", "has two slashes in a row: write one" },
  { "/%.%.?%f[/\0]", "has a dot segment: write the path that it stands for" },
}

---@param prefix string
---@return string
function prefixes.stem(prefix) return (prefix:gsub("/$", "")) end

---The `check` of a table of routes.
---@param routes table<string, any>
---@return table?, string?
function prefixes.check(routes)
  local seen = {}
  for prefix in pairs(routes) do
    for _, mistake in ipairs(MISTAKES) do
      if prefix:find(mistake[1]) then
        return nil, ('has "%s", which %s'):format(prefix, mistake[2])
      end
    end
    local folded = lower(prefixes.stem(prefix))
    if seen[folded] then
      local text = 'has "%s" and "%s", which many servers take for the same path: keep one'
      return nil, text:format(seen[folded], prefix)
    end
    seen[folded] = prefix
  end
  return next(routes) and routes, 'is empty: give it a route such as ["/"] = { root = "public" }'
end

---@param routes tw.SiteRoute[] # the longest first; the last has the empty stem
---@param spell? fun(stem: string): string
---@return fun(path: string): tw.SiteRoute
function prefixes.matcher(routes, spell)
  local by_stem, by_prefix, lengths, last = {}, {}, {}, routes[#routes]
  for i = 1, #routes - 1 do
    local stem = spell and spell(routes[i].stem) or routes[i].stem
    by_stem[stem], by_prefix[stem .. "/"] = routes[i], routes[i]
    if lengths[#lengths] ~= #stem + 1 then lengths[#lengths + 1] = #stem + 1 end
  end
  return function(path)
    local route, size = by_stem[path], #path
    if route then return route end
    for i = 1, #lengths do
      route = lengths[i] <= size and by_prefix[sub(path, 1, lengths[i])]
      if route then return route end
    end
    return last
  end
end

---Gives a function that finds a request's route. It gives nil for a path that whoever serves it
---could take for another route's, since that would be a way round that route's guards.
---@param routes tw.SiteRoute[]
---@return fun(req: tw.Request): tw.SiteRoute?
function prefixes.chooser(routes)
  local match, match_folded = prefixes.matcher(routes), prefixes.matcher(routes, lower)
  local has_capitals, has_guards = false, false
  for _, route in ipairs(routes) do
    has_capitals = has_capitals or route.stem ~= lower(route.stem)
    has_guards = has_guards or route.is_guarded
  end

  ---Express, ASP.NET and some file systems ignore letter case.
  local function has_lookalike(route, path)
    local folded = lower(path)
    if folded == path and not has_capitals then return false end
    local other = match_folded(folded)
    return other ~= route and (other.is_guarded or route.is_wary)
  end

  return function(req)
    if not req["tw.escaped"] then
      local path = req.path
      local route = match(path)
      if (has_guards or route.is_wary) and has_lookalike(route, path) then return nil end
      return route
    end
    local readings = paths.meanings(req)
    local route = match(readings[1])
    for _, path in ipairs(readings) do
      if match(path) ~= route or has_lookalike(route, path) then return nil end
    end
    return route
  end
end

return prefixes
