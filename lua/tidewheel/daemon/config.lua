--- Loading a configuration file, and making its servers ready to listen.
local limits = require "tidewheel.limits"
local log = require "tidewheel.log"
local net = require "tidewheel.net"
local daemon_options = require "tidewheel.daemon.options"
local system = require "tidewheel.core.system"
local tls = require "tidewheel.tls"

local config = {}

---@class tw.PreparedServer
---@field listen string
---@field label string # "http", "echo.lua, TLS"
---@field serve fun(fd: integer): tw.Listener

local WORKER_SETTINGS = { spool_dir = true, max_total_spool = true, max_connections = true }
local OTHER_KEYS = { servers = true, limits = true, log_level = true }

local loaded = {}

---A value is itself, a Lua file or a module. Servers that name the same file share it.
local function load_code(name)
  if type(name) ~= "string" then return name end
  if not name:find "%.lua$" then return (require(name)) end
  if loaded[name] == nil then
    local chunk, problem = loadfile(name, "t")
    if not chunk then error(problem, 0) end
    loaded[name] = chunk()
    if not loaded[name] then error(name .. " returns nothing", 0) end
  end
  return loaded[name]
end

local function protocol_of(server)
  if server.protocol == "http" then return require("tidewheel.http").protocol end
  return load_code(server.protocol or error("protocol is missing", 0))
end

---@return tw.PreparedServer
local function prepare(server, shared_limits)
  if type(server) ~= "table" then error("must be a table", 0) end
  if type(server.listen) ~= "string" then
    error('listen must be a string such as "127.0.0.1:8080"', 0)
  end
  local handler = protocol_of(server)
  local options = {}
  for name, value in pairs(server) do
    options[name] = value
  end
  options.app, options.limits = load_code(server.app), {}
  for name, value in pairs(shared_limits or {}) do
    local own = type(handler) == "table" and handler.limits or {}
    if limits.DEFAULTS[name] ~= nil or own[name] ~= nil then options.limits[name] = value end
  end
  for name, value in pairs(server.limits or {}) do
    options.limits[name] = value
  end

  local serve, problem = net.prepare(handler, options)
  if serve and server.starttls then problem = select(2, tls.context(server.starttls, true)) end
  if not serve or problem then error(problem, 0) end
  local label = type(server.protocol) == "string" and server.protocol or "Lua"
  return { listen = server.listen, label = label .. (server.tls and ", TLS" or ""), serve = serve }
end

local function check_settings(settings)
  for name in pairs(settings) do
    if not (WORKER_SETTINGS[name] or OTHER_KEYS[name] or daemon_options.KNOWN[name]) then
      error(("%s is not a setting"):format(name), 0)
    end
  end
  daemon_options.resolve(settings)
  if not log.RANKS[settings.log_level or "info"] then
    error("log_level must be debug, info, warn or error", 0)
  end
  log.level = settings.log_level or "info"
  if type(settings.servers) ~= "table" or #settings.servers == 0 then
    error("servers must list at least one server", 0)
  end
end

---Calls `fn`, and puts `where` in front of its error.
local function within(where, fn, ...)
  local ok, result = pcall(fn, ...)
  if not ok then error(("%s: %s"):format(where, result), 0) end
  return result
end

---Moves to the file's directory, so that every path in it and in its handlers is relative to it.
---Runs the file alone, since a worker still has its privileges then. Raises on any fault.
---@async
---@param path string
---@return table settings
function config.read(path)
  local chunk, problem = loadfile(path, "t")
  if not chunk then error(problem, 0) end
  local folder = assert(system.chdir(path:match "^(.*/)" or "."))
  package.path = ("%s/?.lua;%s/?/init.lua;%s"):format(folder, folder, package.path)

  local settings = chunk()
  if type(settings) ~= "table" then error(path .. ": must return a table", 0) end
  within(path, check_settings, settings)
  settings.path = path
  return settings
end

---Loads the handlers and the keys. Raises on any fault.
---@async
---@param settings table
---@return tw.PreparedServer[]
function config.prepare(settings)
  local path = settings.path
  for name in pairs(WORKER_SETTINGS) do
    within(path, limits.configure, { [name] = settings[name] })
  end
  local servers = {}
  for i, server in ipairs(settings.servers) do
    servers[i] = within(("%s: servers[%d]"):format(path, i), prepare, server, settings.limits)
  end
  return servers
end

return config
