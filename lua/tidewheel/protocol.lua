--- Protocol classes, and binding one to a listener's options.
local Connection = require "tidewheel.connection"
local access_log = require "tidewheel.access_log"
local core = require "tidewheel.core"
local limits = require "tidewheel.limits"
local rules = require "tidewheel.options"
local schema = require "tidewheel.schema"
local spelling = require "tidewheel.schema.spelling"

local protocol = {}

---Where a class keeps its own profile, and those that its connections have gone on to.
local SUCCESSORS = setmetatable({}, { __name = "successors" })

---@class tw.Protocol: tw.Connection
---@field protocol_name string
---@field schema? tw.Fields # its own options; with these, any other is refused
---@field listen_address? string # of the listener that accepted it, as bound
---@field origin? tw.Protocol # after `become`, the class that it began with
---@field limits? tw.Limits # its own defaults, and further limits
---@field access_log? tw.LogFile # if the listener names one
---@field is_forwarder? fun(peer: string): boolean # max_per_address spares such a peer
---@field patient? boolean # time spent in event_step, other than reading, is not idle time
---@field configure? fun(self: tw.Protocol, options: table) # runs once for each listener
---@field while_listening? async fun(self: tw.Protocol) # a fiber that ends with the listener
---@field init? async fun(self: tw.Protocol) # runs once, at accept
---@field on_drain? async fun(self: tw.Protocol, reason: "reload"|"stop") # the worker is to end
---@field goodbye? async fun(self: tw.Protocol, reason: "reload"|"stop") # and now this is idle
---@field event_step async fun(self: tw.Protocol)

---@alias tw.Handler tw.Protocol|async fun(conn: tw.Connection)

---Makes a class whose instances are connections.
---@param name string
---@param parent? tw.Protocol
---@return tw.Protocol
function protocol.new(name, parent)
  if type(name) ~= "string" then error("bad argument #1 to 'protocol' (a name expected)", 2) end
  if parent ~= nil and not (type(parent) == "table" and parent.protocol_name) then
    error("bad argument #2 to 'protocol' (a class from tw.protocol expected)", 2)
  end
  local class = setmetatable({ protocol_name = name }, { __index = parent or Connection })
  return class --[[@as tw.Protocol]]
end

---@return string # what is most likely wrong with something that is no handler
local function diagnose(handler)
  if handler == true then return ", not true (does its module return it?)" end
  if type(handler) ~= "table" then return ", not " .. schema.show(handler or nil) end
  if not handler.protocol_name then return ", not a plain table" end
  for name in pairs(handler) do
    if spelling.nearest(name, { event_step = "event_step" }) then
      return (", but %s has only %s"):format(handler.protocol_name, name)
    end
  end
  return (", but %s has none"):format(handler.protocol_name)
end

---@param handler? tw.Handler
---@return table class
---@return "passive"|"once"|"stepped" mode
local function class_of(handler)
  if type(handler) == "table" and handler.event_step and handler.protocol_name then
    return handler, "stepped"
  end
  if handler ~= nil and not core.is_callable(handler) then
    local rule = "a protocol must be a function, or a class from tw.protocol with an event_step"
    error(rule .. diagnose(handler), 0)
  elseif type(handler) == "table" and getmetatable(handler).__name == "tw.Router" then
    error("a router is an HTTP app, not a protocol: serve it with http.listen", 0)
  end
  local class = protocol.new "connection"
  class.event_step = handler --[[@as function]]
  return class, handler and "once" or "passive"
end

---What a class and its ancestors declare, or nil if none of them does.
---@param class any
---@param member "schema"|"limits"
---@return table?
function protocol.declared(class, member)
  if type(class) ~= "table" then return nil end
  local inherited = protocol.declared((getmetatable(class) or {}).__index, member)
  local own = rawget(class, member)
  return own and schema.merge(inherited, own) or inherited
end

local function check_options(class, options, outgoing)
  local own = protocol.declared(class, "schema")
  local common = outgoing and rules.CONNECT or rules.LISTEN
  local fields = schema.merge(common, own or not outgoing and { starttls = rules.STARTTLS } or nil)
  for name in pairs(type(options) == "table" and options or {}) do
    if not fields[name] and limits.CONNECTION[name] then
      error(("%s belongs in limits: { limits = { %s = ... } }"):format(name, name), 0)
    end
  end
  return schema.check(schema.record { fields = fields, open = not own }, options)
end

---@return tw.Profile profile
---@return tw.Protocol class
local function complete(class, mode)
  for name, method in pairs(Connection) do -- copied, since each level of lookup costs every call
    if class[name] == method then class[name] = method end
  end
  if class.configure then class:configure(class.options) end
  local profile = core.profile(class, class.protocol_name, mode, class.limits, class.patient)
  class[SUCCESSORS] = setmetatable({ [class] = profile }, { __mode = "k" })
  return profile, class
end

---Derives the class that one listener's connections have. What they have in common lives there,
---and costs them nothing each. Raises on a mistake in the options.
---@param handler? tw.Handler
---@param options table
---@param outgoing? boolean
---@return tw.Profile profile
---@return tw.Protocol class
function protocol.bind(handler, options, outgoing)
  local parent, mode = class_of(handler)
  options = check_options(parent, options, outgoing)
  local class = setmetatable({ options = options, outgoing = outgoing }, { __index = parent })
  class.limits = limits.resolve(protocol.declared(parent, "limits"), options.limits)
  if options.access_log and not outgoing then
    class.access_log = access_log.open(options.access_log, options.access_log_format)
  end
  return complete(class, mode)
end

local FUNCTION = protocol.new "connection"
FUNCTION.limits = {
  idle_timeout = limits.CONNECTION.idle_timeout,
  max_line = limits.CONNECTION.max_line,
}

---The profile of the connections that began in `origin` and have become a `parent`.
local function successor(origin, parent, mode)
  local class = setmetatable({ origin = origin }, { __index = parent })
  class.options, class.outgoing = origin.options, origin.outgoing
  class.listen_address, class.access_log = origin.listen_address, origin.access_log
  local declared = protocol.declared(parent, "limits") or {}
  local own = limits.resolve(declared)
  class.limits = schema.merge(origin.limits)
  for name in pairs(declared) do
    class.limits[name] = own[name]
  end
  return (complete(class, mode))
end

---Hands the connection, with its fields and unread input, to another handler, which starts as at
---accept once the current step has returned. Limits that it does not declare stay as they are.
---@param handler tw.Handler
function Connection:become(handler)
  local parent, mode = class_of(handler or false)
  if mode == "once" then parent = FUNCTION end
  local origin = self.origin or getmetatable(self)
  local successors = origin[SUCCESSORS]
  successors[parent] = successors[parent] or successor(origin, parent, mode)
  core.set_profile(self, successors[parent])
  local step = mode == "once" and handler or parent.event_step
  if self.event_step ~= step then self.event_step = step end
end

return protocol
