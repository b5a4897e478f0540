--- For text that is the same in request after request, such as a media type: a table that computes
--- each value once. Clients choose some of the keys, so it keeps only a few, and only short ones.

local MAX_KEYS, MAX_KEY_SIZE = 256, 128

---@generic K, V
---@param compute fun(key: K): V # depends on nothing but the key
---@return table<K, V>
local function remembered(compute)
  local count = 0
  local function add(known, key)
    local value = compute(key)
    if type(key) == "string" and #key <= MAX_KEY_SIZE or math.type(key) == "integer" then
      if count == MAX_KEYS then
        for old in pairs(known) do
          known[old] = nil
        end
      end
      known[key], count = value, count % MAX_KEYS + 1
    end
    return value
  end
  return setmetatable({}, { __index = add })
end

return remembered
