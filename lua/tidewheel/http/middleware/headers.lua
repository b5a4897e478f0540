--- `http.headers`: fixed headers on every reply.
local amendments = require "tidewheel.http.server.amendments"
local define = require "tidewheel.http.middleware.define"

local add, offer = amendments.add, amendments.offer

return define("headers", function(fixed)
  local function amend(headers)
    for name, value in next, fixed do
      offer(headers, name, value)
    end
  end

  return function(app)
    ---@async
    return function(req)
      add(req, amend)
      return app(req)
    end
  end
end)
