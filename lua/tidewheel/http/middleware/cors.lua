--- `http.cors`: lets other sites' pages read replies (the Fetch standard, "CORS protocol").
local amendments = require "tidewheel.http.server.amendments"
local define = require "tidewheel.http.middleware.define"
local origins = require "tidewheel.http.message.origins"
local reply = require "tidewheel.http.server.reply"
local request = require "tidewheel.http.server.request"

local offer = amendments.offer

local function listed(names) return names and table.concat(names, ", ") end

---What to send as `access-control-allow-origin`, if anything.
---@async
local function grant_for(req, allowed)
  if allowed == "*" then return "*" end
  local named = request.header(req, "origin")
  -- Any page can make its origin "null", by putting itself in a sandbox.
  if not named or named == "null" then return nil end
  if type(allowed) == "table" and not getmetatable(allowed) then
    return origins.is_listed(named, allowed) and named or nil
  end
  return allowed(named, req) and named or nil
end

local function answer_preflight(req, settings)
  return 204,
    {
      ["access-control-allow-methods"] = listed(settings.methods):upper(),
      ["access-control-allow-headers"] = listed(settings.headers)
        or request.header(req, "access-control-request-headers"),
      ["access-control-max-age"] = math.ceil((settings.max_age or 0) / 1000),
      vary = not settings.headers and "access-control-request-headers" or nil,
    }
end

local function is_preflight(req)
  return req.method == "OPTIONS"
    and request.header(req, "origin")
    and request.header(req, "access-control-request-method")
end

return define("cors", function(settings)
  local exposed = listed(settings.expose)

  local function amend(headers, grant)
    -- Without it, a cache would give one site the reply that was meant for another.
    if grant ~= "*" then offer(headers, "vary", "origin") end
    -- These are not merely offered, so that an upstream cannot grant more than we do.
    headers["access-control-allow-origin"] = grant
    headers["access-control-allow-credentials"] = grant and settings.credentials and "true" or nil
    if grant and exposed then offer(headers, "access-control-expose-headers", exposed) end
  end

  return function(app)
    ---@async
    return function(req)
      local grant = grant_for(req, settings.origins)
      amendments.add(req, function(headers) amend(headers, grant) end)
      if not is_preflight(req) then return app(req) end
      if grant then return answer_preflight(req, settings) end
      return reply.status(403, "Pages from this origin are not allowed")
    end
  end
end)
