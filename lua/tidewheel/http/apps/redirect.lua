--- The `redirect` of a configuration: a 308 that keeps the query, and the path after the prefix.
local paths = require "tidewheel.http.server.paths"
local reply = require "tidewheel.http.server.reply"
local url = require "tidewheel.http.message.url"

---@param port string # with its colon, or ""
---@return tw.App
local function to_https(port)
  return function(req)
    local host = req.host
    if not host:find "^[%w_.-]+$" and not host:find "^%[[%x:.]+%]$" then
      return reply.status(400, "The request names no valid host")
    end
    local path, query = url.split(req)
    return url.redirect(
      "https://" .. host .. port .. (path:find "^/" and path or "/") .. query,
      308
    )
  end
end

local function is_url(to)
  return to:find "^https?://[^/%s?#][^%s%c?#]*$" and not to:find "^%a+://[^/]*[$%%{}<>*]"
end

local function is_path(to) return to:find "^/[^%s%c?#]*$" and not to:find "^/[/\\]" end

---@param to string # a URL, a path, "https" or "https:8443"
---@param mount string # the route's prefix, without a last slash
---@return tw.App
return function(to, mount)
  local port = to == "https" and "" or to:match "^https(:[1-9]%d?%d?%d?%d?)$"
  if port then return to_https(port == ":443" and "" or port) end
  if not is_url(to) and not is_path(to) then
    local forms = 'a URL such as "https://example.org", a path or "https"'
    error(('a redirect must be to %s, without a query, not "%s"'):format(forms, to), 0)
  end
  local base = to:gsub("/$", "")
  return function(req)
    local path, query = url.split(req)
    if mount ~= "" then path = paths.beneath(req, mount) end
    -- A location that starts with two slashes would name another host.
    if base == "" then path = path:gsub("^[/\\]+", "/") end
    local whole = mount == "" and base .. "/" or to
    return url.redirect((path:find "^/" and base .. path or whole) .. query, 308)
  end
end
