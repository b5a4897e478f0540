--- What was lately made for one reader, kept for the next. There are two generations: when the new
--- one is full or old enough, the one before it is forgotten.
local MAX_BYTES, MAX_SECONDS = 2 * 1024 * 1024, 300 -- of a generation
local MAX_VALUE = MAX_BYTES // 16
local OVERHEAD = 128

local new, old, bytes, since = {}, {}, 0, 0

local function renew_if_due()
  local age = math.abs(os.time() - since)
  if bytes < MAX_BYTES and age < MAX_SECONDS then return end
  new, old, bytes, since = {}, age < 2 * MAX_SECONDS and new or {}, 0, os.time()
end

---A store without a location is a user's own, whose articles may change, so nothing of it is kept.
---@async
---@param view tw.archive.View
---@param key string # names, within the group, all that the value depends on
---@param make async fun(view: tw.archive.View, ...): string?, boolean? # true: do not keep it
---@return string?
local function recall(view, key, make, ...)
  local location = view.store.location
  if not location then return (make(view, ...)) end
  renew_if_due()
  key = location .. "\n" .. view.group.name .. "\n" .. key
  if new[key] or old[key] then return new[key] or old[key] end
  local value, is_passing = make(view, ...)
  if value and #value <= MAX_VALUE and not is_passing then
    new[key], bytes = value, bytes + #key + #value + OVERHEAD
  end
  return value
end

return recall
