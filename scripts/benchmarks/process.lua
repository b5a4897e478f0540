--- Child processes, pinned to a core, and what they cost. Linux only: the figures are from /proc.
local files = require "benchmarks.files"
local uv = require "luv"

local process = {}

-- The first and the last are the least likely to be two threads of one core.
local allowed = files.read("/proc/self/status"):match "Cpus_allowed_list:%s*(%S+)"
process.SERVER_CORE, process.LOAD_CORE = allowed:match "^%d+", allowed:match "%d+$"

---Runs the loop until `condition()` holds, asking every 10 ms. Returns false after `seconds`.
function process.wait_until(condition, seconds)
  local deadline, timer = uv.hrtime() + seconds * 1e9, uv.new_timer()
  timer:start(10, 10, function() end)
  local done = condition()
  while not done and uv.hrtime() < deadline do
    uv.run "once"
    done = condition()
  end
  timer:close()
  return done
end

function process.sleep(seconds)
  process.wait_until(function() return false end, seconds)
end

---A `<close>` value. `output` gathers both of its streams; `status` is set once it has ended.
local Child = {}
Child.__index = Child

function process.spawn(core, command, environment)
  local args = { "-c", core, "env", table.unpack(environment or {}) }
  table.move(command, 1, #command, #args + 1, args)
  local child = setmetatable({ name = command[1], output = "", input = uv.new_pipe() }, Child)
  local streams = { uv.new_pipe(), uv.new_pipe() }
  child.open_streams = #streams

  local options = { args = args, stdio = { child.input, table.unpack(streams) } }
  child.handle, child.pid = assert(uv.spawn("taskset", options, function(code, signal)
    child.status = signal == 0 and code or 128 + signal
    child.handle:close()
  end))
  for _, stream in ipairs(streams) do
    stream:read_start(function(_, data)
      child.output = child.output .. (data or "")
      if data then return end
      child.open_streams = child.open_streams - 1
      stream:close()
    end)
  end
  return child
end

function Child:close_input()
  if not self.input:is_closing() then self.input:close() end
end

function Child:has_ended() return self.status ~= nil and self.open_streams == 0 end

function Child:fail(what)
  local last_words = self.output:sub(-2000)
  error(("%s %s: %s"):format(self.name, what, last_words), 0)
end

---Waits for a successful end, and returns the output.
function Child:finish(seconds)
  self:close_input()
  if not process.wait_until(function() return self:has_ended() end, seconds) then
    self:fail "did not finish"
  end
  if self.status ~= 0 then self:fail("ended with status " .. self.status) end
  return self.output
end

---Has `other` stopped whenever this one is.
function Child:adopt(other)
  self.companion = self.companion and self.companion:adopt(other) or other
  return self
end

function Child:stop(signal)
  if self.companion then self.companion:stop() end
  self:close_input()
  for _, name in ipairs { signal or "sigterm", "sigkill" } do
    if not self.status then self.handle:kill(name) end
    if process.wait_until(function() return self:has_ended() end, 10) then return end
  end
end

function Child:__close() self:stop() end

---The ids of the process and all its descendants.
function Child:family()
  local children = {}
  for _, pid in ipairs(files.list "/proc") do
    local stat = tonumber(pid) and files.try_read("/proc/" .. pid .. "/stat")
    local parent = stat and stat:match "^.*%) %S (%d+)"
    if parent then
      children[parent] = children[parent] or {}
      table.insert(children[parent], pid)
    end
  end
  local family = { ("%d"):format(self.pid) }
  for _, pid in ipairs(family) do
    local found = children[pid] or {}
    table.move(found, 1, #found, #family + 1, family)
  end
  return family
end

---Time on a CPU, in user code and the kernel, of every thread in the family.
function Child:cpu_seconds()
  local nanoseconds = 0
  for _, pid in ipairs(self:family()) do
    for _, thread in ipairs(files.list("/proc/" .. pid .. "/task")) do
      local stat = files.read(("/proc/%s/task/%s/schedstat"):format(pid, thread))
      nanoseconds = nanoseconds + tonumber(stat:match "^%d+")
    end
  end
  return nanoseconds / 1e9
end

---Counted page by page: the figure in /proc/PID/status is an estimate.
function Child:resident_bytes()
  local kilobytes = 0
  for _, pid in ipairs(self:family()) do
    local rollup = files.read("/proc/" .. pid .. "/smaps_rollup")
    kilobytes = kilobytes + tonumber(rollup:match "\nRss:%s*(%d+)")
  end
  return kilobytes * 1024
end

function Child:open_descriptors()
  local count = 0
  for _, pid in ipairs(self:family()) do
    count = count + #files.list("/proc/" .. pid .. "/fd")
  end
  return count
end

---Runs a command on the load's core and returns its output.
function process.run(command, seconds, environment)
  local child <close> = process.spawn(process.LOAD_CORE, command, environment)
  return child:finish(seconds)
end

return process
