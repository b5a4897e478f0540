--- Socket activation and notices, as sd_listen_fds(3) and sd_notify(3) describe them.
local core = require "tidewheel.core"
local daemon = require "tidewheel.core.daemon"
local log = require "tidewheel.log"
local process = require "tidewheel.core.process"
local socket = require "tidewheel.core.unix_socket"

local systemd = {}

local FIRST_FD = 3
local LONGEST_STOP = 365 * 24 * 3600 * 1000

---Taken out of the environment, since only the master is the service's main process.
systemd.NOTIFY_SOCKET = daemon.take_env "NOTIFY_SOCKET"

local function take_number(name) return math.tointeger(tonumber(daemon.take_env(name) or "")) end

local watched, watchdog_usec = take_number "WATCHDOG_PID", take_number "WATCHDOG_USEC"

---How soon systemd wants each sign of life, in milliseconds, if the unit has `WatchdogSec=`.
---@type number?
systemd.watchdog = (watched or process.id()) == process.id()
    and watchdog_usec
    and watchdog_usec / 1000
  or nil

---The listening sockets that were passed to this very process.
---@return tw.Resource[]
function systemd.sockets()
  local pid, count = take_number "LISTEN_PID", take_number "LISTEN_FDS"
  local next_name = (daemon.take_env "LISTEN_FDNAMES" or ""):gmatch "[^:]*"
  local sockets = {}
  if pid ~= process.id() then return sockets end
  for fd = FIRST_FD, FIRST_FD + (count or 0) - 1 do
    local name = "systemd:" .. (next_name() or "")
    local listens, problem = daemon.inherit(fd)
    if not listens then
      problem = problem or ("descriptor %d is not a listening stream socket"):format(fd)
      error(("socket activation: %s (use ListenStream= and Accept=no)"):format(problem), 0)
    end
    local bound = core.bound_address(fd)
    table.insert(
      sockets,
      { kind = "listener", name = name, fd = fd, bound = bound, activated = true }
    )
  end
  return sockets
end

---@param ... string # assignments such as "READY=1"
function systemd.notify(...)
  if not systemd.NOTIFY_SOCKET then return end
  local lines = {}
  for i, assignment in ipairs { ... } do
    lines[i] = assignment:match "^%C*" .. "\n"
  end
  local sent, problem = socket.send_datagram(systemd.NOTIFY_SOCKET, table.concat(lines))
  if not sent then log.warn("cannot notify systemd: %s", problem or "its socket is full") end
end

function systemd.notify_reloading()
  systemd.notify("RELOADING=1", ("MONOTONIC_USEC=%d"):format(math.floor(core.now() * 1000)))
end

---Asks systemd not to kill us while connections may still finish.
---@param ms number
function systemd.notify_stopping(ms)
  local microseconds = math.floor(math.min(ms, LONGEST_STOP) * 1000)
  systemd.notify("STOPPING=1", ("EXTEND_TIMEOUT_USEC=%d"):format(microseconds))
end

---Never returns if the unit has a watchdog.
---@async
function systemd.show_life()
  while (systemd.watchdog or 0) > 0 do
    systemd.notify "WATCHDOG=1"
    core.await_sleep(systemd.watchdog / 2)
  end
end

return systemd
