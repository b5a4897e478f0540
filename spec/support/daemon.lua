--- A real master with a control socket, serving HTTP on `server[1]` and lines on `server[2]`.
local files = require "spec.support.files"
local http = require "spec.support.http"
local peer = require "spec.support.peer"
local process = require "spec.support.process"
local protocols = require "spec.support.protocols"
local signal = require "tidewheel.internal.system.signal"
local signals = require "tidewheel.core.signal"
local wait = require "spec.support.wait"

local daemon = {}

daemon.WEB = [[{ listen = "127.0.0.1:0", protocol = "http", app = "app.lua" }]]
daemon.ECHO = [[{ listen = "127.0.0.1:0", protocol = "echo.lua" }]]

---`top` is more settings, and the rest are more servers.
function daemon.config(top, ...)
  local servers = table.concat({ daemon.WEB, daemon.ECHO, ... }, ",\n")
  return ("return {\ncontrol = 'control',\n%s\nservers = {\n%s\n} }\n"):format(top or "", servers)
end

---An app that answers `/` with `version`. `more` is Lua that may add routes to `app`.
function daemon.app(version, more)
  return ([[
local tw, app = require "tidewheel", require("tidewheel.http").router()
app:get("/", function() return 200, {}, %q end)
app:get("/pid", function() return 200, {}, tostring(require("tidewheel.core.process").id()) end)
%s
return app
]]):format(version, more or "")
end

function daemon.site(top, more)
  local contents = { ["config.lua"] = daemon.config(top), ["app.lua"] = daemon.app "one" }
  contents["echo.lua"] = protocols.ECHO_SOURCE
  for name, text in pairs(more or {}) do
    contents[name] = text
  end
  return contents
end

daemon.is_running = process.is_running

function daemon.await_exit(pid)
  wait.till("process " .. pid .. " to end", function() return not daemon.is_running(pid) end)
end

function daemon.signal(pid, name) assert(signals.send(pid, signal.number(name))) end

---The body at `target`, over a new connection.
function daemon.fetch(listener, target)
  local client <close> = assert(peer.connect(listener.address))
  return http.get(client, target or "/").body
end

---The process that serves this connection.
function daemon.pid_behind(client) return tonumber(http.get(client, "/pid").body) end

local methods = {}

function methods:path(name) return self.folder.path .. "/" .. name end

function methods:write(name, text) self.folder:write(name, text) end

function methods:fetch(target) return daemon.fetch(self[1], target) end

---Runs a command on the control socket: { status, stdout, stderr }.
function methods:run(command, ...)
  local result = process.tidewheel { command, self:path "control", ... }
  if command == "stop" and result.status == 0 then self.exiting = true end
  return result
end

function methods:status()
  local text = process.output { process.TIDEWHEEL, "status", self:path "control", "--json" }
  return require("tidewheel.json").decode(text)
end

function methods:reload() process.output { process.TIDEWHEEL, "reload", self:path "control" } end

---The ids of the workers, once there are just `count` and all of them serve.
function methods:workers(count)
  return wait.till(count .. " workers", function()
    local workers, pids = self:status().workers, {}
    for _, worker in ipairs(workers) do
      if worker.state == "serving" then pids[#pids + 1] = worker.pid end
    end
    return #workers == count and #pids == count and pids
  end)
end

---Kills a worker, and waits until that has been noticed.
function methods:crash(pid)
  daemon.signal(pid, "KILL")
  self:expect_log(("worker %d was killed by SIGKILL"):format(pid))
end

---Sends USR2, and returns the new master's id once it serves. It is stopped when the spec ends.
function methods:upgrade(t)
  self.process:signal "USR2"
  local pid = tonumber(self:expect_log "the new master is (%d+)")
  t:defer(function()
    if daemon.is_running(pid) then daemon.signal(pid, "TERM") end
    daemon.await_exit(pid)
  end)
  self:expect_log "is serving too"
  return pid
end

---`top` is more settings and `more` further files; `options` are those of spec.support.server.
function daemon.start(t, top, more, options)
  local server = t:server(daemon.site(top, more), options)
  for name, method in pairs(methods) do
    server[name] = method
  end
  return server
end

---A copy of the program that any user can run, and that a spec may replace.
function daemon.install(t)
  local folder = t:folder().path
  local home = process.TIDEWHEEL:match "^(.*)/"
  local copy = 'cp -RL "$1"/tidewheel "$1"/tidewheel*.so "$1"/lua "$2"'
  process.output { "sh", "-c", copy, "sh", home, folder }
  process.output { "chmod", "-R", "a+rX", folder }
  return folder .. "/tidewheel"
end

function daemon.exists(path) return require("lfs").symlinkattributes(path) ~= nil end

function daemon.read_pid(path) return daemon.exists(path) and tonumber(files.read(path)) end

return daemon
