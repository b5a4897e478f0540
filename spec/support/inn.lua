--- A real INN in a temporary folder. It listens on loopback and makes no connection of its own:
--- what it would feed to news.example.org is listed in a file, for `innxmit`.
local lfs = require "lfs"
local ports = require "spec.support.ports"
local process = require "spec.support.process"
local socket = require "socket"
local wait = require "spec.support.wait"

local inn = { NAME = "inn.example.org" }

local PROGRAMS = (os.getenv "INN_ROOT" or "") .. "/usr/lib/news"

local SETTINGS = [[
domain: example.org
pathhost: inn.example.org
mta: "/bin/false %s"
mailcmd: /bin/false
hismethod: hisv6
enableoverview: false
doinnwatch: false
artcutoff: 0
bindaddress: 127.0.0.1
]]
local FOLDERS = "news bin db etc filter log outgoing run spool articles overview tmp http"

local Inn = {}
Inn.__index = Inn

function Inn:command(name, ...)
  local path = self.folder.path
  local env = {
    INNCONF = path .. "/inn.conf",
    LD_LIBRARY_PATH = PROGRAMS,
    LD_PRELOAD = "libnss_wrapper.so",
    NSS_WRAPPER_PASSWD = path .. "/passwd",
    NSS_WRAPPER_GROUP = path .. "/group",
  }
  return { PROGRAMS .. "/bin/" .. name, env = env, cwd = path, ... }
end

function Inn:knock()
  local probe = socket.connect("127.0.0.1", self.port)
  return probe and probe:close()
end

function Inn:start()
  self.process = process.start(self:command("innd", "-d", "-N", "-H", "0"))
  wait.till("INN to start", function()
    assert(self.process:is_running(), self.process:stderr())
    return self:knock()
  end)
end

function Inn:stop()
  local running <close> = self.process
  self.process = nil
  if not running then return end
  running:signal "TERM"
  -- It may not notice the signal until something wakes it.
  wait.till("INN to stop listening", function() return not self:knock() end)
  running:wait()
end
Inn.close = Inn.stop

---Sends a listener what INN has listed for it. INN must be stopped, so that the list is complete.
function Inn:transmit(listener)
  local batch = self.folder.path .. "/news.example.org"
  return process.output(self:command("innxmit", "-v", "-P", listener.port, "127.0.0.1", batch))
end

---innd runs only as "news", and never as root. It is shown accounts where that is our user.
local function make_account(folder)
  if lfs.attributes(folder.path, "uid") == 0 then
    process.output { "chown", "-R", "65534:65534", folder.path }
  end
  local owner = lfs.attributes(folder.path)
  folder:write("passwd", ("news:x:%d:%d::/:/bin/false\n"):format(owner.uid, owner.gid))
  folder:write("group", ("news:x:%d:\n"):format(owner.gid))
end

local function settings(path, port)
  return SETTINGS
    .. ("port: %d\n"):format(port)
    .. FOLDERS:gsub("(%a+) ?", function(name) return ("path%s: %s\n"):format(name, path) end)
end

---Starts one that has the groups demo.one and demo.moderated, for as long as the spec runs.
function inn.start(t)
  local groups = { "control", "control.cancel", "junk", "demo.one", "" }
  local folder = t:folder {
    active = table.concat(groups, " 0000000000 0000000001 y\n")
      .. "demo.moderated 0000000000 0000000001 m\n",
    history = "",
    newsfeeds = "ME:!*::\nnews.example.org:demo.*:Tf,Wnm:\n",
    ["incoming.conf"] = 'streaming: true\npeer local {\n  hostname: "127.0.0.1"\n}\n',
    ["storage.conf"] = "method timehash {\n  newsgroups: *\n  class: 0\n}\n",
  }
  local port = ports.free()

  folder:write("inn.conf", settings(folder.path, port))
  make_account(folder)

  local self = setmetatable({ folder = folder, port = port, address = "127.0.0.1:" .. port }, Inn)
  process.output(self:command("makedbz", "-i", "-o", "-s", "1000"))
  t:own(self):start()
  return self
end

return inn
