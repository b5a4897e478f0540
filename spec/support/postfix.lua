--- A real Postfix in a temporary folder. It takes SMTP on loopback, hands all mail for
--- archive.example.org to one LMTP server, and can reach nothing else.
local files = require "spec.support.files"
local lfs = require "lfs"
local ports = require "spec.support.ports"
local process = require "spec.support.process"
local wait = require "spec.support.wait"

local postfix = {}

local ROOT = os.getenv "POSTFIX_ROOT" or ""

local SETTINGS = [[
compatibility_level = 3.6
daemon_directory = ROOT/usr/lib/postfix/sbin
meta_directory = FOLDER
shlib_directory = no
queue_directory = FOLDER
data_directory = FOLDER
maillog_file = FOLDER/log
maillog_file_prefixes = FOLDER
import_environment = MAIL_CONFIG LD_LIBRARY_PATH LD_PRELOAD UID_WRAPPER UID_WRAPPER_ROOT
  NSS_WRAPPER_PASSWD NSS_WRAPPER_GROUP
myhostname = mx.example.org
inet_interfaces = 127.0.0.1
inet_protocols = ipv4
mynetworks = 127.0.0.1
mydestination =
alias_maps =
smtpd_peername_lookup = no
smtp_dns_support_level = disabled
lmtp_dns_support_level = disabled
default_transport = discard
in_flow_delay = 0
]]

local SERVICES = [[
cleanup unix n - n - 0 cleanup
qmgr unix n - n 300 1 qmgr
rewrite unix - - n - - trivial-rewrite
bounce unix - - n - 0 bounce
defer unix - - n - 0 bounce
trace unix - - n - 0 bounce
flush unix n - n - 0 flush
proxymap unix - - n - - proxymap
discard unix - - n - - discard
retry unix - - n - - error
lmtp unix - - n - - lmtp
scache unix - - n - 1 scache
postlog unix-dgram n - n - 1 postlogd
]]
local FOLDERS = "pid public private incoming active deferred bounce defer trace flush hold corrupt"

local Postfix = {}
Postfix.__index = Postfix

function Postfix:log() return files.read(self.folder.path .. "/log") end

---Sends a message to Postfix by SMTP, with curl.
function Postfix:send(text, ...)
  local argv = { "curl", "-q", "-sS", "--noproxy", "*", "--crlf", "-T", "-", stdin = text }
  table.insert(argv, ("smtp://127.0.0.1:%d/client.example.org"):format(self.port))
  table.move({ "--mail-from", "list@example.org" }, 1, 2, #argv + 1, argv)
  for _, recipient in ipairs { ... } do
    table.move({ "--mail-rcpt", recipient }, 1, 2, #argv + 1, argv)
  end
  process.output(argv)
end

---Waits for what Postfix makes of its delivery to an address: "sent", "deferred" or "bounced".
function Postfix:status(address)
  local pattern = "to=<" .. address:gsub("%p", "%%%0") .. ">[^\n]* status=(%a+)"
  return wait.till("a delivery to " .. address, function() return self:log():match(pattern) end)
end

---The master passes the signal on to its own processes.
function Postfix:close()
  local master <close> = self.master
  if master:is_running() then master:signal "TERM" end
  master:wait()
end

---Postfix wants to start as root and go on as "postfix". It is shown both, whoever we are.
local function environment(folder)
  local path, owner = folder.path, lfs.attributes(folder.path)
  local uid, gid = owner.uid == 0 and 65533 or owner.uid, owner.gid == 0 and 65533 or owner.gid
  local accounts = "postfix:x:%d:%d::/:/bin/false\nnobody:x:65531:65531::/:/bin/false\n"
  folder:write("passwd", accounts:format(uid, gid))
  folder:write("group", ("postfix:x:%d:\npostdrop:x:65532:\n"):format(gid))
  return {
    MAIL_CONFIG = path,
    LD_LIBRARY_PATH = ROOT .. "/usr/lib/postfix",
    LD_PRELOAD = "libuid_wrapper.so libnss_wrapper.so",
    UID_WRAPPER = 1,
    UID_WRAPPER_ROOT = 1,
    NSS_WRAPPER_PASSWD = path .. "/passwd",
    NSS_WRAPPER_GROUP = path .. "/group",
  }
end

---Starts one for as long as the spec runs. `settings` are the lines of main.cf that route the mail.
function postfix.start(t, settings)
  local folder = t:folder { log = "" }
  local port = ports.free()
  for name in FOLDERS:gmatch "%a+" do
    assert(lfs.mkdir(folder.path .. "/" .. name))
  end
  local places = { ROOT = ROOT, FOLDER = folder.path }
  folder:write("main.cf", SETTINGS:gsub("%f[%w_]%u+%f[^%w_]", places) .. settings)
  folder:write("master.cf", ("127.0.0.1:%d inet n - n - - smtpd\n"):format(port) .. SERVICES)
  -- Postfix waits for a file that has only just been written to settle.
  assert(lfs.touch(folder.path .. "/main.cf", 0, 0))

  local master = process.start { ROOT .. "/usr/lib/postfix/sbin/master", env = environment(folder) }
  local self = t:own(setmetatable({ folder = folder, port = port, master = master }, Postfix))
  wait.till("Postfix to start", function()
    assert(master:is_running(), master:stderr() .. self:log())
    return self:log():find "daemon started"
  end)
  return self
end

return postfix
