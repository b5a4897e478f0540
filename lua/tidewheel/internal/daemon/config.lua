--- Loading a configuration file, and making its servers ready to listen.
local access_log = require "tidewheel.log.access"
local daemon_options = require "tidewheel.internal.daemon.options"
local errors = require "tidewheel.internal.fiber.errors"
local limits = require "tidewheel.internal.net.limits"
local log = require "tidewheel.log"
local net = require "tidewheel.internal.net"
local options = require "tidewheel.options"
local protocol = require "tidewheel.internal.net.protocol"
local schema = require "tidewheel.schema"
local scopes = require "tidewheel.internal.fiber.scopes"
local spelling = require "tidewheel.schema.spelling"
local supervisor = require "tidewheel.internal.system.supervisor"
local system = require "tidewheel.core.system"
local tls = require "tidewheel.internal.net.tls"

local NOT_ASCII = " (a no-break space, a curly quote, or a file that is not UTF-8?)"

local AT_THE_TOP = "at the top of the file"

local config = {}

local function with_hint(text) return text:find "near '<\\%d+>'$" and text .. NOT_ASCII or text end

---@class tw.PreparedServer
---@field listen string
---@field label string # "http", "echo.lua, TLS"
---@field serve fun(fd: integer): tw.Listener
---@field describe fun(): string[] # what its protocol says of its options

---Each is a module that returns a protocol, or has one as `protocol`.
config.BUILT_IN = {
  http = "tidewheel.http",
  lmtp = "tidewheel.lmtp",
  nntp = "tidewheel.nntp",
}

---@param name string
---@return tw.Protocol
function config.built_in(name)
  local module = require(config.BUILT_IN[name])
  return module.protocol or module
end

local SERVER = {
  listen = schema.derive(options.ADDRESS, { required = true }),
  protocol = schema.code { required = true },
}

---A misspelt key is a better explanation than a missing one.
local function check_required(server, key)
  if server[key] == nil then
    for name in pairs(server) do
      if spelling.nearest(name, { [key] = key }) then
        error(name .. " is unknown" .. spelling.hint(key), 0)
      end
    end
  end
  return schema.check(SERVER[key], server[key], key)
end

---@return tw.Handler
local function handler_of(server)
  local name = server.protocol
  if config.BUILT_IN[name] then return config.built_in(name) end
  local built_in = {}
  for known in pairs(config.BUILT_IN) do
    built_in[known] = schema.show(known)
  end
  local likely = spelling.nearest(name, built_in)
  if likely and not package.searchpath(name, package.path) then
    error(('protocol "%s" is unknown%s'):format(name, spelling.hint(likely)), 0)
  end
  return check_required(server, "protocol")
end

---A key in the wrong table would be called unknown, or be handed to a protocol that ignores it.
---@param chosen any
---@param right table # the keys that belong in `chosen`
---@param misplaced table # those that belong at `home`
---@param home string
local function check_places(chosen, right, misplaced, home)
  for key in pairs(type(chosen) == "table" and chosen or {}) do
    if misplaced[key] and not right[key] then error(("%s belongs %s"):format(key, home), 0) end
  end
end

---@return tw.PreparedServer
local function prepare(server, handler, settings)
  local chosen = schema.merge(server)
  local own = limits.fields(protocol.declared(handler, "limits"))
  local declared = protocol.declared(handler, "schema")
  local right = schema.merge(options.LISTEN, declared)
  check_places(server, right, own, "in limits")
  check_places(server, right, declared and daemon_options.KNOWN or limits.WORKER, AT_THE_TOP)
  check_places(server.limits, own, daemon_options.KNOWN, AT_THE_TOP)
  chosen.limits = schema.merge(schema.check(options.LISTEN.limits, server.limits, "limits"))
  for name, value in pairs(settings.limits or {}) do
    if own[name] and chosen.limits[name] == nil then chosen.limits[name] = value end
  end

  if settings.is_watched and server.protocol == "http" then
    handler = require "tidewheel.internal.daemon.worker.failed_load"(handler)
  end
  local serve, problem = net.prepare(handler, chosen)
  if serve and server.starttls then problem = select(2, tls.context(server.starttls, true)) end
  if not serve or problem then error(problem, 0) end
  local label = type(server.protocol) == "string" and server.protocol or "Lua"
  if server == settings.metrics_server then label = "metrics" end
  label = label .. (server.tls and ", TLS" or server.starttls and ", STARTTLS" or "")
  local function describe()
    if not (declared and handler.describe_options) then return {} end
    return handler.describe_options(schema.check(schema.record { fields = right }, chosen))
  end
  return { listen = server.listen, label = label, serve = serve, describe = describe }
end

---A limit at the top of the file must be some protocol's: one in use, or a built-in one.
local function check_shared_limits(chosen, handlers)
  local known = {}
  for _, handler in ipairs(handlers) do
    known = schema.merge(known, protocol.declared(handler, "limits"))
  end
  if pcall(limits.resolve, known, chosen) then return end
  check_places(chosen, known, daemon_options.KNOWN, AT_THE_TOP)
  for name in pairs(config.BUILT_IN) do
    known = schema.merge(protocol.declared(config.built_in(name), "limits"), known)
  end
  limits.resolve(known, chosen)
end

---What the file calls a server.
local function name_of(settings, i)
  return settings.servers[i] == settings.metrics_server and "metrics" or ("servers[%d]"):format(i)
end

---The wildcard that also takes a numeric address's port.
local function wildcard_of(address)
  local wildcard = address:gsub("^[%d.]+:", "0.0.0.0:"):gsub("^%[[%x:]+%]:", "[::]:")
  return wildcard
end

