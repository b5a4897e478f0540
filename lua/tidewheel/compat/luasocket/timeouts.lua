--- LuaSocket's two time limits, in seconds: one for each wait, and one for a whole call.
local tw = require "tidewheel"

local timeouts = {}

---@class tw.CompatTimed
---@field block? number # milliseconds
---@field total? number

---The `settimeout` method.
---@param socket tw.CompatTimed
---@param seconds? number # nil or negative for no limit
---@param mode? string
function timeouts.set(socket, seconds, mode)
  local ms = seconds and seconds * 1000
  socket[mode and mode:find "^[tr]" and "total" or "block"] = ms and ms >= 0 and ms or nil
  return 1
end

---The `gettimeout` method.
---@param socket tw.CompatTimed
function timeouts.get(socket) return (socket.block or -1000) / 1000, (socket.total or -1000) / 1000 end

---The limit for a call that waits once.
---@param socket tw.CompatTimed
---@return number? ms
function timeouts.once(socket)
  local block, total = socket.block, socket.total
  return block and total and math.min(block, total) or block or total
end

---The limits for a call that starts now and may wait several times.
---@param socket tw.CompatTimed
---@return tw.CompatPatience
function timeouts.patience(socket)
  local block, deadline = socket.block, socket.total and tw.now() + socket.total
  return function() return deadline and math.min(deadline - tw.now(), block or math.huge) or block end
end

return timeouts
