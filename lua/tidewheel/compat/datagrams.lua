--- A UDP socket with the results that LuaSocket and OpenResty share.
local common = require "tidewheel.compat.common"
local tw = require "tidewheel"

---@class tw.CompatDatagrams
---@field udp tw.Udp
local Datagrams = {}
Datagrams.__index = Datagrams

---@async
---@param address? string # to bind
---@param peer? string
---@return tw.CompatDatagrams? socket
---@return string? phrase
function Datagrams.open(address, peer)
  local udp, problem = common.within(nil, tw.udp, address, nil, { peer = peer })
  if not udp then return nil, problem end
  return setmetatable({ udp = udp }, Datagrams), nil
end

function Datagrams:close() self.udp:close() end

Datagrams.__gc = Datagrams.close

---@async
---@param data string
---@param address? string
---@return true? ok
---@return string? phrase
function Datagrams:send(data, address)
  return common.within(nil, self.udp.send, self.udp, data, address)
end

---@async
---@param size? integer # a longer datagram is cut
---@param ms? number
---@return string? data
---@return string sender # or the phrase
function Datagrams:receive(size, ms)
  local data, sender = common.within(ms, self.udp.receive, self.udp)
  return data and data:sub(1, size), sender --[[@as string]]
end

return Datagrams
