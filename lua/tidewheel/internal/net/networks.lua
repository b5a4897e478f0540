--- Sets of IP addresses, written as "192.0.2.1", "192.0.2.0/24" or "2001:db8::/32". "unix:" stands
--- for every peer on a Unix socket.
local ip = require "tidewheel.core.ip"

local networks = {}

---The 128 bits of an address, as two integers.
---@return integer? high, integer? low
local function halves(text)
  local bytes = ip.parse(text)
  if bytes then return (">i8i8"):unpack(bytes) end
end

local function parse(text)
  local host, length = tostring(text):match "^([%x:.]+)/(%d%d?%d?)$"
  host = host or tostring(text):match "^[%x:.]+$" or ""
  local high, low = halves(host)
  local width = host:find ":" and 128 or 32
  local spare = width - (tonumber(length) or width)
  if not high or spare < 0 then
    error(('"%s" is not an IP address or a network such as "192.0.2.0/24"'):format(text), 0)
  end
  return {
    high = high,
    low = low,
    high_mask = -1 << math.max(spare - 64, 0),
    low_mask = -1 << spare,
  }
end

---Makes a test for addresses as `conn:peer()` gives them. Raises on a mistake in the list.
---@param list string|string[]
---@return fun(address: string): boolean
function networks.matcher(list)
  local parsed, has_unix = {}, false
  for _, text in ipairs(type(list) == "table" and list or { list }) do
    has_unix = has_unix or text == "unix:"
    parsed[#parsed + 1] = text ~= "unix:" and parse(text) or nil
  end
  return function(address)
    if address == "unix:" then return has_unix end
    local high, low = halves(address:match "^%[?([%x:.]+)%]?:%d+$" or "")
    for _, net in ipairs(high and parsed or {}) do
      if (high ~ net.high) & net.high_mask | (low ~ net.low) & net.low_mask == 0 then
        return true
      end
    end
    return false
  end
end

return networks
