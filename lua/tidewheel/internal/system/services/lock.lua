--- What lets one worker at a time run a single service, and when that last did its job.
---
--- Both live in a file in memory, which the master keeps through reloads and hands on in an
--- upgrade. The kernel frees the lock when its holder dies, and not before, so a worker that is
--- merely slow never runs beside its successor, as it could if the lock were a lease.
local disk = require "tidewheel.core.disk"
local supervisor = require "tidewheel.internal.system.supervisor"

local TIME = "d" -- by `tw.now`, whose clock all the processes of a machine share

---By the service's name. Workers inherit one open file, so each must open it again to lock it.
---@type table<string, string>
local paths = {}

---@class tw.ServiceLock
---@field private path string
---@field private held any
local Lock = {}
Lock.__index = Lock

---@async
---@param name string
---@return tw.ServiceLock? lock # nil if another worker has it
function Lock.try(name)
  if not paths[name] then
    paths[name] = "/proc/self/fd/" .. supervisor.memory("service " .. name, TIME:packsize())
  end
  local held, problem = disk.lock(paths[name], 0)
  if problem then error("cannot take its lock: " .. problem, 0) end
  return held and setmetatable({ path = paths[name], held = held }, Lock) or nil
end

function Lock:__close() local _held <close> = self.held end

---@return number? time # nil if the job has never been done
function Lock:last_run()
  local file <close> = assert(io.open(self.path, "rb"))
  local time = TIME:unpack(file:read "a")
  return time > 0 and time or nil
end

---@param time number
function Lock:note_run(time)
  local file <close> = assert(io.open(self.path, "r+b"))
  assert(file:write(TIME:pack(time)))
end

return Lock
