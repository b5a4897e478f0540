--- `tw.watch`: an `event_step` for a descriptor that something else reads and writes.
local object = require "tidewheel.internal.net.object"
local readiness = require "tidewheel.internal.fiber.readiness"
local schema = require "tidewheel.schema"
local watch = require "tidewheel.core.watch"

---@class tw.Watch: tw.Object
---@field handle tw.Handle # what is watched
---@field rearm fun(self: tw.Watch, events?: "r"|"w"|"rw"|"") # "" pauses it
local Watch = object.kind "tw.Watch"
Watch.rearm, Watch.fileno = watch.rearm, watch.fileno

---@class tw.WatchOptions
---@field events? "r"|"w"|"rw" # "r"
---@field mode? "level"|"edge"|"oneshot" # "level"

local OPTIONS = schema.record {
  fields = {
    events = schema.choice { of = { "r", "w", "rw", "" }, default = "r" },
    mode = schema.choice { of = { "level", "edge", "oneshot" } },
  },
}

---@async
local function step(self, events) return getmetatable(self).event_step(self, events) end

---Calls `event_step(self, events)` when `handle` is ready. Close the watch before the handle.
---@param handle tw.Handle
---@param handler tw.Stepper
---@param options? tw.WatchOptions
---@return tw.Watch? watch
---@return string? message
---@return string? code
local function watch_handle(handle, handler, options)
  options = schema.check(OPTIONS, options or {}) --[[@as tw.WatchOptions]]
  local fd = readiness.descriptor_of(handle)
  if not fd then error("watch: the handle is closed", 2) end
  local source = { fd = fd, events = options.events, mode = options.mode }
  local self, problem, code = object.new(object.class(Watch, handler or false), step, source)
  if not self then return nil, problem, code end
  self.handle, self["tw.handle"] = handle, handle -- it must not be collected while it is watched
  watch.hold_loop(self)
  return self
end

return watch_handle
