--- `http.request_id`: names each request, in its reply, in both logs and to an upstream.
local amendments = require "tidewheel.http.server.amendments"
local crypto = require "tidewheel.crypto"
local define = require "tidewheel.http.middleware.define"
local log = require "tidewheel.log"
local request = require "tidewheel.http.server.request"
local tw = require "tidewheel"

local LONGEST, DIGITS, BATCH = 128, 32, 64

local drawn, used = "", 0

---Ids are drawn many at a time, since a call of OpenSSL's costs as much as a small request.
local function new_id()
  if used == #drawn then
    drawn, used = crypto.hex(crypto.random(BATCH * DIGITS // 2)), 0
  end
  used = used + DIGITS
  return drawn:sub(used - DIGITS + 1, used)
end

return define("request_id", function(settings)
  local name, is_believed = settings.header:lower(), settings.from and tw.networks(settings.from)

  ---The connection's peer counts, since `req.peer` may be the client whom a proxy speaks for.
  local function given_id(req)
    local id = is_believed and is_believed(req["tw.conn"]:peer()) and request.header(req, name)
    return id and #id <= LONGEST and id:match "^[%w_.:=+/@;-]+$"
  end

  local function amend(headers, _, req) headers[name] = req["tw.id"] end

  return function(app)
    ---@async
    return function(req)
      local id = rawget(req, "tw.id") or given_id(req) or new_id()
      req.id, req["tw.id"], req.headers[name] = id, id, id
      log.tag { request_id = id }
      amendments.add(req, amend)
      return app(req)
    end
  end
end)
