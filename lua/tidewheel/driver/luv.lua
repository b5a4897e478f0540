--- The driver for libuv, through luv.
local Driver = require "tidewheel.driver"
local Gathered = require "tidewheel.driver.gathered"
local binding = require "tidewheel.core.driver"

local LONGEST_MS = 1 << 53

---Handles are only stopped until `reset`: luv crashes at exit if one is still closing.
---@class tw.LuvDriver: tw.GatheredDriver
---@field uv table
---@field poll? table
---@field polled? tw.PollSet
---@field prepare? table
---@field spare_timers table[]
---@field may_block boolean
---@field rang boolean
local Luv = Gathered:extend()

---@param uv table # the luv module
---@return tw.LuvDriver
function Luv.open(uv) return Luv:create { uv = uv, spare_timers = {} } end

function Luv:listen()
  if self.polled ~= self.set then
    if self.poll then self.poll:close() end
    self.poll, self.polled = assert(self.uv.new_poll(self.set:pollfd())), self.set
  end
  self.poll:start("r", function() Gathered.guard(self.dispatch, self) end)
end

function Luv:ignore() self.poll:stop() end

function Luv:timer(ms, callback)
  Gathered.check_timer(ms, callback)
  local timer, id = table.remove(self.spare_timers) or self.uv.new_timer(), {}
  self.uv.update_time() -- libuv counts from when it last polled
  timer:start(math.ceil(math.min(ms, LONGEST_MS)), 0, function()
    self:cancel_timer(id)
    self.rang = true
    Gathered.guard(callback)
  end)
  return self:_track_timer(id, timer)
end

function Luv:cancel_timer(id)
  local was_pending, timer = self:_untrack_timer(id)
  if not was_pending then return false end
  timer:stop()
  table.insert(self.spare_timers, timer)
  return true
end

---Before 1.45, libuv runs the timers that are due and then blocks regardless of what they did.
function Luv:stop_short_of_blocking()
  self.prepare = self.uv.new_prepare()
  self.prepare:unref()
  self.prepare:start(function()
    if self.may_block and (self.rang or binding.has_news()) then self.uv.stop() end
  end)
end

function Luv:step(may_block)
  if self.uv.loop_mode() then error("libuv cannot be driven from inside uv.run", 0) end
  if not self.prepare then self:stop_short_of_blocking() end
  self.may_block, self.rang = may_block, false
  self.uv.run(may_block and "once" or "nowait")
  self.may_block = false
end

function Luv:is_alive()
  if self.poll then self.poll:unref() end
  local alive = self.uv.loop_alive()
  if self.poll then self.poll:ref() end
  return alive
end

function Luv:reset()
  Driver.reset(self)
  local handles = self.spare_timers
  handles[#handles + 1] = self.poll
  handles[#handles + 1] = self.prepare
  self.spare_timers, self.poll, self.polled, self.prepare = {}, nil, nil, nil
  for _, handle in ipairs(handles) do
    if not handle:is_closing() then handle:close() end
  end
  if handles[1] and not self.uv.loop_mode() then self.uv.run "nowait" end
  return true
end

return Luv
