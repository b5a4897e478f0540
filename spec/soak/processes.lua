--- What /proc says of the server's processes.
local daemon = require "spec.support.daemon"
local files = require "spec.support.files"
local wait = require "spec.support.wait"

local processes = {}

local function status(pid) return files.read(("/proc/%d/status"):format(pid)) end

---In KiB. Mapped files are left out, since they are the kernel's to drop.
function processes.memory(pid) return tonumber(status(pid):match "RssAnon:%s*(%d+)") end

function processes.open(pid)
  local targets = {}
  for i, open in ipairs(files.descriptors(pid)) do
    targets[i] = open.target:match "[^/]*$"
  end
  return table.concat(targets, " ")
end

---Stops a worker, and returns the set of its TCP connections, as "client's port>server's port".
function processes.freeze(pid)
  daemon.signal(pid, "STOP")
  wait.till("a worker to stop", function() return status(pid):find "State:%s*T" end)
  local inodes, ports = {}, {}
  for _, open in ipairs(files.descriptors(pid)) do
    inodes[open.target:match "^socket:%[(%d+)" or ""] = true
  end
  local SOCKET = "\n *%d+: %x+:(%x+) %x+:(%x+)" .. (" +%S+"):rep(6) .. " +(%d+)"
  for _ = 1, 3 do -- a listing can skip a line while other sockets come and go
    for near, far, inode in files.read("/proc/net/tcp"):gmatch(SOCKET) do
      if inodes[inode] then
        ports[("%d>%d"):format(tonumber(far, 16), tonumber(near, 16))] = true
      end
    end
  end
  return ports
end

local MAX_STORE_FILES = 24

---How many a worker holds depends on whether its searches have ever overlapped, since SQLite keeps
---a closed connection's descriptor for the next. More than those could explain are not counted.
function processes.count_store_files(pid)
  local count = 0
  for _, open in ipairs(files.descriptors(pid)) do
    if open.target:find "/news%.db" then count = count + 1 end
  end
  return math.min(count, MAX_STORE_FILES)
end

return processes
