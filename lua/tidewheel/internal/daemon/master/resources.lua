--- The descriptors that the master holds for its workers, so that they outlast any of them.
local core = require "tidewheel.core"
local daemon = require "tidewheel.core.daemon"
local net = require "tidewheel.internal.net"
local system = require "tidewheel.core.system"

---@class tw.Resource
---@field kind string
---@field name string # as it was asked for, with any path made absolute
---@field fd integer
---@field bound? string # a listener's real address
---@field file? string # a socket file that we made
---@field activated? boolean # systemd's, so neither closed nor removed
---@field lasting? boolean # kept even while no configuration uses it

---@alias tw.Claims table<tw.Resource, true>

local resources = {
  ---@type tw.Resource[]
  held = {},
  ---True while another master uses the same socket files.
  shared = false,
}

local OWNER_ONLY = tonumber("177", 8)

---@return string
function resources.absolute(folder, path) return path:find "^/" and path or folder .. "/" .. path end

local function must(value, problem) return value or error(problem, 0) end

local function bind(address, folder)
  must(system.chdir(folder)) -- a socket's path is short, and may fit only as a relative one
  local fd, problem, code = net.bind(address)
  if code == "denied" and address:find ":%d+$" then
    problem = problem .. " (use a port above 1023, or socket activation)"
  end
  local path = address:match "^unix:(.*)"
  return {
    fd = must(fd, problem),
    bound = core.bound_address(fd --[[@as integer]]),
    file = path and resources.absolute(folder, path),
  }
end

---How each kind is made, from its name, the configuration's folder and what else was asked.
---@type table<string, fun(name: string, folder: string, ...): table>
local KINDS = {}

function KINDS.listener(address, folder)
  if not address:find "^systemd:" then return bind(address, folder) end
  local passed = {}
  for _, resource in ipairs(resources.held) do
    passed[#passed + 1] = resource.activated and resource.name or nil
  end
  local others = passed[1] and ", only " .. table.concat(passed, ", ") or ""
  error(("cannot listen on %s: no socket of that name was passed in%s"):format(address, others), 0)
end

function KINDS.control(path, folder)
  local umask = daemon.umask(OWNER_ONLY)
  local _restore <close> = setmetatable({}, { __close = function() daemon.umask(umask) end })
  return bind("unix:" .. path, folder)
end

function KINDS.log(path, folder)
  return { fd = must(daemon.open_log(resources.absolute(folder, path))) }
end

function KINDS.memory(name, _, size) return { fd = must(daemon.memory(name, size)), lasting = true } end

local function full_name(kind, name, folder)
  if kind == "control" or kind == "log" then return resources.absolute(folder, name) end
  local path = kind == "listener" and name:match "^unix:(.*)"
  return path and "unix:" .. resources.absolute(folder, path) or name
end

---A unit's `ListenStream=119` is one socket for both families, and stands for either wildcard.
---@param resource tw.Resource
local function answers_to(resource, name)
  if resource.name == name or (resource.bound == name and not resource.file) then return true end
  return resource.activated and resource.bound == name:gsub("^0%.0%.0%.0:", "[::]:")
end

---Finds the resource or makes it, and adds it to `claims`. Raises if it cannot be made.
---@param claims tw.Claims
---@param kind string
---@param name string
---@param folder string
---@param ... any # for its kind
---@return tw.Resource
function resources.claim(claims, kind, name, folder, ...)
  local wanted = full_name(kind, name, folder)
  for _, resource in ipairs(resources.held) do
    -- Each server has a listener of its own, though several may ask for port 0.
    local taken = kind == "listener" and claims[resource]
    if resource.kind == kind and not taken and answers_to(resource, wanted) then
      claims[resource] = true
      return resource
    end
  end
  local resource = KINDS[kind](name, folder, ...)
  resource.kind, resource.name = kind, wanted
  table.insert(resources.held, resource)
  claims[resource] = true
  return resource
end

---Closes the resources that `unwanted` picks.
---@param unwanted fun(resource: tw.Resource): any
function resources.release(unwanted)
  local kept = {}
  for _, resource in ipairs(resources.held) do
    if unwanted(resource) then
      if resource.file and not resources.shared then os.remove(resource.file) end
      system.close(resource.fd)
    else
      kept[#kept + 1] = resource
    end
  end
  resources.held = kept
end

---Closes what only other configurations needed.
---@param claims tw.Claims
function resources.keep_only(claims)
  resources.release(function(it) return not (claims[it] or it.activated or it.lasting) end)
end

---A log such as /dev/stderr is not rotated, and that name may by now lead to `log_file`.
---@param resource tw.Resource
---@return boolean
function resources.is_stream(resource)
  local name = resource.name:gsub("^/proc/self/", "/dev/")
  return (name:find "^/dev/std%a+$" or name:find "^/dev/fd/%d+$") ~= nil
end

---Opens a log again under its name. If that fails, the old file stays in use.
---@param resource tw.Resource
---@return integer? fd
---@return string? message
function resources.reopen(resource)
  local fd, problem = daemon.open_log(resource.name)
  if not fd then return nil, problem end
  system.close(resource.fd)
  resource.fd = fd
  return fd
end

return resources
