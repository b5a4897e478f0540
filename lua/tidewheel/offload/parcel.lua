--- Values on their way to or from another thread, as two strings. The first long string among
--- them travels as it is, which spares it three of the five copies that encoding would make.
local plain = require "tidewheel.core.plain"

local LONG <const> = 4096
local MAX_SEARCHED <const> = 12 -- each `select` costs as much as all the values

local parcel = {}

---@param ... any # plain data
---@return string encoded
---@return string long # empty if there is none
function parcel.pack(...)
  for i = 1, math.min(select("#", ...), MAX_SEARCHED) do
    local value = select(i, ...)
    if type(value) == "string" and #value >= LONG then
      local values = table.pack(...)
      values[i] = nil
      return plain.encode(i, table.unpack(values, 1, values.n)), value
    end
  end
  return plain.encode(nil, ...), ""
end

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
