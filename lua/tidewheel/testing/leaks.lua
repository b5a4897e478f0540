--- What a test has left open or running that was not there when it began.
local core = require "tidewheel.core"
local disk = require "tidewheel.core.disk"
local dump = require "tidewheel.internal.fiber.dump"

local leaks = {}

local GAUGES = { "fibers", "timers", "watches", "connections", "spool_bytes", "buffer_bytes" }

---The loop's own descriptors are made on first use and then kept.
local KEPT = { eventpoll = true, io_uring = true, eventfd = true, kqueue = true }

---@class tw.Usage: tw.Stats
---@field descriptors table<string, string> # the target of each, by a name such as "7 (/tmp/a.txt)"
---@field databases table<string, true> # the paths of the open SQLite files
---@field youngest integer # fiber's id

---@return tw.Usage
function leaks.measure()
  local usage = core.stats() --[[@as tw.Usage]]
  local numbers, fibers = {}, core.fibers()
  for name in disk.list "/dev/fd" do
    numbers[#numbers + 1] = tonumber(name)
  end
  usage.descriptors, usage.youngest = {}, fibers[1] and fibers[#fibers].id or 0
  usage.databases = {}
  for _, fd in ipairs(numbers) do
    local target = core.describe_descriptor(fd)
    if target and not KEPT[target:match "^anon_inode:%[(.*)%]$" or target] then
      usage.descriptors[("%d (%s)"):format(fd, target)] = target
      if target:find "%-shm$" then usage.databases[target:sub(1, -5)] = true end
    end
  end
  return usage
end

---@param before tw.Usage
---@return string? report # nil if nothing is left
function leaks.since(before)
  local found, now = {}, leaks.measure()
  for descriptor, target in pairs(now.descriptors) do
    -- A database that was open before adds connections as it needs them, and keeps them.
    local is_kept = before.descriptors[descriptor] or before.databases[target:gsub("%-wal$", "")]
    if not is_kept then found[#found + 1] = "descriptor " .. descriptor end
  end
  table.sort(found)
  for _, name in ipairs(GAUGES) do
    if now[name] > before[name] then
      found[#found + 1] = ("%s %d -> %d"):format(name, before[name], now[name])
    end
  end
  if not found[1] then return nil end

  local fibers = {}
  for _, fiber in ipairs(core.fibers()) do
    if fiber.id > before.youngest then fibers[#fibers + 1] = dump.fiber(fiber) end
  end
  return table.concat(found, ", ") .. (fibers[1] and "\n" .. dump.format(fibers) or "")
end

return leaks
