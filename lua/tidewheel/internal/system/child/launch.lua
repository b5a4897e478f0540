--- Checks what a child is to be given, and starts it.
local pipes = require "tidewheel.internal.system.pipes"
local process = require "tidewheel.core.process"
local readiness = require "tidewheel.internal.fiber.readiness"
local system = require "tidewheel.core.system"

local launch = {}

---@alias tw.ChildStream "pipe"|"socket"|"inherit"|"null"|"stdout"|integer|file*

---A child reads its input when it likes: closing it is what ends a stall.
local POLICY = pipes.policy { limits = { send_timeout = false } }

local function text(value, what)
  if type(value) ~= "string" and type(value) ~= "number" then
    error(("child: %s must be a string, not %s"):format(what, type(value)), 0)
  end
  value = tostring(value)
  if value:find "\0" then error(("child: %s contains a NUL"):format(what), 0) end
  return value
end

local function arguments(argv)
  if type(argv) ~= "table" or argv[1] == nil then
    error("child: a list of the program and its arguments expected (there is no shell)", 0)
  end
  local checked, count = {}, 0
  for key in pairs(argv) do
    if math.type(key) ~= "integer" then
      error(("child: %s belongs in the options, after the list"):format(key), 0)
    end
    count = count + 1
  end
  for i = 1, count do
    checked[i] = text(argv[i], "argument " .. i)
  end
  return checked
end

local function environment(changes, clear)
  if not changes and not clear then return nil end
  changes = changes or {}
  local entries = {}
  for _, entry in ipairs(clear and {} or process.environment()) do
    if changes[entry:match "^[^=]*"] == nil then entries[#entries + 1] = entry end
  end
  for name, value in pairs(changes) do
    if type(name) ~= "string" or not name:find "^[^=\0]+$" then
      error(("child: %s is not a name for env"):format(name), 0)
    end
    if value then entries[#entries + 1] = name .. "=" .. text(value, "env." .. name) end
  end
  return entries
end

local KINDS = { pipe = true, socket = true, inherit = true, null = true }

local function streams(options)
  local wanted =
    { [0] = options.stdin or "null", options.stdout or "inherit", options.stderr or "inherit" }
  for number, stream in pairs(options.fds or {}) do
    if math.type(number) ~= "integer" or number < 3 or number > 1023 then
      error("child: fds must be indexed by numbers from 3 to 1023", 0)
    end
    wanted[number] = stream
  end
  for number, stream in pairs(wanted) do
    if type(stream) == "string" and not (KINDS[stream] or stream == "stdout" and number == 2) then
      error(('child: "%s" is not one of pipe, socket, inherit and null'):format(stream), 0)
    end
  end
  return wanted
end

---Outside a terminal's foreground group, a child could neither prompt nor hear Ctrl-C.
local function has_terminal()
  local terminal <close> = io.open "/dev/tty"
  return terminal ~= nil
end

---@class tw.LaunchPlan
---@field argv string[]
---@field env? string[]
---@field cwd? string
---@field group boolean # it leads a process group
---@field streams table<integer, tw.ChildStream>

---Raises on a mistake.
---@param argv (string|number)[]
---@param options tw.ChildOptions
---@return tw.LaunchPlan
function launch.plan(argv, options)
  return {
    argv = arguments(argv),
    env = environment(options.env, options.clear_env),
    cwd = options.cwd,
    group = options.group or options.group == nil and not has_terminal(),
    streams = streams(options),
  }
end

---The child's end of a new pipe or socket goes to `theirs`, and the other one to `ours`.
---@return integer|false|nil fd # false for /dev/null
---@return string? message
---@return string? code
local function open(number, stream, ours, theirs)
  if stream == "inherit" then return number end
  if stream == "null" or stream == "stdout" then return false end
  if type(stream) ~= "string" then
    return readiness.descriptor_of(stream) or error("child: a handle is closed", 0)
  end
  ours[number], theirs[number] = false, false
  local near, far, code = (stream == "pipe" and system.pipe or system.socket_pair)()
  if not near then return nil, tostring(far), code end
  ours[number], theirs[number] = near, far
  if number == 0 then
    ours[number], theirs[number] = far, near
  end
  return theirs[number]
end

---@param plan tw.LaunchPlan
---@param state table # its `pid` and `connections` are set, which must need no memory
---@return true? ok
---@return string? message
---@return string? code
function launch.start(plan, state)
  local ours <close> = setmetatable({}, pipes.Ends)
  local theirs <close> = setmetatable({}, pipes.Ends)
  local fds = {}
  for number, stream in pairs(plan.streams) do
    local fd, problem, code = open(number, stream, ours, theirs)
    if fd == nil then return nil, problem, code end
    fds[number] = fd
  end
  if plan.streams[2] == "stdout" then fds[2] = fds[1] end

  local connections = {}
  for number in pairs(ours) do
    local conn, problem, code = ours:adopt(number, POLICY)
    if not conn then return nil, problem, code end
    connections[number] = conn
  end
  local pid, problem, code = process.start(plan.argv, fds, plan.env, plan.cwd, plan.group)
  if not pid then return nil, problem, code end
  state.pid, state.connections = pid, connections
  return ours:hand_over(true)
end

return launch
