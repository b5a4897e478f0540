--- `http.rate_limit`: so many requests in each period, counted in `tidewheel.shared`. A client's
--- period begins with its first request.
local crypto = require "tidewheel.crypto"
local define = require "tidewheel.http.middleware.define"
local ip = require "tidewheel.core.ip"
local log = require "tidewheel.log"
local reply = require "tidewheel.http.server.reply"
local rules = require "tidewheel.http.middleware.rules"
local shared = require "tidewheel.shared"

local LONGEST_KEY = 64
local MAPPED_IPV4 = ("\0"):rep(10) .. "\xff\xff"

---An IPv6 subscriber has a whole /64 to choose addresses from, so that counts as one client.
local function address_of(req)
  local peer = req.peer
  local bytes = peer:find "^%[" and ip.parse(peer:match "^%[([%x:.]*)")
  if not bytes then return peer:match "^[^:]*" end
  if bytes:sub(1, 12) == MAPPED_IPV4 then return ("%d.%d.%d.%d"):format(bytes:byte(13, 16)) end
  return crypto.hex(bytes:sub(1, 8))
end

---A name has a mark before it, so that nobody can use up an address's count by taking it as theirs.
---@async
---@return string? # nil for a request that is not limited
local function client_of(req, key)
  local name = key and key(req)
  if name == nil then return address_of(req) end
  if name == false then return nil end
  if type(name) ~= "string" and type(name) ~= "number" then
    error("a rate limit's key must give a string, a number, nil or false, not a " .. type(name), 0)
  end
  name = tostring(name)
  return #name > LONGEST_KEY and "#" .. crypto.sha256_hex(name) or "=" .. name
end

---@async
local function refuse(key, period)
  local ends = period > 1000 and shared.get("end " .. key)
  local seconds = math.ceil(period / 1000)
  if ends then seconds = math.max(math.min(ends - os.time(), seconds), 1) end
  return reply.status(429, nil, { ["retry-after"] = seconds })
end

return define("rate_limit", function(settings, where)
  local limit, period = rules.parse_rate(settings.rate) --[[@as integer]]
  -- Every worker must come to the same name, so it is made from the place in the source.
  local name = ("%s %d %d"):format(settings.name or where, limit, math.ceil(period))
  local prefix, lifetime = "rate " .. crypto.sha256_hex(name):sub(1, 12), period + 0.0

  return function(app)
    ---@async
    return function(req)
      local client = client_of(req, settings.key)
      if not client then return app(req) end
      local key = prefix .. client
      local count, problem = shared.incr(key, 1, lifetime)
      if not count then
        log.sparingly("error", "rate limit", "a rate limit cannot count requests: %s", problem)
        if settings.if_down == "refuse" then return reply.status(503) end
      elseif count > limit then
        return refuse(key, period)
      elseif count == 1 and period > 1000 then
        shared.set("end " .. key, os.time() + math.ceil(period / 1000) + 1, lifetime)
      end
      return app(req)
    end
  end
end)
