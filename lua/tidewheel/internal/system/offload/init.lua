--- `tw.offload`: calls a module's function in a pool thread's Lua state.
local errors = require "tidewheel.internal.fiber.errors"
local offload = require "tidewheel.core.offload"
local parcel = require "tidewheel.internal.system.offload.parcel"
local pinned = require "tidewheel.internal.system.offload.pinned"

---@async
local function call(request, long) return offload.call(request, long, package.path, package.cpath) end

local function with_pinned_files(_, ...) return parcel.pack(pinned.files, ...) end

local function pin(files)
  for name, file in pairs(files) do
    if pinned.add(name, file) and pinned.on_new then pinned.on_new(name, file) end
  end
end

local function conclude(files, ok, ...)
  if files then pin(files) end
  if ok then return ... end
  local err, traceback = ...
  if type(err) == "string" then error(err .. "\n" .. traceback, 0) end
  errors.rethrow(err, traceback)
end

---Arguments and results are plain data, and are copied. An error is raised here, with the
---traceback of where it arose. If the wait is cancelled, a call that has begun runs to its end.
---@async
---@param module string # as for `require`
---@param name string
---@param ... any
---@return any ...
local function call_on_thread(module, name, ...)
  if type(module) ~= "string" or type(name) ~= "string" then
    error("offload: the names of a module and of a function in it expected", 2)
  end
  local request, long = parcel.pack(pinned.count, module, name, ...)
  local reply, long_reply = call(request, long)
  if reply == "" then
    reply, long_reply = call(with_pinned_files(parcel.unpack(request, long)))
  end
  return conclude(parcel.unpack(reply, long_reply))
end

return call_on_thread
