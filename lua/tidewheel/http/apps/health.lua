--- What a balancer asks, to know whether to send more.
local reply = require "tidewheel.http.server.reply"
local tw = require "tidewheel"

local function answer(status, text)
  local code, headers, body = reply.status(status, text)
  headers["cache-control"] = "no-store"
  return code, headers, body
end

---An app that answers 200, or 503 once the server is stopping or this worker drains.
---@param check? async fun(): any # a false result, or none, is a 503 too
---@return tw.App
return function(check)
  if check and not tw.is_callable(check) then error("health takes a function, or nothing", 2) end
  ---@async
  return function()
    if tw.is_draining() then return answer(503, "draining") end
    if check and not check() then return answer(503, "not ready") end
    return answer(200, "ok")
  end
end
