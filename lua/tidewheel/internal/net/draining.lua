--- For work that has no end of its own, such as an event stream: a worker that drains ends it.
local draining = {}

---@type table<tw.Channel, true>
local channels = setmetatable({}, { __mode = "k" })
local near, begun = false, false

---Has the channel shut down when the worker begins to drain.
---@param channel tw.Channel
function draining.shuts(channel)
  channels[channel] = true
  if begun then channel:shutdown() end
end

---The server is about to stop, but still serves everyone while its balancer finds out.
function draining.announce() near = true end

---@return boolean
function draining.is_near() return near or begun end

function draining.begin()
  begun = true
  for channel in pairs(channels) do
    channel:shutdown()
  end
end

return draining