local function check_addresses_differ(settings)
  local first = {}
  for i, server in ipairs(settings.servers) do
    first[server.listen] = first[server.listen] or i
  end
  for i, server in ipairs(settings.servers) do
    local address = server.listen
    local other = first[address] ~= i and first[address] or first[wildcard_of(address)] or i
    if other ~= i and not address:find ":0$" and not address:find "^systemd:" then
      local a, b = name_of(settings, math.min(i, other)), name_of(settings, math.max(i, other))
      error(("%s and %s both listen on %s"):format(a, b, address), 0)
    end
  end
end

---A message handler. A fault in the user's code comes with that code's part of the stack.
local function explain(err)
  local text = tostring(err):gsub("(module '[^\n]*' not found):\n.*", "%1")
  text = with_hint(text)
  local frames = errors.user_frames(2)
  return frames[1] and text .. "\nstack traceback:\n\t" .. table.concat(frames, "\n\t") or text
end

---Calls `fn`, and puts `where` in front of its error.
local function within(where, fn, ...)
  local ok, result = xpcall(fn, explain, ...)
  if not ok then error(("%s: %s"):format(where, result), 0) end
  return result
end

local function is_handler(value)
  if type(value) ~= "table" then return type(value) == "function" end
  return not value.servers and (value.event_step or getmetatable(value))
end

---Runs the file. A name that is not defined would be nil, and `tls = tsl` would serve in clear.
local function evaluate(chunk, scope)
  getmetatable(scope).__index = function(_, name)
    if _G[name] == nil then error(("%s is not defined (a string needs quotes)"):format(name), 2) end
    return _G[name]
  end
  local settings = chunk()
  getmetatable(scope).__index = _G
  if is_handler(settings) then
    error("returns a handler: name it as a server's `app` or `protocol` in a configuration", 0)
  end
  if type(settings) ~= "table" then error("must return a table", 0) end
  check_places(settings, daemon_options.KNOWN, options.LISTEN, "in an entry of servers")
  check_places(settings, daemon_options.KNOWN, limits.CONNECTION, "in limits")
  return daemon_options.resolve(settings)
end

---The master opens the logs, so they need not be writable by the workers' user.
---@async
local function open_log(path)
  local ok, result = pcall(supervisor.log_file, path)
  return ok and result or nil, result
end

---Does for a server what has to come before its address is bound.
---@async
local function read_server(server, settings)
  check_required(server, "listen")
  if server.access_log == nil then server.access_log = settings.access_log end
  server.access_log_format = server.access_log_format or settings.access_log_format
  schema.check(options.LISTEN.access_log, server.access_log, "access_log")
  if supervisor.active then access_log.open_all(server, open_log) end
end

local function place(settings, i) return settings.path .. ": " .. name_of(settings, i) end

---Moves to the file's directory, so that every path in it and in its handlers is relative to it.
---Runs the file alone, since a worker still has its privileges then. Raises on any fault.
---@async
---@param path string
---@return table settings
function config.read(path)
  local scope = setmetatable({}, { __newindex = _G })
  local chunk, problem = loadfile(path, "t", scope)
  if not chunk then error(with_hint(problem), 0) end
  local folder = assert(system.chdir(path:match "^(.*/)" or "."))
  supervisor.config_path = folder .. "/" .. path:match "[^/]*$"
  package.path = ("%s/?.lua;%s/?/init.lua;%s"):format(folder, folder, package.path)
  package.cpath = ("%s/?.so;%s"):format(folder, package.cpath)

  local settings = within(path, evaluate, chunk, scope)
  log.level, log.format = settings.log_level, settings.log_format
  settings.path = path
  if settings.shared then within(path, require("tidewheel.shared").configure, settings.shared) end
  if settings.metrics then
    local app = require("tidewheel.metrics").app
    settings.metrics_server =
      { listen = settings.metrics, protocol = "http", app = app, access_log = false }
    table.insert(settings.servers, settings.metrics_server)
  end
  for i, server in ipairs(settings.servers) do
    within(place(settings, i), read_server, server, settings)
  end
  within(path, check_addresses_differ, settings)
  return settings
end

---Only root may be able to read the keys, and a later change to them must wait for a reload.
---@param settings table
---@param read fun(path: string, otherwise?: string): string?
function config.pin_keys(settings, read)
  settings.expiries = {}
  for _, server in ipairs(settings.servers) do
    tls.pin(server.tls, read, settings.expiries)
    tls.pin(server.starttls, read, settings.expiries)
  end
end

---Loads the handlers and the keys. Raises on any fault. With `patience`, a server that fails, or
---waits longer than that, is left out instead, unless all of them are.
---@async
---@param settings table
---@param patience? number # only for settings that have been loaded whole before
---@return table<integer, tw.PreparedServer> servers
---@return string? problem # of the first that was left out
function config.prepare(settings, patience)
  local path, handlers, servers, problem = settings.path, {}, {}, nil
  ---@async
  local function step(i, ...)
    local ok, result = pcall(scopes.with_timeout, patience, within, place(settings, i), ...)
    if ok then return result end
    problem = problem or result
    if not patience then error(result, 0) end
  end
  for name in pairs(limits.WORKER) do
    within(path, limits.configure, { [name] = settings[name] })
  end
  for i, server in ipairs(settings.servers) do
    handlers[i] = step(i, handler_of, server)
  end
  if not patience then within(path, check_shared_limits, settings.limits, handlers) end
  for i, server in ipairs(settings.servers) do
    servers[i] = handlers[i] and step(i, prepare, server, handlers[i], settings)
  end
  if not next(servers) then error(problem, 0) end
  return servers, problem and tostring(problem)
end

return config
