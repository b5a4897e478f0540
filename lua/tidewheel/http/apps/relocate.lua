--- Turns the addresses in an upstream's reply into those that the proxy's client can use.
local url = require "tidewheel.http.client.url"

local rawget = rawget

---How one request was passed on.
---@class tw.Passage
---@field url tw.Url # the upstream's
---@field address string # that was connected to
---@field alias? string # the Host that it was sent in place of the client's
---@field base string # the prefix that was put on the path
---@field stripped string # the prefix that was taken off it
---@field target string # as the upstream got it
---@field host string # the name that the client asked for
---@field authority string # the same, with any port
---@field secure boolean # the client came by https

---What a server on this machine may call itself.
local LOCAL = { localhost = true, ["127.0.0.1"] = true, ["::1"] = true, ["0.0.0.0"] = true }

---What follows `prefix` in a target, if that is beneath it.
local function beneath(target, prefix)
  local rest = target:sub(#prefix + 1)
  return target:sub(1, #prefix) == prefix and (rest == "" or rest:find "^[/?#]") and rest or nil
end

---A client would take a target that starts with two slashes for the name of another host.
local function rooted(target) return (target:gsub("^[/\\]*", "/", 1)) end

---@param passage tw.Passage
---@param target string
---@param is_inner? boolean # it is known to be in the upstream's terms
---@return string
local function public_target(passage, target, is_inner)
  local rest, prefix = beneath(target, passage.base), passage.stripped
  if not rest or prefix == passage.base then return target end
  -- An upstream that has been told its public prefix writes it itself.
  local has_prefix = passage.base == "" and beneath(target, prefix)
  if has_prefix and not is_inner and not beneath(passage.target, prefix) then return target end
  return rooted(prefix .. rest)
end

---Servers put their own scheme and port around their own name, or, as nginx does, around the name
---that they were asked for.
---@param passage tw.Passage
---@param place tw.Url
local function is_upstream(passage, place)
  local own, port = passage.url, place.address:match "%d+$"
  if place.scheme ~= own.scheme then return false end
  local has_own_port = port == own.address:match "%d+$"
  if place.host == passage.host and port == "443" and not passage.secure then
    return false -- the client is being sent from http to https
  end
  return place.address == passage.address
    or place.authority == passage.alias
    or has_own_port and (place.host == own.host or place.host == passage.host)
    or has_own_port and (place.host == passage.alias or LOCAL[place.host] and LOCAL[own.host])
end

---@param passage tw.Passage
---@param reference string
---@return string
local function public_url(passage, reference)
  local origin, target = reference:match "^(%a*:?//[^/?#]*)(.*)"
  if not origin then
    return reference:find "^/" and public_target(passage, reference) or reference
  end
  local place = url.parse(origin:find "^/" and passage.url.scheme .. ":" .. origin or origin)
  if place and is_upstream(passage, place) then
    return rooted(public_target(passage, rooted(target), place.host ~= passage.host))
  end
  local is_ours = place
    and (place.authority == passage.authority or place.authority == passage.host)
  return is_ours and origin .. public_target(passage, target) or reference
end

---A cookie for "/" reaches the upstream as it is, and `__Host-` cookies must keep that path.
---@param passage tw.Passage
local function cookie_path(passage, path)
  if path == "/" or not path:find "^/" then return path end
  local covers_all = beneath(passage.base, (path:gsub("/$", "")))
  return covers_all and #path < #passage.base and rooted(passage.stripped)
    or public_target(passage, path)
end

---@param passage tw.Passage
local function public_cookie(passage, cookie)
  return cookie:gsub("(;[ \t]*(%a+)[ \t]*=[ \t]*)([^; \t]*)", function(start, name, value)
    name = name:lower()
    if name == "path" then return start .. cookie_path(passage, value) end
    local domain = name == "domain" and value:lower():gsub("^%.?", ".", 1)
    local alias = (passage.alias or ""):gsub(":%d+$", "")
    if domain ~= "." .. passage.url.host and domain ~= "." .. alias then return nil end
    return ("." .. passage.host):sub(-#domain) ~= domain and ""
  end)
end

---@type table<string, fun(passage: tw.Passage, value: string): string>
local REWRITERS = {
  location = public_url,
  ["content-location"] = public_url,
  ["set-cookie"] = public_cookie,
  refresh = function(passage, value)
    local start, reference = value:match "^([%d. ]+[;,] *[Uu][Rr][Ll] *= *['\"]?)(.*)"
    if not start then return value end
    local quote = reference:match "['\"]$" or ""
    return start .. public_url(passage, reference:sub(1, -1 - #quote)) .. quote
  end,
  link = function(passage, value)
    local function bracketed(to) return "<" .. public_url(passage, to) .. ">" end
    return (value:gsub("<([^<>]*)>", bracketed))
  end,
}

local relocate = {}

---This runs for every reply, and indexing with a missing name would try again in lower case.
---@param headers tw.Headers
---@return any
function relocate.is_needed(headers)
  return rawget(headers, "location")
    or rawget(headers, "set-cookie")
    or rawget(headers, "content-location")
    or rawget(headers, "refresh")
    or rawget(headers, "link")
end

---@param headers tw.Headers # by lower-case name; they are changed in place
---@param passage tw.Passage
function relocate.apply(headers, passage)
  for name, rewrite in pairs(REWRITERS) do
    local value = headers[name]
    if type(value) == "table" then
      for i, item in ipairs(value) do
        value[i] = rewrite(passage, item)
      end
    elseif value then
      headers[name] = rewrite(passage, value)
    end
  end
end

return relocate
