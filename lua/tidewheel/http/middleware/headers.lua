--- `http.headers`: fixed headers on every reply.
local amendments = require "tidewheel.http.server.amendments"
local define = require "tidewheel.http.middleware.define"

local add, offer = amendments.add, amendments.offer

return define("headers", function(fixed)
  local names = {}
  for name in pairs(fixed) do
    names[#names + 1] = name
  end

  local function amend(headers)
    for i = 1, #names do
      offer(headers, names[i], fixed[names[i]])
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
