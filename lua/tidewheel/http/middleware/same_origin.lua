--- `http.same_origin`: refuses a write that another site's page has made a browser send. It needs
--- no token, since browsers say where a request comes from in headers that no page can set.
local define = require "tidewheel.http.middleware.define"
local origins = require "tidewheel.http.message.origins"
local reply = require "tidewheel.http.server.reply"
local request = require "tidewheel.http.server.request"

local ONLY_READS = { GET = true, HEAD = true, OPTIONS = true }

local function is_welcome(req, trusted)
  local site, named = request.header(req, "sec-fetch-site"), request.header(req, "origin")
  if site == "same-origin" or site == "none" then return true end -- "none" is the user's own doing
  if named and origins.is_listed(named, trusted) then return true end
  if site then return false end
  -- Over plain HTTP a browser sends only Origin. A client that sends neither is not a browser.
  return not named or origins.is_own(named, req)
end

return define("same_origin", function(settings)
  return function(app)
    ---@async
    return function(req)
      if ONLY_READS[req.method] or is_welcome(req, settings.origins) then return app(req) end
      return reply.status(403, "Pages from another origin may not send this request")
    end
  end
end)
