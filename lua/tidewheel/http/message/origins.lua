--- Which site's page made a request. A browser sends a user's cookies whichever page asks, and
--- names that page's site in Origin (RFC 6454).
local request = require "tidewheel.http.server.request"
local url = require "tidewheel.http.client.url"

local origins = {}

---Whether an Origin header names one of a list that `rules.ORIGINS` has checked.
---@param named string
---@param list? string[]
---@return boolean
function origins.is_listed(named, list)
  local page = list and url.parse(named)
  for _, allowed in ipairs(page and list or {}) do
    if page and allowed == page.origin then return true end
  end
  return false
end

---A page from https counts as plain HTTP's own, since a proxy in front may have ended TLS.
---@param named string
---@param req tw.Request
---@return boolean
function origins.is_own(named, req)
  local page = url.parse(named)
  if not page then return false end
  local own = url.parse(page.scheme .. "://" .. (request.header(req, "host") or ""))
  return own ~= nil and own.origin == page.origin and (page.secure or req.scheme == "http")
end

return origins
