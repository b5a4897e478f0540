--- Values on their way to or from another thread, as two strings. The first long string among
--- them travels as it is, which spares it three of the five copies that encoding would make.
local plain = require "tidewheel.core.plain"

local parcel = { pack = plain.encode_short }

local function restore(long, _, place, ...)
  if not place then return ... end
  local values = table.pack(...)
  values[place] = long
  return table.unpack(values, 1, values.n)
end

---@param encoded string
---@param long string
---@return any ...
function parcel.unpack(encoded, long) return restore(long, plain.decode(encoded)) end

return parcel
