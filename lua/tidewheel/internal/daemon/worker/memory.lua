--- `max_memory`: its default, and what a worker does when its Lua heap gets there.
local daemon = require "tidewheel.core.daemon"
local log = require "tidewheel.log"
local process = require "tidewheel.core.process"
local watchdog = require "tidewheel.core.watchdog"

local MIB = 1 << 20
local LEAST_DEFAULT = 16 * MIB
local FULL = 0.95

local memory = {
  ---Called once, when the heap is found to stay full. It cannot wait.
  ---@type fun()?
  on_full = nil,
}

---The files that limit a control group's memory, by the controller that names its hierarchy.
local LIMIT_FILES = {
  [""] = { "memory.max", "memory.high" },
  memory = { "memory.limit_in_bytes" },
}

local function read(path)
  local file <close> = io.open(path)
  return file and file:read "a" or ""
end

---The tightest limit on our control group or one above it. A container may be shown only the top.
---@param root string
---@return number
local function group_limit(root)
  local least = math.huge
  for controller, path in read(root .. "/proc/self/cgroup"):gmatch "%d+:([^:\n]*):([^\n]*)" do
    for _, name in ipairs(LIMIT_FILES[controller] or {}) do
      for stop in (path .. "/"):gmatch "()/" do
        local folder = root .. "/sys/fs/cgroup/" .. controller .. path:sub(1, stop - 1)
        least = math.min(least, tonumber(read(folder .. "/" .. name)) or least)
      end
    end
  end
  return least
end

---The heaps get half of what was set aside for the server, since buffers, libraries and the old
---workers of a reload need the rest. Of a whole machine, which others use too, they get a quarter.
---@param workers integer
---@param root? string # under which /proc and /sys are
---@return integer bytes # for each worker
function memory.default(workers, root)
  local machine, addresses, data = daemon.memory_sizes()
  local shared = math.min(machine / 4, group_limit(root or "") / 2)
  local each = math.min(shared / workers, addresses / 2, data / 2)
  return math.max(math.floor(each / MIB) * MIB, LEAST_DEFAULT)
end

---@return integer bytes
function memory.used() return math.floor(collectgarbage "count" * 1024) end

local limit, reserve, is_full

local function holds(bytes)
  if memory.used() < bytes then return false end
  collectgarbage()
  return memory.used() >= bytes
end

local function enforce(bytes)
  local allowance = math.max(limit // 16, MIB // 4)
  watchdog.limit_memory(bytes, allowance, limit + reserve, memory.check)
end

---A worker that keeps nearly all it may have would fail every request from then on, so it is given
---a reserve in which to finish what it has. A stream of new fibers can still go past that.
function memory.check()
  if not (limit and memory.on_full) then return end
  if is_full and holds(limit + 2 * reserve) then
    log.error("worker %d is far past max_memory and still growing; ending it", process.id())
    os.exit(1)
  elseif not is_full and holds(limit * FULL) then
    is_full = true
    enforce(limit + reserve)
    local text = "worker %d holds nearly all of max_memory (%d MiB); making way for another"
    log.error(text, process.id(), limit // MIB)
    memory.on_full()
  end
end

---@param bytes integer|false
function memory.limit(bytes)
  if not bytes or bytes > math.maxinteger // 2 then return end
  limit, reserve = bytes, math.max(bytes // 4, MIB)
  enforce(limit)
end

return memory
