--- `http.allow`: serves only some addresses.
local define = require "tidewheel.http.middleware.define"
local reply = require "tidewheel.http.server.reply"
local tw = require "tidewheel"

return define("allow", function(networks)
  local is_allowed = tw.networks(networks)
  return function(app)
    ---@async
    return function(req)
      if is_allowed(req.peer) then return app(req) end
      return reply.status(403)
    end
  end
end)
