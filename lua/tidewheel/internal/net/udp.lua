--- `tw.udp`: datagram sockets.
local core = require "tidewheel.core"
local datagram = require "tidewheel.core.datagram"
local log = require "tidewheel.log"
local names = require "tidewheel.internal.net.names"
local object = require "tidewheel.internal.net.object"
local schema = require "tidewheel.schema"
local watch = require "tidewheel.core.watch"

local receive, send, deliver = datagram.receive, datagram.send, object.deliver

---@class tw.Udp: tw.Object
---@field address string # as bound: port 0 has become a real one
---@field port integer
local Udp = object.kind "tw.Udp"
Udp.fileno = watch.fileno

---The next datagram, whole, and who sent it.
---@async
---@return string? data
---@return string? peer # or the message
---@return string? code
function Udp:receive()
  core.check_wait "receive"
  core.pace()
  while true do
    local data, peer, code = receive(self)
    if data then return data, peer end
    if data == nil then return nil, peer, code end
    watch.await(self, "receive", "r", nil, true)
  end
end

---Sends one datagram. Waits only while the kernel has no room, or to resolve a name.
---@async
---@param data string
---@param address? string # the socket's `peer`
---@return true? ok
---@return string? message
---@return string? code
function Udp:send(data, address)
  core.check_wait "send"
  while true do
    local sent, problem, code = send(self, data, address)
    if sent then return true end
    if sent == false then
      watch.await(self, "send", "w", nil, true)
    elseif code == "bad_address" and address and names.split(address) then
      address, problem, code = names.pick(address, self["tw.address"]:find "^%[" ~= nil)
      if not address then return nil, problem, code end
    else
      return nil, problem, code
    end
  end
end

---@async
---@param self tw.Udp
local function step(self, _, requeued)
  if requeued then deliver(self) end
  while true do
    local data, peer, code = receive(self)
    if data then
      deliver(self, data, peer)
    elseif data == false or code == "closed" then
      return
    else
      log.debug("udp %s: %s", self["tw.address"], peer) -- about something that we sent earlier
    end
    core.pace()
  end
end

---@class tw.UdpOptions
---@field peer? string # the only address to hear from, and where `send` goes by default
---@field broadcast? boolean
---@field receive_buffer? integer|string

local OPTIONS = schema.record {
  fields = { peer = schema.string(), broadcast = schema.boolean(), receive_buffer = schema.size() },
}

local function open(address, options)
  local peer, problem, code
  if options.peer then
    peer, problem, code = names.pick(options.peer, address and address:find "^%[" ~= nil)
    if not peer then return nil, problem, code end
  end
  local v6 = peer and peer:find "^%[" ~= nil
  address, problem, code = names.pick(address or v6 and "[::]:0" or "0.0.0.0:0", v6)
  if not address then return nil, problem, code end
  return datagram.open(address, peer, options.broadcast, options.receive_buffer)
end

---Calls `event_step(self, data, peer)` for each datagram; without a handler, `receive` gives them.
---@param address? string # "host:port" or "[::1]:port"; any port of every interface
---@param handler? tw.Stepper
---@param options? tw.UdpOptions
---@return tw.Udp? socket
---@return string? message
---@return string? code
local function open_udp(address, handler, options)
  local class = object.class(Udp, handler)
  local fd, problem, code = open(address, schema.check(OPTIONS, options or {}))
  if not fd then return nil, problem, code end
  local source = { fd = fd, events = "r", mode = "edge", owned = true }
  local self, why, its_code = object.new(class, handler and step, source)
  if not self then return nil, why, its_code end
  self.address = core.bound_address(fd)
  self["tw.address"] = self.address
  self.port = math.tointeger(self.address:match "%d+$")
  if handler then watch.hold_loop(self) end
  return self
end

return open_udp
