--- What watches, signals, datagram sockets and children have in common with connections.
local Connection = require "tidewheel.internal.net.connection"
local core = require "tidewheel.core"
local errors = require "tidewheel.internal.fiber.errors"
local watch = require "tidewheel.core.watch"

local object = {}

---@class tw.Object
---@field [any] any # fields of your own
---@field close fun(self: tw.Object) # a step that is under way goes on
---@field abort fun(self: tw.Object) # as `close`, and cancels the step too
---@field is_closed fun(self: tw.Object): boolean
---@field requeue fun(self: tw.Object) # steps it next turn, with or without an event
---@field spawn fun(self: tw.Object, fn: function, ...): tw.Fiber # a fiber that ends with it
---@field defer fun(self: tw.Object, fn: fun(object: tw.Object)) # a call once it has ended

---A function, or a class with `event_step` and perhaps `init`.
---@alias tw.Stepper table|async fun(self: any, ...)

---Where an object keeps what is ours, out of the way of its owner's fields.
object.STATE = setmetatable({}, { __name = "state" })

---Makes the class of one kind of object.
---@param name string
---@return any
function object.kind(name)
  local class = { __name = name, defer = Connection.defer }
  for method, fn in pairs(watch.methods) do
    class[method] = fn
  end
  return class
end

---The kind's methods over the handler's class. One from `tw.protocol` will do too.
---@param kind table
---@param handler? tw.Stepper|false
---@return table
function object.class(kind, handler)
  if handler == nil then return kind end
  local is_class = type(handler) == "table" and handler.event_step
  if not is_class and not core.is_callable(handler) then
    error("a handler must be a function, or a class with an event_step", 0)
  end
  local class = is_class and setmetatable({}, { __index = handler }) or { event_step = handler }
  for method, fn in pairs(kind) do
    class[method] = fn
  end
  return class
end

---@class tw.Source
---@field fd? integer
---@field events? "r"|"w"|"rw"
---@field mode? "level"|"edge"|"oneshot"
---@field owned? boolean # the descriptor closes with the object

---@param class table
---@param step? async fun(self: any, events: string, requeued: boolean) # none if it is passive
---@param source tw.Source
---@return any object
---@return string? message
---@return string? code
function object.new(class, step, source)
  return watch.new(class, step, source.fd, source.events, source.mode, source.owned)
end

---Calls `event_step` for one message. A failure is reported, and the next message is served.
---@async
---@param self any
function object.deliver(self, ...)
  local ok, err = xpcall(getmetatable(self).event_step, errors.trace, self, ...)
  if ok then return end
  local traceback = errors.traceback(err)
  if core.interrupted() then errors.rethrow(err, traceback) end
  errors.report(err, traceback, self)
end

return object
