--- What a test has left open or running that was not there when it began.
local core = require "tidewheel.core"
local disk = require "tidewheel.core.disk"
local dump = require "tidewheel.internal.fiber.dump"

local leaks = {}

local GAUGES = { "fibers", "timers", "watches", "connections", "spool_bytes", "buffer_bytes" }

---The loop's own descriptors are made on first use and then kept.
local KEPT = { eventpoll = true, io_uring = true, eventfd = true }

---@class tw.Usage: tw.Stats
---@field descriptors table<string, true> # such as "7 (/tmp/a.txt)"
---@field youngest integer # fiber's id

---@return tw.Usage
function leaks.measure()
  local usage = core.stats() --[[@as tw.Usage]]
  local numbers, fibers = {}, core.fibers()
  for name in disk.list "/dev/fd" do
    numbers[#numbers + 1] = tonumber(name)
  end
  usage.descriptors, usage.youngest = {}, fibers[1] and fibers[#fibers].id or 0
  for _, fd in ipairs(numbers) do
    local target = core.describe_descriptor(fd)
    if target and not KEPT[target:match "^anon_inode:%[(.*)%]$"] then
      usage.descriptors[("%d (%s)"):format(fd, target)] = true
    end
  end
  return usage
end

---@param before tw.Usage
---@return string? report # nil if nothing is left
function leaks.since(before)
  local found, now = {}, leaks.measure()
  for descriptor in pairs(now.descriptors) do
    if not before.descriptors[descriptor] then found[#found + 1] = "descriptor " .. descriptor end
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
