--- A real PostgreSQL in a temporary folder, on loopback. One serves a whole spec file:
---
---     local cluster = postgres.start()
---     teardown(function() cluster:close() end)
---     local url = cluster:database()
---
--- A spec that restarts it needs its own, `t:own(postgres.start())`, or the leak check objects.
local files = require "spec.support.files"
local lfs = require "lfs"
local ports = require "spec.support.ports"
local process = require "spec.support.process"
local signal = require "tidewheel.internal.system.signal"
local signals = require "tidewheel.core.signal"
local wait = require "spec.support.wait"

local postgres = { USER = "tester", PASSWORD = "spec-only-secret" }

local function program(name)
  postgres.programs = postgres.programs
    or process.output({ "pg_config", "--bindir" }):match "[^\n]+"
  return postgres.programs .. "/" .. name
end

local Cluster = {}
Cluster.__index = Cluster

---A command line for the cluster's owner, who may not be root. It does not outlive the spec.
function Cluster:as_owner(...)
  local argv = { "setpriv", "--pdeathsig=QUIT", ... }
  if self.as_nobody then
    table.insert(argv, 2, "--reuid=nobody")
    table.insert(argv, 2, "--regid=nogroup")
    table.insert(argv, 2, "--clear-groups")
  end
  argv.cwd = self.folder.path
  return argv
end

function Cluster:command(name, ...) return self:as_owner(program(name), ...) end

---Starts the server, on the same port each time, and waits until it takes queries.
function Cluster:start()
  self.process = process.start(self:command("postgres", "-D", "data", "-p", self.port))
  wait.till("PostgreSQL to start", function()
    local log = self.process:stderr()
    assert(self.process:is_running(), log)
    return log:find "ready to accept [%a -]*connections"
  end)
end

---Stops it at once, as a crash would: the next start has to recover from the log.
function Cluster:stop()
  local running <close> = self.process
  self.process = nil
  if not running then return end
  running:signal "QUIT"
  running:wait()
end

function Cluster:restart()
  self:stop()
  self:start()
end

---Freezes the server and each of its sessions, until the result is closed.
function Cluster:freeze()
  local pid = self.process.pid
  self.process:signal "STOP"
  local sessions = files.read(("/proc/%d/task/%d/children"):format(pid, pid))
  local function signal_sessions(name)
    for session in sessions:gmatch "%d+" do
      signals.send(tonumber(session), signal.number(name))
    end
  end
  signal_sessions "STOP"
  return setmetatable({}, {
    __close = function()
      signal_sessions "CONT"
      self.process:signal "CONT"
    end,
  })
end

---Restarts it with a certificate and key, as from spec.support.certs.
function Cluster:use_tls(identity)
  local key = self.folder:write("data/server.key", files.read(identity.key))
  self.folder:write("data/server.crt", files.read(identity.cert))
  process.output { "chmod", "600", key }
  if self.as_nobody then process.output { "chown", "nobody", key } end
  self:sql "ALTER SYSTEM SET ssl = on"
  self:restart()
end

function Cluster:url(name)
  local format = "postgresql://%s:%s@127.0.0.1:%d/%s"
  return format:format(postgres.USER, postgres.PASSWORD, self.port, name or "postgres")
end

---What psql prints for a statement, without headings or the last line end.
function Cluster:sql(statement, url)
  local argv = { program "psql", "-XAtq", "-c", statement, url or self:url() }
  return (process.output(argv):gsub("\n$", ""))
end

---The URL of a new, empty database.
function Cluster:database()
  self.databases = self.databases + 1
  self:sql("CREATE DATABASE spec" .. self.databases)
  return self:url("spec" .. self.databases)
end

local BOUNCER = [[
[databases]
* = host=127.0.0.1 port=%d
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
unix_socket_dir =
auth_type = plain
auth_file = users
pool_mode = transaction
default_pool_size = %d
server_round_robin = 1
]]

---Starts a PgBouncer in transaction mode, with `size` connections to each database. Gives its
---process, and the URL that leads through it to the database of `url`.
function Cluster:bouncer(url, size)
  local port = ports.free()
  self.folder:write("users", ('"%s" "%s"\n'):format(postgres.USER, postgres.PASSWORD))
  self.folder:write("bouncer.ini", BOUNCER:format(self.port, port, size))
  local bouncer = process.start(self:as_owner("/usr/sbin/pgbouncer", "bouncer.ini"))
  wait.till("PgBouncer to start", function()
    assert(bouncer:is_running(), bouncer:stderr())
    return bouncer:stderr():find "process up"
  end)
  return bouncer, (url:gsub(":" .. self.port .. "/", ":" .. port .. "/"))
end

function Cluster:close()
  self:stop()
  self.folder:close()
end
Cluster.__close = Cluster.close

local SETTINGS = [[
listen_addresses = '127.0.0.1'
unix_socket_directories = ''
shared_buffers = 16MB
dynamic_shared_memory_type = mmap
fsync = off
]]

---`settings` is more lines for postgresql.conf.
function postgres.start(settings)
  local folder = files.folder { password = postgres.PASSWORD }
  local cluster = setmetatable({ folder = folder, databases = 0 }, Cluster)
  cluster.as_nobody = lfs.attributes(folder.path, "uid") == 0
  if cluster.as_nobody then process.output { "chown", "-R", "nobody", folder.path } end
  -- stylua: ignore
  process.output(cluster:command("initdb", "-D", "data", "--no-sync", "--locale=C", "-E", "UTF8",
    "-U", postgres.USER, "--pwfile=password", "--auth=scram-sha-256"))
  folder:write("data/postgresql.conf", SETTINGS .. (settings or ""))

  cluster.port = ports.free()
  cluster:start()
  return cluster
end

return postgres
