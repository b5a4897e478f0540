--- `tw.offload`: calls a module's function in a pool thread's Lua state.
local errors = require "tidewheel.errors"
local offload = require "tidewheel.core.offload"
local plain = require "tidewheel.core.plain"

local function conclude(_, ok, ...)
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
return function(module, name, ...)
  if type(module) ~= "string" or type(name) ~= "string" then
    error("offload: the names of a module and of a function in it expected", 2)
  end
  local reply = offload.call(plain.encode(module, name, ...), package.path, package.cpath)
  return conclude(plain.decode(reply))
end
