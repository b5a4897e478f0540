--- Listeners behind a balancer. Their connections begin in a class that finds out who the client
--- is, and only then enter the protocol's own, which so has nothing to check later.
local log = require "tidewheel.log"
local networks = require "tidewheel.internal.net.networks"
local protocol = require "tidewheel.internal.net.protocol"
local wire = require "tidewheel.core.balancer"

local NO_HEADER = "%s is named in proxy_protocol, but sent no valid PROXY header"

local balancer = {}

---The policy for a listener to accept with, in place of the protocol's own policy and TLS.
---@param class tw.Protocol
---@param policy tw.Policy
---@param context? tw.TlsContext
---@return tw.Policy
function balancer.reception(class, policy, context)
  local sends_header = networks.matcher(class["tw.options"].proxy_protocol or {})
  local carries_many = class["tw.is_forwarder"] or networks.matcher {}
  local Reception = protocol.new(class.protocol_name)

  ---So it is drained with the listener's other connections.
  function Reception:configure()
    self["tw.origin"], self.origin = class, class
  end

  ---@async
  function Reception:init()
    if sends_header(self:peer()) then
      local ok, _, code = wire.read_header(self)
      if code == "bad_data" then log.sparingly("warn", NO_HEADER, NO_HEADER, self:peer()) end
      if not ok then return self:close() end
    end
    wire.admit(self, policy, context, not carries_many(self:peer()))
  end

  Reception.event_step = Reception.close
  return (
    protocol.bind(Reception, { limits = { first_timeout = class["tw.limits"].handshake_timeout } })
  )
end

return balancer
