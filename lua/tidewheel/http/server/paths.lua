--- Paths that can be read in more than one way: those with a doubled slash, a dot segment, a `;`, a
--- backslash, or an escape that hides one of these or another escape. The parser marks such a
--- request `escaped` and leaves its `path` to be made here, so an ordinary path never comes here.
---
--- A route or a middleware guards a path only if whoever serves it reads it the same way.
local reply = require "tidewheel.http.server.reply"
local wire = require "tidewheel.core.http"

local find_route, unescape = wire.find_route, wire.unescape

local paths = {}

---A `%` that starts no escape stands for itself, as in a pasted Message-ID. It is spelled "%25"
---before anything reads the path, so every guard and upstream sees a well-formed one.
---@param path string
---@return string
local function escape_strays(path)
  if unescape(path) then return path end
  return (path:gsub("%%(%x?%x?)", function(hex) return #hex < 2 and "%25" .. hex end))
end

local function sent(head)
  return escape_strays(wire.target(head):gsub("^%a+://[^/?]*", ""):match "^[^?]*")
end

---Removes dot segments (RFC 3986 section 5.2.4) from an encoded path. If it has any, the empty
---segments go too, since servers differ on whether `..` cancels one of those.
---@param path string
---@return string
local function resolve(path)
  if not (path:gsub("%%2[eE]", ".") .. "/"):find "/%.%.?/" then return path end
  local kept, is_name = {}, false
  for segment in path:gmatch "/([^/]*)" do
    local text = unescape(segment)
    is_name = text ~= "" and text ~= "." and text ~= ".."
    if is_name then kept[#kept + 1] = segment end
    if text == ".." then kept[#kept] = nil end
  end
  if not is_name then kept[#kept + 1] = "" end
  return "/" .. table.concat(kept, "/")
end

---Decodes a resolved path. An encoded slash may bring new empty and dot segments to light. A `..`
---among those gives nil: it would lead a middleware to one place and a route to another.
---@param path string
---@return string?
local function flatten(path)
  path = unescape(path) --[[@as string]]
  if (path .. "/"):find("/../", 1, true) then return nil end
  return (path:gsub("%f[^/]%.%f[/\0]", ""):gsub("//+", "/"))
end

paths.AMBIGUOUS = "The path can be read in more than one way"

---@return any # never: it raises
local function refuse() return reply.fail(400, paths.AMBIGUOUS) end

---Makes `req.path`.
---@param head string
---@return string
function paths.decode(head) return flatten(resolve(sent(head))) or refuse() end

---The path, still encoded and with its empty segments, unless a middleware has rewritten it.
---@param req tw.Request
---@return string?
local function encoded(req)
  if not req["tw.escaped"] then return nil end
  local path, seen = resolve(sent(req["tw.head"])), rawget(req, "path")
  return (not seen or seen == flatten(path)) and path or nil
end

---As `req.path`, but with every slash that was sent, for a path that ends in a name of any form.
---@param req tw.Request
---@return string
function paths.verbatim(req)
  local path = encoded(req)
  return path and unescape(path) or req.path
end

---Whether the path was sent with an encoded slash, an empty segment or a dot segment.
---@param req tw.Request
---@return boolean
function paths.is_indirect(req)
  local path = sent(req["tw.head"])
  return resolve(path) ~= path or (path:find "%%2[fF]" or path:find("//", 1, true)) ~= nil
end

---Decodes letters and digits, so that no escape can be spelled with other escapes.
local function plainly(path)
  return (path:gsub("%%[2-7]%x", function(escape) return unescape(escape):match "[%w.]" end))
end

---What other servers do to a path, each as a pattern and its replacement.
local HABITS = {
  { ";[^/]*", "" }, -- servlet containers drop a segment's parameters
  { "%%25(%x%x)", function(hex) return hex ~= "00" and "%" .. hex end }, -- a second decoding
  { "%%2[fF]", "/" }, -- nginx, and most servers of files
  { "\\", "/" }, -- the URL parser of browsers and Node
  { "%%5[cC]", "/" }, -- Windows
  { "%%3[bB][^/]*", "" },
}
local MAX_READINGS = 12

---The path, and what each set of habits would make of it; nil if there are too many.
---@param path string
---@return string[]?
local function readings(path)
  path = plainly(path)
  local list, known = { path }, { [path] = true }
  for _, habit in ipairs(HABITS) do
    for i = 1, #list do
      local reading = list[i]:gsub(habit[1], habit[2])
      if not known[reading] then
        list[#list + 1], known[reading] = reading, true
      end
    end
    if #list > MAX_READINGS then return nil end
  end
  return list
end

---Every path that some server would take an `escaped` request to be for, decoded. The first is what
---`req.path` would be. In the others, a slash that is still encoded splits no segment.
---@param req tw.Request
---@return string[]
function paths.meanings(req)
  local list = { paths.decode(req["tw.head"]) }
  for i, reading in ipairs(readings(sent(req["tw.head"])) or refuse()) do
    local decoded = unescape((resolve(reading):gsub("%%2[fF]", "%%252F"))) or refuse()
    list[i + 1] = decoded:gsub("//+", "/")
  end
  return list
end

---What follows a prefix that the path is known to have, still encoded, from its slash on.
---@param req tw.Request
---@param stem string # the prefix, without a last slash
---@return string
function paths.beneath(req, stem)
  local path, at = resolve(sent(req["tw.head"])), 1
  for _ in stem:gmatch "/" do
    at = path:match("^/*[^/]*()", at)
  end
  return path:sub(at)
end

local function literals(route) return select(2, route.pattern:gsub("/[^/:*]", "")) end

---Whether another reading of the path belongs to another app, by a route that is as specific.
---@param route tw.Route
local function has_rival(root, path, method, route)
  local function is_rival(reading)
    local _, _, other = find_route(root, reading, true, method)
    return other and other.app ~= route.app and literals(other) >= literals(route)
  end
  local list = readings(path)
  if not list then return true end
  for i = 2, #list do
    local reading = resolve(list[i])
    if is_rival(reading) then return true end
    -- Python's servers take "/file%2F" for "/file".
    if path:sub(-1) ~= "/" and is_rival(reading:match "^.*[^/]" or "/") then return true end
  end
  return false
end

---The requests that have a rival route, but that were let through for their parameters' sake.
local contested = setmetatable({}, { __mode = "k" })

---Routes a request, however its path is spelled. An encoded slash does not split a segment. What a
---`*` matches is decoded as a whole, though, so it must not stand for the path of another route.
---@param root tw.RouteNode
---@param req tw.Request
---@param allowed? table<string, any> # gets the path's methods, if the request's is not one
---@return tw.App? app
---@return table<string, string>? params
function paths.route(root, req, allowed)
  local path, method = encoded(req), req.method
  if path and not flatten(path) then refuse() end
  local app, params, route = find_route(root, path or req.path, path ~= nil, method, allowed)
  if path and app and has_rival(root, path, method, route) then
    if route.pattern:find "/%*" then refuse() end
    contested[req] = true
  end
  return app, params
end

---Express, ASP.NET and others heed neither letter case nor a last slash. This spells alike all the
---paths that they serve alike.
---@param path string
---@return string
function paths.fold(path) return path:sub(-1) == "/" and path:lower() or path:lower() .. "/" end

---@param route tw.Route
local function has_folded_rival(route, path, method)
  local _, _, other = find_route(route.folded, paths.fold(path), true, method)
  return other and other.app ~= route.app and literals(other) > literals(route)
end

---Fails a request that has matched a `*`, if such a server would take it for a more specific route.
---@param req tw.Request
function paths.refuse_lookalike(req)
  local mount = rawget(req, "tw.mount")
  while mount do
    local route, path = mount[1], mount[2] -- the path as that router saw it, if it was decoded
    if req["tw.escaped"] then
      for _, reading in ipairs(readings(sent(req["tw.head"])) or refuse()) do
        if has_folded_rival(route, resolve(reading), req.method) then refuse() end
      end
    elseif has_folded_rival(route, path:gsub("%%", "%%25"), req.method) then
      refuse()
    end
    mount = mount[3] -- that of the router around this one
  end
end

---What a server may take for a slash, a dot or a letter where `req.path` shows none, and an
---encoded slash at the end of a name, which it may drop.
local function hides_something(path)
  for hex in plainly(path):gmatch "%%25(%x%x)" do
    if string.char(tonumber(hex, 16)):find "[%w/\\;.%%_~-]" then return true end
  end
  local decoded, last = unescape(path) or "", path:match("^.*/(.*)"):upper()
  if decoded:find("\\", 1, true) then return true end
  return decoded:find "/%.?$" and last:find("%2F", 1, true) and last ~= "%2F"
end

---Spells the path of an `escaped` request so that an upstream cannot take it for one that a route
---or a middleware would have treated otherwise. Where no spelling will do, the request fails.
---@param req tw.Request
---@param path string # encoded
---@param checks boolean # false if the user vouches for how the upstream reads it
---@return string
function paths.pin(req, path, checks)
  path = escape_strays(path)
  for _, reading in ipairs(readings(path) or refuse()) do
    if (reading:gsub("%%2[eE]", ".") .. "/"):find("/../", 1, true) then refuse() end
  end
  path = resolve(path):gsub("^/+", "/"):gsub("\\", "%%5C")
  if not checks then return path end
  if contested[req] then refuse() end
  if not rawget(req, "path") then return path end -- no middleware has looked at it
  if hides_something(path) then refuse() end
  return (path:gsub(";", "%%3B"))
end

return paths
