--- `tw.await_read` and `tw.await_write`, on our own connections and on anyone's descriptors.
local core = require "tidewheel.core"
local objects = require "tidewheel.core.watch"
local units = require "tidewheel.schema.units"

---Nothing tells us when another library closes its handle, so a long wait looks now and then.
local FIRST_LOOK, LONGEST_LOOK = 25, 1000

---@alias tw.Handle tw.Connection|integer|file*|table|userdata

---@class tw.Watched
---@field handle tw.Handle
---@field fd integer
---@field descriptor tw.Descriptor
---@field waits integer

---@type table<integer, tw.Watched>
local watched = {}

local Watched = {}

---@param entry tw.Watched
function Watched.__close(entry)
  entry.waits = entry.waits - 1
  if entry.waits > 0 then return end
  entry.descriptor:close()
  if watched[entry.fd] == entry then watched[entry.fd] = nil end
end

---@param handle any
---@return integer? fd # nil if the handle is closed
local function descriptor_of(handle)
  if math.type(handle) then return math.tointeger(handle) end
  if io.type(handle) then return core.fileno(handle) end
  local indexable = type(handle) == "table" or type(handle) == "userdata"
  local fd = indexable and (handle.pollfd or handle.getfd or handle.fileno)
  if not fd then
    error(
      "expected a connection, a descriptor, a file or an object with pollfd, getfd or fileno",
      0
    )
  end
  if type(fd) == "function" then fd = select(2, pcall(fd, handle)) end
  return math.type(fd) and fd >= 0 and math.tointeger(fd) or nil
end

---@return tw.Watched? entry
---@return string? reason
local function watch(handle, fd)
  local entry = watched[fd] ---@type tw.Watched?
  if entry and descriptor_of(entry.handle) ~= fd then -- closed, and its number reused
    entry.descriptor:close()
    entry = nil
  end
  if not entry then
    local descriptor, reason = core.descriptor(fd)
    if not descriptor then return nil, reason end
    entry = setmetatable({ handle = handle, fd = fd, descriptor = descriptor, waits = 0 }, Watched)
    watched[fd] = entry
  end
  entry.waits = entry.waits + 1
  return entry
end

---@async
local function await(name, direction, handle, ms)
  if type(ms) == "string" then ms = units.duration(ms) or ms end
  if ms ~= nil and not (math.type(ms) and ms >= 0) then
    error(
      ("bad argument #2 to '%s' (a duration in milliseconds, not negative, expected)"):format(name),
      2
    )
  end
  if objects.is_open(handle) then return objects.await(handle, name, direction:sub(1, 1), ms) end
  local ours = core.is_connection(handle)
  if ours and not core.connection.is_closed(handle) then
    return core.await_ready(handle, direction, ms)
  end

  local fd = not ours and descriptor_of(handle)
  if not fd then error(name .. ": the handle is closed", 2) end
  local entry <close>, problem = watch(handle, fd)
  if problem == "closed" then error(name .. ": the handle is closed", 2) end
  if not entry then return -1, problem end

  local deadline, look = core.now() + (ms or math.huge), FIRST_LOOK
  while true do
    local left = math.max(deadline - core.now(), 0)
    local ready, reason = core.await_ready(entry.descriptor, direction, math.min(left, look))
    if descriptor_of(handle) ~= fd then return -1, "closed" end
    if ready == 1 then return 1 end
    if reason ~= "timeout" or left <= look then return ready, reason end
    look = math.min(2 * look, LONGEST_LOOK)
  end
end

local readiness = { descriptor_of = descriptor_of }

---@param fd integer
---@return tw.Handle? # someone else's handle with this number, if a fiber is waiting on it
function readiness.handle_on(fd) return watched[fd] and watched[fd].handle end

---Waits until a read would not block. End of input and errors count as ready.
---@async
---@param handle tw.Handle
---@param ms? number|string # nil for no limit, 0 for one look
---@return 1|-1 ready
---@return "timeout"|"closed"|"unwatchable"? reason
function readiness.await_read(handle, ms) return await("await_read", "read", handle, ms) end

---Waits until a write would not block.
---@async
---@param handle tw.Handle
---@param ms? number|string # nil for no limit, 0 for one look
---@return 1|-1 ready
---@return "timeout"|"closed"|"unwatchable"? reason
function readiness.await_write(handle, ms) return await("await_write", "write", handle, ms) end

return readiness
