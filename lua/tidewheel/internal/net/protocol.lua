--- Protocol classes, and binding one to a listener's options.
---
--- Every name on a connection is its handler's to assign. So what we rely on is under keys that are
--- not names, such as "tw.limits", and `self.limits` and its like are copies for the handler.
local Connection = require "tidewheel.internal.net.connection"
local access_log = require "tidewheel.log.access"
local core = require "tidewheel.core"
local limits = require "tidewheel.internal.net.limits"
local rules = require "tidewheel.options"
local schema = require "tidewheel.schema"
local spelling = require "tidewheel.schema.spelling"

local protocol = {}

---@class tw.Protocol: tw.Connection
---@field protocol_name string
---@field schema? tw.Fields # its own options; with these, any other is refused
---@field listen_address? string # of the listener that accepted it, as bound
---@field origin? tw.Protocol # after `become`, the class that it began with
---@field limits? tw.Limits # its own defaults, and further limits
---@field access_log? tw.LogFile # if the listener names one
---@field ["tw.is_forwarder"]? fun(peer: string): boolean # max_per_address spares such a peer
---@field patient? boolean # time spent in event_step, other than reading, is not idle time
---@field configure? fun(self: tw.Protocol, options: table) # runs once for each listener
---@field describe_options? fun(options: table): string[] # for `tidewheel check --routes`
---@field while_listening? async fun(self: tw.Protocol) # a fiber that ends with the listener
---@field init? async fun(self: tw.Protocol) # runs once, at accept
---@field on_half_close? async fun(self: tw.Protocol) # the peer stopped sending during a step
---@field on_heartbeat? async fun(self: tw.Protocol, silence: number) # see `set_heartbeat`
---@field on_drain? async fun(self: tw.Protocol, reason: "reload"|"stop") # the worker is to end
---@field goodbye? async fun(self: tw.Protocol, reason: "reload"|"stop") # and now this is idle
---@field event_step async fun(self: tw.Protocol)
---@field ["tw.origin"] tw.Protocol # the listener's class, whatever the connection has become
---@field ["tw.access_log"]? tw.LogFile
---@field ["tw.sealed"]? true # it calls its methods on connections that other code holds too
---@field ["tw.keeps_input"]? true # what has come can still be read after a reset
---@field ["tw.policies"] table<table, tw.Policy> # its own, and those that `become` has led to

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
  end
  local refusal = type(handler) == "table" and getmetatable(handler).__not_a_protocol
  if refusal then error(refusal, 0) end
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

---@return tw.Policy policy
---@return tw.Protocol class
local function complete(class, mode)
  for name, method in pairs(Connection) do -- copied, since each level of lookup costs every call
    if class[name] == method then class[name] = method end
  end
  local options, in_force, name = class["tw.options"], class["tw.limits"], class.protocol_name
  class.options, class.limits, class.access_log = options, in_force, class["tw.access_log"]
  if class.configure then class:configure(options) end
  local policy = core.policy(class, name, mode, in_force, class.patient)
  class["tw.policies"] = setmetatable({ [class] = policy }, { __mode = "k" })
  return policy, class
end

---Derives the class that one listener's connections have. What they have in common lives there,
---and costs them nothing each. Raises on a mistake in the options.
---@param handler? tw.Handler
---@param options table
---@param outgoing? boolean
---@return tw.Policy policy
---@return tw.Protocol class
function protocol.bind(handler, options, outgoing)
  local parent, mode = class_of(handler)
  options = check_options(parent, options, outgoing)
  local class = setmetatable({}, { __index = parent })
  class["tw.origin"], class["tw.options"], class["tw.outgoing"] = class, options, outgoing
  class["tw.limits"] = limits.resolve(protocol.declared(parent, "limits"), options.limits)
  if options.access_log and not outgoing then
    class["tw.access_log"] = access_log.open(options.access_log, options.access_log_format)
  end
  return complete(class, mode)
end

---What a connection becomes when its next handler is a function.
local FUNCTION = protocol.new "connection"
FUNCTION.limits = {
  idle_timeout = limits.CONNECTION.idle_timeout,
  max_line = limits.CONNECTION.max_line,
}

---@async
function FUNCTION:event_step() return self["tw.handler"](self) end

local HANDED_ON = { "tw.origin", "tw.options", "tw.outgoing", "tw.access_log", "listen_address" }

---The policy of the connections that began in `origin` and have become a `parent`.
local function successor(origin, parent, mode)
  local class = setmetatable({}, { __index = parent })
  if class.origin == nil then class.origin = origin end
  for _, key in ipairs(HANDED_ON) do
    class[key] = origin[key]
  end
  local declared = protocol.declared(parent, "limits") or {}
  local own = limits.resolve(declared)
  class["tw.limits"] = schema.merge(origin["tw.limits"])
  for name in pairs(declared) do
    class["tw.limits"][name] = own[name]
  end
  return (complete(class, mode))
end

---Hands the connection, with its fields and unread input, to another handler, which starts as at
---accept once the current step has returned. Limits that it does not declare stay as they are.
---@param handler tw.Handler
function Connection:become(handler)
  local parent, mode = class_of(handler or false)
  if mode == "once" then
    parent, self["tw.handler"] = FUNCTION, handler
  end
  local origin = self["tw.origin"]
  local policies = origin["tw.policies"]
  policies[parent] = policies[parent] or successor(origin, parent, mode)
  core.set_policy(self, policies[parent])
end

return protocol
