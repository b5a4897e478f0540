--- What the real command holds, for a check that a fault leaves nothing behind. The test kit does
--- the same for the process that runs the spec.
local files = require "spec.support.files"
local process = require "spec.support.process"
local wait = require "spec.support.wait"

local baseline = {}

local GAUGES = { "connections", "fibers", "spool_bytes", "buffer_bytes" }

---Those that are made on first use and then kept have no inode. A child's pidfd counts.
local function count_descriptors(pid)
  local count = 0
  for _, open in ipairs(files.descriptors(pid)) do
    if not open.target:find "^anon_inode:" or open.target:find "pidfd" then count = count + 1 end
  end
  return count
end

---The master's descriptors, and the most that any worker holds of each thing.
local function measure(server, pooled)
  local json = require "tidewheel.json" -- here, since the core's specs run on builds without it
  local control = server.folder.path .. "/control"
  local status = json.decode(process.output { process.TIDEWHEEL, "status", control, "--json" })
  local held = { ["master's descriptors"] = count_descriptors(status.pid) }
  local function note(name, value) held[name] = math.max(held[name] or 0, value) end
  for _, worker in ipairs(status.workers) do
    note("descriptors", count_descriptors(worker.pid) - (pooled and pooled(worker.pid) or 0))
    for _, name in ipairs(GAUGES) do
      note(name, worker[name])
    end
  end
  return held
end

local function excess(before, now)
  local found = {}
  for name, value in pairs(now) do
    if value > before[name] then
      found[#found + 1] = ("%s %d -> %d"):format(name, before[name], value)
    end
  end
  return found[1] and table.concat(found, ", ")
end

---Measures a server whose configuration has `control = "control"`. Returns a function that waits
---until it holds no more than that again, and fails if it never does.
---`pooled(pid)` counts the descriptors that a worker keeps on purpose, such as those to a database.
function baseline.take(server, pooled)
  local before = measure(server, pooled)
  return function()
    local problem
    local settled = pcall(wait.till, "the baseline", function()
      -- A worker may end in mid-measure.
      local ok, now = pcall(measure, server, pooled)
      problem = not ok and tostring(now) or excess(before, now)
      return not problem
    end)
    if not settled then error("the server is not back at its baseline: " .. problem, 0) end
  end
end

return baseline
