--- `socket.select`, on the adapter's sockets and on anything else that has a `getfd`.
local tw = require "tidewheel"

---What to wait on, or nil for a closed socket, which LuaSocket passes over.
---@return any
local function handle_of(socket)
  if type(socket) == "table" and socket.stream then return socket.stream.conn end
  if type(socket) == "table" and socket.datagrams then return socket.datagrams.udp end
  local has_descriptor, fd = pcall(socket.getfd, socket)
  return has_descriptor and fd >= 0 and math.tointeger(fd) or nil
end

---@async
local function is_ready(socket, await, ms)
  if await == tw.await_read and socket.dirty and socket:dirty() then return true end
  local handle = handle_of(socket)
  if not handle then return false end
  local lost = type(handle) ~= "number" and handle:is_closed()
  return lost or await(handle, ms) == 1
end

---The sockets that are ready now, as a list that is also indexed by socket.
---@async
local function ready_among(sockets, await)
  local ready = {}
  for _, socket in ipairs(sockets) do
    if is_ready(socket, await, 0) then
      ready[#ready + 1] = socket
      ready[socket] = #ready
    end
  end
  return ready
end

---@async
local function await_any(nursery, readers, writers, ms)
  ---@async
  local function watch(socket, await)
    if is_ready(socket, await) then nursery.token:cancel() end
  end
  for await, sockets in pairs { [tw.await_read] = readers, [tw.await_write] = writers } do
    for _, socket in ipairs(sockets) do
      nursery:spawn(watch, socket, await)
    end
  end
  tw.await_sleep(ms)
  nursery.token:cancel()
end

---@async
---@param readers? table[]
---@param writers? table[]
---@param seconds? number
---@return table readable
---@return table writable
---@return string? phrase
return function(readers, writers, seconds)
  readers, writers = readers or {}, writers or {}
  tw.nursery(await_any, readers, writers, seconds and seconds >= 0 and seconds * 1000 or math.huge)
  local readable, writable =
    ready_among(readers, tw.await_read), ready_among(writers, tw.await_write)
  return readable, writable, not (readable[1] or writable[1]) and "timeout" or nil
end
