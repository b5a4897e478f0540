--- What lets one worker at a time run a single service, and when that last did its job.
---
--- Both live in a file in memory, which the master keeps through reloads and hands on in an
--- upgrade. The kernel frees the lock when its holder dies, and not before, so a worker that is
--- merely slow never runs beside its successor, as it could if the lock were a lease.
local memory_file = require "tidewheel.core.memory_file"
local supervisor = require "tidewheel.internal.system.supervisor"

local TIME = "d" -- by `tw.now`, whose clock all the processes of a machine share

---By the service's name. A descriptor is never closed, since that would free the process's lock.
---@type table<string, tw.ServiceLock>
local locks = {}

---@class tw.ServiceLock
---@field package fd integer
---@field package held boolean # the kernel's lock does not exclude its own process
local Lock = {}
Lock.__index = Lock

---@async
---@param name string
---@return tw.ServiceLock? lock # nil if it is taken
function Lock.try(name)
  if not locks[name] then
    local fd = supervisor.memory("service " .. name, TIME:packsize())
    locks[name] = locks[name] or setmetatable({ fd = fd, held = false }, Lock)
  end
  local lock = locks[name]
  if lock.held then return nil end
  local taken, problem = memory_file.try_lock(lock.fd)
  if problem then error(problem, 0) end
  lock.held = taken == true
  return taken and lock or nil
end

function Lock:__close()
  memory_file.unlock(self.fd)
  self.held = false
end

---@return number? time # nil if the job has never been done
function Lock:last_run()
  local time = TIME:unpack((assert(memory_file.read(self.fd))))
  return time > 0 and time or nil
end

---@param time number
function Lock:note_run(time) assert(memory_file.write(self.fd, TIME:pack(time))) end

return Lock
