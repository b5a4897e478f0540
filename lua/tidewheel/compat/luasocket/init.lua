--- Makes LuaSocket and LuaSec wait instead of block. It changes their modules in place, so the
--- libraries on top of them run as they are. Outside a fiber, every call is still the original.
local common = require "tidewheel.compat.common"
local tcp = require "tidewheel.compat.luasocket.tcp"
local tw = require "tidewheel"
local udp = require "tidewheel.compat.luasocket.udp"

local function is_installed(name)
  return package.loaded[name]
    or package.searchpath(name, package.path)
    or package.searchpath(name, package.cpath)
end

if not is_installed "socket" then
  error("tidewheel.compat.luasocket needs LuaSocket for Lua 5.4 (Debian's lua-socket)", 0)
end

tw.patch_stdlib() -- ltn12 and socket.smtp call sockets from coroutines of their own

local socket = require "socket"

---@param module table
---@param replacements table<string, function>
local function replace(module, replacements)
  for name, waiting in pairs(replacements) do
    local blocking = module[name]
    module[name] = function(...) return (tw.current() and waiting or blocking)(...) end
  end
end

local refuse_source = common.lacking("a local address for connect", "the system chooses it")

---@async
local function connect(host, port, local_host)
  if local_host then refuse_source() end
  local client = tcp.new()
  local connected, problem = client:connect(host, port)
  return connected and client, problem
end

---@async
local function getaddrinfo(name)
  local hosts, problem = common.within(nil, tw.resolve, name)
  if not hosts then return nil, problem end
  local entries = {}
  for i, host in ipairs(hosts) do
    entries[i] = { addr = host, family = host:find ":" and "inet6" or "inet" }
  end
  return entries
end

---@async
local function toip(name)
  local entries, problem = getaddrinfo(name)
  local found = {}
  for _, entry in ipairs(entries or {}) do
    if entry.family == "inet" then found[#found + 1] = entry.addr end
  end
  if not found[1] then return nil, problem or "host not found" end
  return found[1], { name = name, alias = {}, ip = found }
end

replace(socket, {
  tcp = tcp.new,
  tcp4 = tcp.new,
  tcp6 = tcp.new,
  udp = udp,
  udp4 = udp,
  udp6 = udp,
  connect = connect,
  bind = common.lacking("socket.bind", "serve with tw.listen"),
  select = require "tidewheel.compat.luasocket.select",
  ---@async
  sleep = function(seconds) tw.await_sleep(math.max(seconds * 1000, 0)) end,
})
replace(socket.dns, { getaddrinfo = getaddrinfo, toip = toip })

if is_installed "socket.unix" then
  local unix = require "socket.unix"
  replace(unix, { stream = tcp.unix, tcp = tcp.unix })
  setmetatable(unix, { __call = function() return unix.stream() end })
end

if is_installed "ssl" then require "tidewheel.compat.luasocket.tls"(require "ssl") end

return socket
