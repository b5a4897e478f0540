local core = require "tidewheel.core"
local scopes = require "tidewheel.internal.fiber.scopes"

---Waits for one of a pool's places. Outside a fiber nobody could give one back, so it does not.
---@async
---@param permits tw.Gate
---@param deadline number
---@return true? ok, string? message, "timeout"|"overloaded"? code
return function(permits, deadline)
  if permits:try_acquire() then return true end
  if core.current() then
    local ms = math.max(deadline - core.now(), 0)
    local acquired, problem, code = scopes.within(ms, permits.acquire, permits)
    if code ~= "timeout" then return acquired, problem, code end
  end
  return nil, "no connection came free in time", "timeout"
end
