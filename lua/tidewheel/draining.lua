--- For work that has no end of its own, such as an event stream: a worker that drains ends it.
local draining = {}

---@type table<tw.Channel, true>
local channels = setmetatable({}, { __mode = "k" })
local begun = false

---Has the channel shut down when the worker begins to drain.
---@param channel tw.Channel
function draining.shuts(channel)
  channels[channel] = true
  if begun then channel:shutdown() end
end

function draining.begin()
  begun = true
  for channel in pairs(channels) do
    channel:shutdown()
  end
end

return draining
